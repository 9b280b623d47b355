//! All activations, in one buffer of the device.

use reprise_backend::{
    Buffer, BufferShape, Capacity, Error, Height, MAX_PROJECTIONS, Norm, PIPELINED_ROWS, Plan,
};

use super::attention::records_words;
use crate::device::Device;
use crate::kernels::Record;
use crate::kernels::shared::{PAGE_TOKENS, RUN, Tile};

/// Keeps the sampler's sums within 32 bits.
const MAX_WIDTH: usize = 1 << 19;

/// Rows of f32, each padded to whole runs. The padding may hold anything.
#[derive(Clone, Copy)]
pub struct Place {
    /// The first word.
    pub at: usize,
    pub width: usize,
    /// Those in use.
    pub rows: usize,
}

impl Place {
    pub fn stride(self) -> usize {
        self.width.next_multiple_of(RUN)
    }
}

/// What a product reads.
#[derive(Clone, Copy)]
pub struct Input {
    pub x: Place,
    /// The product applies it.
    pub norm: Option<Norm>,
}

/// A norm that has been left to the products.
#[derive(Clone, Copy)]
struct LeftNorm {
    x: Buffer,
    norm: Norm,
    out: Buffer,
    /// Whether `x` has been written since, so that no product may read `out`.
    is_stale: bool,
}

/// Where each buffer lies. The other fields are addresses of scratch memory.
pub struct Arena {
    places: Vec<Place>,
    left_norm: Option<LeftNorm>,
    /// All of it.
    pub words: usize,
    /// The words of the largest buffer.
    pub largest: usize,
    /// Scratch within one operation, which can hold any buffer.
    pub spare: usize,
    pub spare_words: usize,
    /// For each of an input's projections, its product with an adapter's A.
    pub low_rank: [usize; MAX_PROJECTIONS],
    /// For each route to an expert: a tile of it alone, and room for one of the gathered tiles.
    pub route_tiles: [usize; 2],
    /// Also its weight, and a place in the tiles' lists of rows.
    pub route_words: [usize; 2],
    /// The serial number of the last submission that has run.
    pub serial: usize,
    /// The tokens that a pipelined step draws for the next, and those that are waited for.
    pub fed: Buffer,
    pub drawn: Buffer,
    /// One row of logits from the host.
    pub given: Buffer,
}

impl Arena {
    /// Refuses sizes that the device cannot take.
    pub fn new(
        device: &Device,
        plan: &Plan,
        Capacity { tokens, pages }: Capacity,
        max_rank: usize,
    ) -> Result<Self, Error> {
        let widest = plan.buffers.iter().map(|shape| shape.width).max().unwrap_or(0);
        if widest > MAX_WIDTH {
            return Err(Error::Unsupported(format!(
                "the model has rows of {widest} values, and the GPU takes {MAX_WIDTH}; use the device cpu"
            )));
        }
        let own = [(PIPELINED_ROWS, 1), (PIPELINED_ROWS, 1), (1, widest)]
            .map(|(rows, width)| BufferShape { height: Height::Fixed(rows), width });
        let mut end = 0;
        let mut take = |words: usize| {
            end += words.next_multiple_of(RUN);
            end - words.next_multiple_of(RUN)
        };
        let (mut places, mut largest, mut tallest) = (Vec::new(), 0, 0);
        for &BufferShape { height, width } in plan.buffers.iter().chain(&own) {
            let (rows, place) = (height.rows(tokens), Place { at: 0, width, rows: 0 });
            places.push(Place { at: take(rows * place.stride()), ..place });
            (largest, tallest) = (largest.max(rows * place.stride()), tallest.max(rows));
        }
        // It also holds the records of attention, or the scores of one row's blocks.
        let records = plan.groups.iter().map(|group| records_words(group.head_dim));
        let spare_words = records.chain([largest, pages * PAGE_TOKENS]).max().unwrap_or(0);
        let [fed, drawn, given] = [0, 1, 2].map(|index| Buffer(plan.buffers.len() + index));
        let arena = Self {
            places,
            left_norm: None,
            largest,
            spare: take(spare_words),
            spare_words,
            low_rank: std::array::from_fn(|_| take(tokens * max_rank.next_multiple_of(RUN))),
            route_tiles: [(); 2].map(|()| take(tallest * Tile::FIELDS.len())),
            route_words: [(); 2].map(|()| take(tallest)),
            serial: take(1),
            fed,
            drawn,
            given,
            words: end,
        };
        if 4 * end as u64 > device.arena_limit() {
            let remedy = match tokens {
                1 => "use the device cpu",
                _ if plan.is_encoder => "lower the context limit or the batch size",
                _ => "lower the batch size",
            };
            return Err(Error::TooLarge(format!(
                "a step of {tokens} tokens is too large for this GPU; {remedy}"
            )));
        }
        Ok(arena)
    }

    pub fn buffers(&self) -> usize {
        self.places.len()
    }

    pub fn read(&self, x: Buffer) -> Place {
        self.places[x.0]
    }

    /// A buffer that is about to get so many new rows.
    pub fn write(&mut self, out: Buffer, rows: usize) -> Place {
        self.left_norm.take_if(|left| left.out == out);
        self.left_norm.iter_mut().for_each(|left| left.is_stale |= left.x == out);
        self.places[out.0].rows = rows;
        self.read(out)
    }

    /// The same, with as many rows as `x` has.
    pub fn write_like(&mut self, x: Buffer, out: Buffer) -> Place {
        self.write(out, self.read(x).rows)
    }

    /// Lets `out` stand for the norm of `x`, but only as an [`Input`].
    pub fn leave_norm(&mut self, x: Buffer, norm: Norm, out: Buffer) {
        self.write(out, 0);
        self.left_norm = Some(LeftNorm { x, norm, out, is_stale: false });
    }

    pub fn input(&self, x: Buffer) -> Input {
        match self.left_norm.filter(|left| left.out == x) {
            Some(left) => {
                debug_assert!(!left.is_stale, "a graph reads a norm after its input has changed");
                Input { x: self.read(left.x), norm: Some(left.norm) }
            }
            None => Input { x: self.read(x), norm: None },
        }
    }

    /// The spare memory, in the shape of a buffer.
    pub fn spare_like(&self, place: Place) -> Place {
        Place { at: self.spare, ..place }
    }

    /// The same as [`Self::write`], for a row that is no wider than the plan's widest.
    pub fn write_given(&mut self, width: usize) -> Place {
        assert!(self.read(self.given).at + width <= self.spare, "the plan has the logits");
        self.places[self.given.0].width = width;
        self.write(self.given, 1)
    }
}
