//! The sizes of a vision encoder, and how the language model takes what it makes.

use std::path::Path;

use reprise_image::{Filter, Size};
use serde::Serialize;

use super::Sizing;
use crate::config::{Check, ensure, inverse_root, positive, within};
use crate::{Activation, Config, Error, Rope, RopeFrequencies};

/// In an opened encoder, each size is within the limit given here.
#[derive(Clone, Debug, PartialEq)]
pub struct VisionConfig {
    /// What size a picture is given.
    pub sizing: Sizing,
    /// What resizes it.
    pub filter: Filter,
    /// Taken from each colour, which goes from 0 to 1.
    pub mean: [f32; 3],
    /// What divides the result.
    pub std: [f32; 3],
    /// Pixels along a patch's side; at most 256.
    pub patch: usize,
    /// Whether a patch lies colour after colour, not pixel after pixel.
    pub has_planar_patches: bool,
    /// Width of the stream; at most 2^15.
    pub hidden_size: usize,
    /// At most 256, and possibly none.
    pub layers: usize,
    /// They share the stream's width out evenly.
    pub heads: usize,
    /// What scores are multiplied by.
    pub attention_scale: f32,
    /// The rotary position embedding.
    pub rope: Option<VisionRope>,
    /// Width inside an MLP; at most 2^17.
    pub mlp_size: usize,
    /// That of the MLPs.
    pub activation: Activation,
    /// The epsilon of the norms before the projector.
    pub norm_eps: f32,
    /// Patches along a token's side; at most 16.
    pub merge: usize,
    /// How they become one.
    pub merging: Merging,
    /// The epsilon of the projector's norms.
    pub projector_eps: f32,
    /// The language model's width.
    pub output_size: usize,
    /// The layers after which a further projector branches off. Each adds to the language model's stream, after one of
    /// its first layers.
    pub deepstack: Vec<usize>,
    /// The language model's RoPE on a picture.
    pub axes: Axes,
    /// The language model's layers in which a picture's tokens all see each other.
    pub both_ways: BothWays,
}

/// A RoPE, by its base, in which half of the frequencies follow a patch's row, and half its column.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum VisionRope {
    /// Both have those of a head of half the size.
    Shared(f64),
    /// The same, but the column turns the head's first half and the row its second, each as a head of its own.
    Split(f64),
    /// They take those of the whole head in turn.
    Alternating(f64),
}

/// How a square of patches becomes one token.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Merging {
    /// The patches are put end to end.
    ByPatch,
    /// The first value of each comes first, then the second of each, and so on.
    ByValue,
    /// Their mean, times this factor.
    Mean(f32),
}

/// Which of a row's time, row and column turns each of RoPE's frequencies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Axes {
    /// The time turns them all.
    #[default]
    Time,
    /// M-RoPE: the three take turns, until the last two have had so many each.
    Interleaved {
        /// For the row.
        rows: usize,
        /// For the column.
        columns: usize,
    },
    /// The row turns the first half, and the column the second.
    Halves,
}

/// The layers in which the tokens of a picture see the later ones too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum BothWays {
    /// None.
    #[default]
    Never,
    /// Those with a window.
    InWindows,
    /// All.
    Always,
}

impl Axes {
    /// 0, 1 or 2, for frequency `index` of so many.
    pub fn of(self, index: usize, count: usize) -> usize {
        match self {
            Self::Interleaved { rows, .. } if index % 3 == 1 && index / 3 < rows => 1,
            Self::Interleaved { columns, .. } if index % 3 == 2 && index / 3 < columns => 2,
            Self::Halves => 1 + 2 * index / count,
            _ => 0,
        }
    }
}

/// What every family's files say, each in its own words.
pub(crate) struct Sizes {
    pub hidden_size: usize,
    pub mlp_size: usize,
    pub layers: usize,
    pub heads: usize,
    pub patch: usize,
    pub norm_eps: f32,
    pub activation: Activation,
    pub mean: [f32; 3],
    pub std: [f32; 3],
}

impl VisionConfig {
    /// A plain vision transformer for this language `model`, which a family then changes.
    pub(super) fn new(sizes: Sizes, sizing: Sizing, merge: usize, model: &Config) -> Self {
        let Sizes { hidden_size, mlp_size, layers, heads, patch, norm_eps, activation, mean, std } =
            sizes;
        Self {
            sizing,
            filter: Filter::Bicubic,
            mean,
            std,
            patch,
            has_planar_patches: true,
            hidden_size,
            layers,
            heads,
            attention_scale: inverse_root((hidden_size / heads.max(1)) as f64),
            rope: None,
            mlp_size,
            activation,
            norm_eps,
            merge,
            merging: Merging::ByPatch,
            projector_eps: norm_eps,
            output_size: model.hidden_size,
            deepstack: Vec::new(),
            axes: Axes::Time,
            both_ways: BothWays::Never,
        }
    }

    /// Values in a head, if there are any layers.
    pub fn head_dim(&self) -> usize {
        self.hidden_size / self.heads
    }

    /// The tokens across and down a tile of this size. Any pixels that are left over are not seen.
    pub fn token_grid(&self, Size { width, height }: Size) -> Size {
        Size { width: width / self.token_side(), height: height / self.token_side() }
    }

    /// The tokens of such a tile.
    pub fn tokens(&self, tile: Size) -> usize {
        let Size { width, height } = self.token_grid(tile);
        width.saturating_mul(height)
    }

    /// Pixels along a token's side.
    pub(super) fn token_side(&self) -> usize {
        self.patch * self.merge
    }

    /// The row's frequencies, and then the column's.
    pub fn frequencies(&self) -> Option<RopeFrequencies> {
        let of = |base, dims| Rope::new(base, dims).inverse_frequencies(false);
        let short = match self.rope? {
            VisionRope::Shared(base) | VisionRope::Split(base) => {
                of(base, self.head_dim() / 2).repeat(2)
            }
            VisionRope::Alternating(base) => {
                let all = of(base, self.head_dim());
                all.iter().step_by(2).chain(all[1..].iter().step_by(2)).copied().collect()
            }
        };
        Some(RopeFrequencies {
            long: short.clone(),
            short,
            long_above: None,
            attention_factor: 1.0,
        })
    }

    /// Checks a config that was read from `path`, for this language `model`.
    pub(super) fn validated(self, path: &Path, model: &Config) -> Result<Self, Error> {
        self.check(model).map_err(|problem| Error::malformed(path, problem))?;
        Ok(self)
    }

    fn check(&self, model: &Config) -> Check {
        within("patch size", self.patch, 256)?;
        within("merge size", self.merge, 16)?;
        within("vision encoder's hidden size", self.hidden_size, 1 << 15)?;
        self.check_sizing()?;
        self.std.into_iter().try_for_each(|std| positive("deviation of a colour", std))?;
        let fits = self.deepstack.len() < model.layers.len()
            && self.deepstack.iter().all(|&it| it < self.layers);
        ensure(fits, || format!("DeepStack cannot follow the layers {:?}", self.deepstack))?;
        if self.layers == 0 {
            return ensure(self.rope.is_none(), || "the vision encoder has no layers".into());
        }
        within("number of vision layers", self.layers, 256)?;
        within("vision encoder's intermediate size", self.mlp_size, 1 << 17)?;
        within("number of vision heads", self.heads, 256)?;
        let unit = self.heads * if self.rope.is_some() { 4 } else { 2 };
        ensure(self.hidden_size.is_multiple_of(unit), || {
            format!("{} vision heads cannot share a width of {}", self.heads, self.hidden_size)
        })?;
        let frequencies = self.frequencies().into_iter().flat_map(|it| it.short);
        frequencies
            .into_iter()
            .try_for_each(|it| positive("frequency of the vision encoder's RoPE", it))
    }
}
