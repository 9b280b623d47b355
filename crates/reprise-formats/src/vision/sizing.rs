//! The size that a picture is given, and its tiles. Each rule gives the same sizes as its processor in transformers,
//! which rounds in f64, and also gives one where that would refuse a very narrow picture.

use reprise_image::{Filter, Pixels, Size};

use super::VisionConfig;
use crate::config::{Check, within};

/// The most pixels along a side of what a rule may ask for.
const MAX_SIDE: usize = 1 << 13;
const MAX_TILE_TOKENS: usize = 1 << 16;
/// As many as 512 by 512 pixels come to in Qwen, which is what OpenAI means by low detail.
const LOW_DETAIL_TOKENS: usize = 256;
/// The least that Gemma 4 was trained with.
const LOW_DETAIL_BUDGET: usize = 70;
/// And the most.
const HIGHEST_BUDGET: usize = 1120;

/// A family's rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sizing {
    /// Stretched to a square with this side.
    Square(usize),
    /// Scaled to the longest edge, cut into squares, and followed by the whole as one more square.
    Tiles {
        /// Of a square.
        side: usize,
        /// In pixels.
        longest_edge: usize,
        /// Without this, there is only the whole.
        splits: bool,
    },
    /// Scaled only as far as it takes to have from so many to so many tokens.
    Between(usize, usize),
    /// Scaled to have as many tokens as fit this number.
    Budget(usize),
    /// Scaled down to this longest edge.
    Edge(usize),
}

/// How one picture becomes tiles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    /// The picture is resized to each in turn.
    sizes: Vec<Size>,
    /// The side of the squares that it is then cut into, if it is.
    side: Option<usize>,
    filter: Filter,
}

fn square(side: usize) -> Size {
    Size { width: side, height: side }
}

fn each_side(Size { width, height }: Size, change: impl Fn(f64) -> f64) -> Size {
    let [width, height] = [width, height].map(|side| change(side as f64) as usize);
    Size { width, height }
}

impl Tiling {
    fn last_size(&self) -> Size {
        self.sizes[self.sizes.len() - 1]
    }

    /// That of each tile.
    pub fn tile_size(&self) -> Size {
        self.side.map_or(self.last_size(), square)
    }

    /// The squares across and down, without the whole. A picture that is not cut has none.
    pub fn squares(&self) -> Size {
        self.side.map_or(square(0), |side| each_side(self.last_size(), |it| it / side as f64))
    }

    /// The squares, row after row, and then the whole picture.
    pub fn cut(&self, picture: Pixels) -> Vec<Pixels> {
        let whole =
            self.sizes.iter().fold(picture, |picture, &size| picture.resized(size, self.filter));
        let (Some(side), Size { width, height }) = (self.side, self.squares()) else {
            return vec![whole];
        };
        let cut = |index| whole.cropped(index % width * side, index / width * side, square(side));
        (0..width * height).map(cut).chain([whole.resized(square(side), self.filter)]).collect()
    }
}

impl VisionConfig {
    /// For a picture of this size, which may come to `cap` tokens, or to the [least](Self::least_tokens) if that is more.
    pub fn tiling(&self, size: Size, cap: usize) -> Tiling {
        let grid = match self.sizing {
            Sizing::Square(side) => return self.uncut(vec![square(side)]),
            Sizing::Tiles { side, longest_edge, splits } => {
                let most_tiles = if splits { cap / self.tokens(square(side)) } else { 1 };
                return self.tiles(size, side, longest_edge, most_tiles);
            }
            Sizing::Between(least, most) => self.between(size, least, most.min(cap)),
            Sizing::Budget(tokens) => self.filling(size, tokens.min(cap)),
            Sizing::Edge(longest) => {
                let edges = (1..=longest).rev().step_by(self.token_side());
                let mut grids = edges.map(|edge| self.within_edge(size, edge));
                grids.find(|grid| grid.width * grid.height <= cap).unwrap_or(square(1))
            }
        };
        // Where a side has had to be rounded up, the other gives way.
        let most = cap.min(self.most_tile_tokens());
        let width = grid.width.min(most / grid.height.min(grid.width).max(1)).max(1);
        let grid = Size { width, height: grid.height.min(most / width).max(1) };
        self.uncut(vec![each_side(grid, |tokens| tokens * self.token_side() as f64)])
    }

    /// A budget is only a default, so this raises it to so many `tokens`, as far as the model was trained for.
    pub fn raise_budget(&mut self, tokens: usize) {
        if let Sizing::Budget(budget) = &mut self.sizing {
            *budget = tokens.min(HIGHEST_BUDGET).max(*budget);
        }
    }

    /// The fewest tokens that a picture can have.
    pub fn least_tokens(&self) -> usize {
        match self.sizing {
            Sizing::Square(_) | Sizing::Tiles { .. } => self.most_tile_tokens(),
            Sizing::Between(..) | Sizing::Budget(_) | Sizing::Edge(_) => 1,
        }
    }

    /// The cap for a picture of low detail.
    pub fn low_detail_tokens(&self) -> usize {
        match self.sizing {
            Sizing::Square(_) | Sizing::Tiles { .. } => self.least_tokens(),
            Sizing::Budget(_) => LOW_DETAIL_BUDGET,
            Sizing::Between(..) | Sizing::Edge(_) => LOW_DETAIL_TOKENS,
        }
    }

    /// The most tokens that one tile can have.
    pub fn most_tile_tokens(&self) -> usize {
        match self.sizing {
            Sizing::Square(side) | Sizing::Tiles { side, .. } => self.tokens(square(side)),
            Sizing::Between(_, most) | Sizing::Budget(most) => most,
            Sizing::Edge(longest) => longest.div_ceil(self.token_side()).pow(2),
        }
    }

    pub(super) fn check_sizing(&self) -> Check {
        match self.sizing {
            Sizing::Square(side) | Sizing::Edge(side) => within("image size", side, MAX_SIDE)?,
            Sizing::Tiles { side, longest_edge, .. } => {
                within("tile size", side, MAX_SIDE)?;
                within("longest edge", longest_edge, MAX_SIDE.min(16 * side))?;
            }
            Sizing::Between(..) | Sizing::Budget(_) => {}
        }
        let most = MAX_TILE_TOKENS.min((MAX_SIDE / self.token_side()).pow(2));
        within("number of tokens of a picture", self.most_tile_tokens(), most)
    }

    fn uncut(&self, sizes: Vec<Size>) -> Tiling {
        Tiling { sizes, side: None, filter: self.filter }
    }

    /// With too many tiles, the longest edge is shortened by a square at a time.
    fn tiles(&self, size: Size, side: usize, longest_edge: usize, most: usize) -> Tiling {
        let scaled = |edge| with_longest_edge(size, edge, |other| other.next_multiple_of(2));
        let split = |edge: usize| {
            let padded =
                with_longest_edge(scaled(edge), edge.next_multiple_of(side), |other| other);
            let padded = each_side(padded, |it| (it / side as f64).ceil() * side as f64);
            Tiling { sizes: vec![scaled(edge), padded], side: Some(side), filter: self.filter }
        };
        let mut tilings = (side + 1..=longest_edge).rev().step_by(side).map(split);
        let found = tilings.find(|tiling| tiling.squares().width * tiling.squares().height < most);
        found.unwrap_or_else(|| self.uncut(vec![scaled(longest_edge), square(side)]))
    }

    /// This and the next two give the tokens across and down.
    fn between(&self, size: Size, least: usize, most: usize) -> Size {
        let (side, area) = (self.token_side() as f64, (size.width * size.height) as f64);
        let pixels = |tokens: usize| tokens as f64 * side * side;
        let mut grid = each_side(size, |it| (it / side).round_ties_even());
        if grid.width * grid.height < least.min(most) {
            let growth = (pixels(least.min(most)) / area).sqrt();
            grid = each_side(size, |it| (it * growth / side).ceil());
        }
        if grid.width * grid.height > most {
            let shrinking = (area / pixels(most)).sqrt();
            grid = each_side(size, |it| (it / shrinking / side).floor().max(1.0));
        }
        grid
    }

    fn filling(&self, size: Size, tokens: usize) -> Size {
        let side = self.token_side() as f64;
        let growth = (tokens as f64 * side * side / (size.width * size.height) as f64).sqrt();
        each_side(size, |it| (growth * it / side).floor())
    }

    fn within_edge(&self, size: Size, edge: usize) -> Size {
        let shrinking = (size.width.max(size.height) as f64 / edge as f64).max(1.0);
        each_side(size, |it| ((it / shrinking).floor() / self.token_side() as f64).ceil().max(1.0))
    }
}

/// The size with the same shape and this longest edge. The other side is rounded down, and then by `round`.
fn with_longest_edge(
    Size { width, height }: Size,
    edge: usize,
    round: impl Fn(usize) -> usize,
) -> Size {
    let ratio = width as f64 / height as f64;
    let other = |side: f64| round(side as usize).max(1);
    match width >= height {
        true => Size { width: edge, height: other(edge as f64 / ratio) },
        false => Size { width: other(edge as f64 * ratio), height: edge },
    }
}
