//! The constants, choices and tables that the host and the shaders share.

use heck::ToShoutySnakeCase;

use super::declare::{Field, Record, Words, choices, constants, records};

constants! {
    /// Stands for no address.
    NONE = u32::MAX as usize;
    /// Addresses below this are in the arena, and those from here on among a step's inputs.
    IN_INPUTS = 1 << 30;
    IN_VECTORS = 2 << 30;
    /// Columns that share an input's scale. Rows in the arena are padded to whole runs.
    RUN = 32;
    /// Rows of a matrix that lie together.
    PANEL_ROWS = 8;
    /// The most slices that a row's runs are dealt out to.
    MAX_SLICES = 32;
    /// Rows in each side of a workgroup, in the wide shape of a product.
    WIDE_ROWS = 64;
    /// Values of a head that lie together.
    CHUNK = 8;
    /// Positions that attention takes at a time, a thread each.
    SEGMENT = 128;
    /// Segments are dealt out to so many parts.
    PARTS = 16;
    /// Queries in a tile.
    QUERIES = 4;
    /// Values in a strip of recurrent state.
    STRIP = 16;
    /// What a workgroup reads when bandwidth is measured, in cells of 16 bytes.
    STREAMED_CELLS = 2048;
    PAGE_TOKENS = reprise_backend::PAGE_TOKENS;
    MAX_EXPERTS = reprise_backend::MAX_EXPERTS;
    LAUNCHED = reprise_backend::LAUNCHED as usize;
}

choices! {
    /// How `x` acts on the output, in shaders/map.wgsl.
    Map {
        Copy,
        Add,
        Scale,
        SoftCap,
        Clamp,
        /// `x` is the gate.
        Gate,
        /// The same for a value of 1.
        Activate,
    }
    /// The kinds of [`reprise_backend::Activation`].
    Curve { Identity, SquaredRelu, Sigmoid, Silu, Gelu, ExactGelu, Clamped, }
    /// What a product does with its sums.
    End {
        Set,
        Add,
        Activate,
        /// The first piece gates the second.
        Gate,
    }
    /// What the scales of a run are made from, where codes lie as bit planes.
    Scaling {
        /// The wide word is the scale and the minimum.
        Wide,
        Half,
        Exponent,
        /// The narrow bytes multiply the wide scale and minimum.
        Multiples,
        /// They are signed, and multiply the wide scale for each half of the run.
        Halves,
        /// Their nibbles do so for scale and minimum.
        HalvesWithMinima,
    }
}

records! {
    /// A [`crate::weights::Layout`].
    Format {
        /// The signed bytes that 4-bit codes stand for, unless it is all zeros.
        table: [usize; 4],
        dtype: usize,
        bits: usize,
        /// What is taken from each code.
        bias: usize,
        scaling: Scaling,
        codebook: Option<usize>,
        block_runs: usize,
        block_words: usize,
        wide_words: usize,
        run_words: usize,
    }
    Gating {
        curve: Curve,
        limit: f32,
        alpha: f32,
    }
    /// What a product's parameters have no room for.
    Method {
        /// The order of summation depends on this alone.
        slices: usize,
        side_rows: usize,
        end: End,
        gating: Option<usize>,
        /// That of the input's norm.
        eps: f32,
    }
    /// Output rows of a product that meet the same weights.
    Tile {
        expert: usize,
        /// The address of their list.
        rows: usize,
        count: usize,
    }
    /// [`reprise_backend::Heads`].
    Heads {
        at: usize,
        stride: usize,
        norm: Option<usize>,
        eps: f32,
        rotations: usize,
        pairs: usize,
    }
    /// What a row attends to.
    Span {
        start: usize,
        end: usize,
        position: usize,
        /// The address that its page 0 would have in its list.
        list: usize,
        /// The batch rows of its chunk.
        chunk_start: usize,
        chunk_end: usize,
    }
    /// Neighbours among the queries of one head of K and V, which are numbered row by row.
    Queries {
        start: usize,
        count: usize,
    }
    /// A sequence's rows in a recurrent layer.
    Chunk {
        start: usize,
        /// The end of the rows that the state takes in, and of those that are computed.
        settled: usize,
        end: usize,
        is_new: bool,
        /// The list of its state's pages.
        state: usize,
    }
    /// [`reprise_backend::Pieces`], from one layer's first on.
    Pieces {
        start: usize,
        first_page: usize,
        per_page: usize,
        piece_words: usize,
    }
    /// [`reprise_backend::Draw`].
    Draw {
        /// The inverse of the temperature, or 0 for a greedy draw.
        coldness: f32,
        top_k: usize,
        top_p: f32,
        /// How far below the best logit min-p cuts.
        farthest: f32,
        key_low: usize,
        key_high: usize,
    }
}
