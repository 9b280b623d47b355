//! From a tile's pixels to the stream: a projection of each patch, and an embedding of its place.

use std::ops::Range;

use reprise_backend::{Buffer, Executor};
use reprise_formats::VisionConfig;
use reprise_image::{Pixels, Size};

use super::loader::{Loader, Norm, Projection};
use crate::Error;

/// A tile's patches, numbered so that those of one token follow each other. Attention does not mind their order.
#[derive(Clone, Copy)]
pub struct Patches {
    grid: Size,
    merge: usize,
}

impl Patches {
    pub fn new(config: &VisionConfig, tile: Size) -> Self {
        let (Size { width, height }, merge) = (config.token_grid(tile), config.merge);
        Self { grid: Size { width: width * merge, height: height * merge }, merge }
    }

    pub fn count(self) -> usize {
        self.grid.width * self.grid.height
    }

    /// A patch's row and column.
    pub fn place(self, index: usize) -> [usize; 2] {
        let (merge, across) = (self.merge, self.grid.width / self.merge);
        let (token, within) = (index / (merge * merge), index % (merge * merge));
        [token / across * merge + within / merge, token % across * merge + within % merge]
    }
}

pub struct Embedder {
    pixels: Buffer,
    pixel_norm: Option<Norm>,
    projection: Projection,
    /// Qwen sees a picture as two equal frames of a video, and has a matrix for each.
    second_frame: Option<Projection>,
    patch_norm: Option<Norm>,
    places: Places,
    norm: Option<Norm>,
}

/// The learnt embeddings of places, each as wide as the stream.
enum Places {
    None,
    /// A square with this side, which is stretched over the tile.
    Grid(usize, Vec<f32>),
    /// A table for rows, and one for columns.
    Axes([Vec<f32>; 2]),
}

impl Embedder {
    pub fn load(loader: &mut Loader<'_>) -> Result<Self, Error> {
        let VisionConfig { hidden_size, patch, norm_eps, .. } = *loader.config;
        let shape @ [_, values] = [hidden_size, 3 * patch * patch];
        let tables = (loader.find("places"), loader.find("rows"));
        let mut table = |name, rows| loader.read(&format!("{name}.weight"), &[rows, hidden_size]);
        let places = match tables {
            (Some(grid), _) => {
                let side = grid.rows().isqrt();
                Places::Grid(side, table("places", side * side)?)
            }
            (_, Some(rows)) => {
                Places::Axes([table("rows", rows.rows())?, table("columns", rows.rows())?])
            }
            _ => Places::None,
        };
        let second_frame = loader.find("second_frame");
        Ok(Self {
            pixels: loader.buffer("pixels", values),
            pixel_norm: loader.optional_norm("pixel_norm", values, norm_eps)?,
            projection: loader.projection("patch", shape, "stream")?,
            second_frame: second_frame
                .map(|_| loader.projection("second_frame", shape, "stream"))
                .transpose()?,
            patch_norm: loader.optional_norm("patch_norm", hidden_size, norm_eps)?,
            places,
            norm: loader.optional_norm("embed_norm", hidden_size, norm_eps)?,
        })
    }

    /// Refuses a tile with a side that is longer than the tables of places. No published model has such a one.
    pub fn check(&self, patches: Patches, width: usize) -> Result<(), Error> {
        let side = patches.grid.width.max(patches.grid.height);
        match &self.places {
            Places::Axes([rows, _]) if side > rows.len() / width => {
                let most = rows.len() / width;
                let problem = format!(
                    "a picture is {side} patches long, but this model takes {most}; crop it"
                );
                Err(reprise_backend::Error::Unsupported(problem).into())
            }
            _ => Ok(()),
        }
    }

    /// Writes the stream of these `rows` of a tile's patches.
    pub fn apply(
        &self,
        ops: &mut dyn Executor,
        config: &VisionConfig,
        tile: &Pixels,
        rows: Range<usize>,
    ) {
        let patches = Patches::new(config, tile.size());
        let places = rows.map(|row| patches.place(row));
        let mut values = Vec::new();
        places.clone().for_each(|place| read_patch(config, tile, place, &mut values));
        ops.write(self.pixels, &values);
        self.pixel_norm.inspect(|norm| norm.apply(ops, self.pixels, self.pixels));
        let x = self.projection.apply(ops, self.pixels);
        self.second_frame.inspect(|second| second.add_to(ops, self.pixels, x));
        self.patch_norm.inspect(|norm| norm.apply(ops, x, x));

        values.clear();
        places.for_each(|place| {
            self.places.embed(place, patches.grid, config.hidden_size, &mut values)
        });
        ops.patch(x, 0, &values, true);
        self.norm.inspect(|norm| norm.apply(ops, x, x));
    }
}

/// Appends a patch's normalised pixels.
fn read_patch(config: &VisionConfig, tile: &Pixels, [row, column]: [usize; 2], out: &mut Vec<f32>) {
    let VisionConfig { patch, mean, std, has_planar_patches, .. } = *config;
    let start = out.len();
    out.resize(start + 3 * patch * patch, 0.0);
    for y in 0..patch {
        let first = (row * patch + y) * tile.size().width + column * patch;
        for (x, colours) in tile.bytes()[3 * first..].chunks(3).take(patch).enumerate() {
            for (channel, &byte) in colours.iter().enumerate() {
                let pixel = y * patch + x;
                let at = if has_planar_patches {
                    channel * patch * patch + pixel
                } else {
                    3 * pixel + channel
                };
                out[start + at] =
                    (f32::from(byte) - 255.0 * mean[channel]) / (255.0 * std[channel]);
            }
        }
    }
}

impl Places {
    /// Appends the embedding of a place in a `grid` of patches, if there are any.
    fn embed(&self, [row, column]: [usize; 2], grid: Size, width: usize, out: &mut Vec<f32>) {
        match self {
            Self::None => {}
            Self::Grid(side, table) => {
                let start = out.len();
                out.resize(start + width, 0.0);
                for (y, y_weight) in neighbours(row, grid.height, *side) {
                    for (x, x_weight) in neighbours(column, grid.width, *side) {
                        let pairs = out[start..].iter_mut().zip(&table[(y * side + x) * width..]);
                        pairs.for_each(|(sum, value)| *sum += y_weight * x_weight * value);
                    }
                }
            }
            Self::Axes([rows, columns]) => {
                let [y, x] = [row, column].map(|at| at * width);
                out.extend(rows[y..y + width].iter().zip(&columns[x..]).map(|(a, b)| a + b));
            }
        }
    }
}

/// The two of `side` entries that place `at` of `count` lies between, and their weights. The first and the last meet.
fn neighbours(at: usize, count: usize, side: usize) -> [(usize, f32); 2] {
    let (stretched, steps) = (at * (side - 1), (count - 1).max(1));
    let (below, share) = (stretched / steps, (stretched % steps) as f32 / steps as f32);
    [(below, 1.0 - share), ((below + 1).min(side - 1), share)]
}
