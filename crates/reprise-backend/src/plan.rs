//! The memory that a model needs for a step, stated before the first one.

use crate::PAGE_TOKENS;

/// A matrix of f32 activations, one row per token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer(pub usize);

/// What bounds a buffer's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Height {
    /// The tokens of a step.
    Tokens,
    /// So many for each of them.
    PerToken(usize),
    /// This number.
    Fixed(usize),
}

impl Height {
    /// The most rows, in steps of up to so many tokens.
    pub fn rows(self, tokens: usize) -> usize {
        match self {
            Self::Tokens => tokens,
            Self::PerToken(count) => count * tokens,
            Self::Fixed(rows) => rows,
        }
    }
}

/// A buffer's size.
#[derive(Clone, Copy, Debug)]
pub struct BufferShape {
    /// What bounds its rows.
    pub height: Height,
    /// Values in a row.
    pub width: usize,
}

/// Like layers, which share a page list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KvGroup {
    /// Layers in the group.
    pub layers: usize,
    /// Query heads in a layer.
    pub heads: usize,
    /// Heads of K and V in a layer.
    pub kv_heads: usize,
    /// Values in a head.
    pub head_dim: usize,
    /// The positions that a query sees, its own included, if not all.
    pub window: Option<usize>,
}

/// The shape of a model's recurrent layers. Mamba2's `C`, `B` and `x` count as queries, keys and values. A layer that is
/// only a convolution has no key heads, and so no strips.
///
/// Their state is f32, and lies in pages of the same pool as K and V. First come the *strips*,
/// `[layer][value head][16 values]`, each `[key_dim][16]`. Then, from a new page on, come the convolution's
/// *histories*, `[layer][query, key or value head]`, each `[taps - 1][the larger head size]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recurrent {
    /// Such layers.
    pub layers: usize,
    /// Heads of queries, and of keys.
    pub key_heads: usize,
    /// Heads of values.
    pub value_heads: usize,
    /// Values in a query or key head; a multiple of 16.
    pub key_dim: usize,
    /// Values in a value head; a multiple of 16.
    pub value_dim: usize,
    /// Positions that the convolution sees.
    pub taps: usize,
    /// Value heads take the key heads in turn, where otherwise neighbours share one.
    pub is_tiled: bool,
    /// One further convolution, whose histories follow the layers' from a new page on.
    pub side: Option<SideConvolution>,
}

/// A convolution of another shape than the recurrent layers have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SideConvolution {
    /// Values in a row; a multiple of 16.
    pub channels: usize,
    /// Positions that it sees; at most 17.
    pub taps: usize,
}

impl SideConvolution {
    /// Its shape as one layer that is only a convolution. Its channels have no heads, so any equal pieces will do.
    pub fn as_layer(self) -> Recurrent {
        let Self { channels, taps } = self;
        let value_dim = (1 << channels.trailing_zeros()).min(256);
        let value_heads = channels / value_dim;
        Recurrent {
            layers: 1,
            key_heads: 0,
            value_heads,
            key_dim: 0,
            value_dim,
            taps,
            is_tiled: false,
            side: None,
        }
    }
}

impl Recurrent {
    /// Heads that pass the convolution.
    pub fn heads(&self) -> usize {
        2 * self.key_heads + self.value_heads
    }

    /// Their values.
    pub fn channels(&self) -> usize {
        2 * self.key_heads * self.key_dim + self.value_heads * self.value_dim
    }

    /// The key head that serves a value head.
    pub fn key_head(&self, value_head: usize) -> usize {
        if self.is_tiled {
            value_head % self.key_heads
        } else {
            value_head / (self.value_heads / self.key_heads)
        }
    }

    /// The number of strips and their bytes, and the same for histories and for the side convolution's.
    fn pieces(&self) -> [(usize, usize); 3] {
        let strips = if self.key_heads == 0 { 0 } else { self.value_heads * self.value_dim / 16 };
        let history = (self.taps - 1).max(1) * self.key_dim.max(self.value_dim);
        [
            (self.layers * strips, 64 * self.key_dim.max(1)),
            (self.layers * self.heads(), 4 * history),
            self.side.map_or((0, 64), |side| side.as_layer().pieces()[1]),
        ]
    }
}

/// Equal pieces of recurrent state, in a sequence's list of state pages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pieces {
    /// Bytes in each.
    pub bytes: usize,
    count: usize,
    /// The first one's page in the list.
    pub first_page: usize,
    /// How many a page holds.
    pub per_page: usize,
}

impl Pieces {
    /// A piece's page in the list, and its first byte there.
    pub fn place(&self, index: usize) -> (usize, usize) {
        (self.first_page + index / self.per_page, index % self.per_page * self.bytes)
    }

    /// The page after the last piece's.
    fn end(&self) -> usize {
        self.first_page + self.count.div_ceil(self.per_page.max(1))
    }
}

/// How K and V are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KvType {
    /// Half precision.
    #[default]
    F16,
    /// Eight bits, with an f16 scale for every 32 values: about half the memory, and a little less accurate.
    Q8_0,
}

impl KvType {
    /// `f16` or `q8_0`.
    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Q8_0 => "q8_0",
        }
    }
}

/// A model's buffers and layer groups.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Indexed by [`Buffer`].
    pub buffers: Vec<BufferShape>,
    /// All groups draw on one pool of pages. Those without a window come first.
    pub groups: Vec<KvGroup>,
    /// The layers that keep a state in place of K and V.
    pub recurrent: Option<Recurrent>,
    /// What the pages hold.
    pub kv: KvType,
    /// Whether K and V last only for their layer. Then the groups give nothing but the shapes of attention.
    pub is_encoder: bool,
    /// Whether the host reads each step's tokens for a [look-up](crate::ExtraOps::look_up), so that a device cannot feed it one.
    pub reads_tokens: bool,
    /// The most rows of a picture that must share a step, since they see each other.
    pub longest_span: usize,
}

impl Plan {
    /// Adds a buffer.
    pub fn buffer(&mut self, height: Height, width: usize) -> Buffer {
        self.buffers.push(BufferShape { height, width });
        Buffer(self.buffers.len() - 1)
    }

    /// Adds a group of layers, and returns its index.
    pub fn group(&mut self, group: KvGroup) -> usize {
        self.groups.push(group);
        self.groups.len() - 1
    }

    /// Bytes of one head's K and V in a page. V's rows are padded to 16 values.
    pub fn head_bytes(&self, head_dim: usize) -> usize {
        let values = head_dim + head_dim.next_multiple_of(16);
        PAGE_TOKENS
            * match self.kv {
                KvType::F16 => 2 * values,
                KvType::Q8_0 => values + 4 * head_dim.div_ceil(32),
            }
    }

    /// The bytes that a group uses of a page.
    pub fn group_bytes(&self, group: &KvGroup) -> usize {
        group.layers * group.kv_heads * self.head_bytes(group.head_dim)
    }

    /// The size of a page, which can serve any purpose.
    pub fn page_bytes(&self) -> usize {
        let pieces = self.recurrent.iter().flat_map(Recurrent::pieces).map(|piece| piece.1);
        self.groups.iter().map(|group| self.group_bytes(group)).chain(pieces).max().unwrap_or(0)
    }

    /// Where the strips, the histories and the side convolution's histories of [`Recurrent`] lie.
    pub fn state_pieces(&self) -> [Pieces; 3] {
        let (page_bytes, mut first_page) = (self.page_bytes(), 0);
        let place = |(count, bytes)| {
            let pieces = Pieces { bytes, count, first_page, per_page: page_bytes / bytes };
            first_page = pieces.end();
            pieces
        };
        self.recurrent.map(|recurrent| recurrent.pieces().map(place)).unwrap_or_default()
    }

    /// Pages in one sequence's recurrent state.
    pub fn state_pages(&self) -> usize {
        self.state_pieces()[2].end()
    }

    /// The bytes in use of state page `index`.
    pub fn state_bytes(&self, index: usize) -> usize {
        let pieces = self.state_pieces().into_iter().find(|pieces| index < pieces.end());
        pieces.map_or(0, |Pieces { bytes, count, first_page, per_page }| {
            bytes * per_page.min(count - (index - first_page) * per_page)
        })
    }
}

/// The bounds of an executor.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Tokens in a step.
    pub tokens: usize,
    /// Pages in the pool. For an encoder, the most that a step's texts come to if each begins a new one.
    pub pages: usize,
}
