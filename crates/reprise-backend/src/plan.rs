//! The memory that a model needs for a step, stated before the first one.

use crate::PAGE_TOKENS;

/// A matrix of f32 activations, one row per token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer(pub usize);

/// What bounds a buffer's rows.
#[derive(Clone, Copy, Debug)]
pub enum Height {
    /// The tokens of a step.
    Tokens,
    /// [`crate::LOGIT_ROWS`].
    Logits,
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
#[derive(Clone, Copy, Debug)]
pub struct KvGroup {
    /// Layers in the group.
    pub layers: usize,
    /// Query heads in a layer.
    pub heads: usize,
    /// Heads of K and V in a layer.
    pub kv_heads: usize,
    /// Values in a head.
    pub head_dim: usize,
}

/// How K and V are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

/// One attention layer.
#[derive(Clone, Copy, Debug)]
pub struct KvLayer {
    /// Its group in [`Plan::groups`].
    pub group: usize,
    /// Its place in the group.
    pub index: usize,
    /// Multiplies each `q · k`.
    pub scale: f32,
}

/// A model's buffers and layer groups.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Indexed by [`Buffer`].
    pub buffers: Vec<BufferShape>,
    /// All groups draw on one pool of pages.
    pub groups: Vec<KvGroup>,
    /// What the pages hold.
    pub kv: KvType,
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

    /// The size of a page, which any group can use.
    pub fn page_bytes(&self) -> usize {
        self.groups
            .iter()
            .map(|g| g.layers * g.kv_heads * self.head_bytes(g.head_dim))
            .max()
            .unwrap_or(0)
    }
}

/// The bounds of an executor.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Tokens in a step.
    pub tokens: usize,
    /// Pages in the pool.
    pub pages: usize,
}
