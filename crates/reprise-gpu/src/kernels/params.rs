//! Each kernel's parameters. Those that name a buffer, a table or a vector are its address.

use super::declare::{Field, Record, Words, records};
use super::shared::Map;

records! {
    /// Each row has `parts` of `len` values.
    MapParams {
        kind: Map,
        parts: usize,
        len: usize,
        x: usize,
        /// From one row, part and value of `x` to the next. Any may be 0.
        x_stride: usize,
        x_step: usize,
        x_unit: usize,
        /// Each row's row of `x`.
        list: Option<usize>,
        /// If more than one, `x` is the sum of so many values that lie `len` apart.
        terms: usize,
        out: usize,
        out_stride: usize,
        out_step: usize,
        gating: Option<usize>,
        /// The factor, the cap or the bounds.
        a: f32,
        b: f32,
    }
    RotateParams {
        x: usize,
        width: usize,
        dim: usize,
        rotations: usize,
        pairs: usize,
        pairs_neighbours: bool,
    }
    NormParams {
        x: usize,
        out: usize,
        width: usize,
        len: usize,
        weight: usize,
        bias: Option<usize>,
        eps: f32,
        adds: bool,
    }
    MatchParams {
        a: usize,
        b: usize,
        out: usize,
        parts: usize,
        len: usize,
    }
    EmbedParams {
        tokens: usize,
        /// Where the step before left the tokens that it drew.
        drawn: usize,
        base: usize,
        first_row: usize,
        rows: usize,
        runs: usize,
        out: usize,
    }
    /// Up to four pieces of matrices, or of each of some experts that lie evenly spaced.
    ProductParams {
        bases: [usize; 4],
        rows: [usize; 4],
        biases: [Option<usize>; 4],
        outs: [usize; 4],
        out_strides: [usize; 4],
        /// A bit for each piece that has the kernel's second format.
        seconds: usize,
        x: usize,
        width: usize,
        norm: Option<usize>,
        /// Without a list of tiles, the product takes `count` rows in order.
        tiles: Option<usize>,
        count: usize,
        /// Output rows for each input row.
        fan_out: usize,
        method: usize,
        /// The first, and their number times 65,536.
        experts: usize,
        /// From one expert to the next.
        step: usize,
        bias_step: usize,
    }
    ExpertsParams {
        /// The scores, or the experts' outputs.
        x: usize,
        out: usize,
        width: usize,
        tokens: usize,
        experts: usize,
        used: usize,
        normalises: bool,
        is_sigmoid: bool,
        bias: Option<usize>,
        groups: usize,
        used_groups: usize,
        scales: Option<usize>,
        /// For each route: a tile of it alone, its weight, and a place in the lists of the tiles.
        routes: usize,
        weights: usize,
        rows: usize,
        /// The routes as they are gathered.
        tiles: usize,
        tile_len: usize,
        tile_count: usize,
    }
    AttentionParams {
        page_words: usize,
        bank_pages: usize,
        /// Where the layer's first head starts in a page.
        layer: usize,
        head_words: usize,
        dim: usize,
        kv_heads: usize,
        /// Query heads for each of those.
        sharing: usize,
        q: usize,
        k: usize,
        v: usize,
        /// Whether `attend` stores the batch's K and V first.
        stores: bool,
        spans: usize,
        tiles: usize,
        scale: f32,
        /// 0 is none.
        cap: f32,
        sinks: Option<usize>,
        /// For the records of so many parts, if each has a workgroup. Or for the scores of blocks.
        scratch: Option<usize>,
        parts: usize,
        out: usize,
        out_stride: usize,
        scores_stride: usize,
        chosen: Option<usize>,
        chosen_stride: usize,
        block_len: usize,
        block_count: usize,
    }
    RecurrentParams {
        page_words: usize,
        bank_pages: usize,
        chunks: usize,
        /// Each row's chunk.
        owners: usize,
        strips: usize,
        histories: usize,
        channels: usize,
        key_heads: usize,
        value_heads: usize,
        value_dim: usize,
        is_tiled: bool,
        /// The channels before the convolution, and after.
        x: usize,
        convolved: usize,
        taps: usize,
        weights: usize,
        bias: Option<usize>,
        has_silu: bool,
        /// For each row and head: what sets the interval, and the logit of how much the delta rule learns.
        intervals: usize,
        rates: usize,
        decay: usize,
        step: usize,
        skip: usize,
        out: Option<usize>,
        done: usize,
        span: usize,
    }
    CopyPageParams {
        page_words: usize,
        bank_pages: usize,
        source: usize,
        copy: usize,
    }
    SampleParams {
        logits: usize,
        vocab_size: usize,
        draws: usize,
        out: usize,
        /// A bit for each suppressed token: so many words, the first of which is for the tokens from 32 times `mask_start` on.
        mask: usize,
        mask_start: usize,
        mask_words: usize,
    }
    StreamParams {
        /// A value that no sum comes to.
        impossible: usize,
    }
    StampParams {
        at: usize,
        previous: usize,
        serial: usize,
        /// The number that the step's inputs begin with.
        of_inputs: usize,
    }
}
