// The rows of matrices in one slab. weights/layout.rs describes their panels. A kernel reads two formats, FIRST and SECOND,
// which may be the same.

@group(1) @binding(0) var<storage, read> cells: array<vec4<u32>>;
@group(1) @binding(1) var<storage, read> words: array<u32>;

const RUN_QUADS = RUN / 4u;

alias Run = array<vec4<f32>, RUN_QUADS>;

struct MatrixRow {
    panel: u32,
    lane: u32,
    is_second: bool,
}

fn panel_words(format: Format, runs: u32) -> u32 {
    return PANEL_ROWS + (runs + format.block_runs - 1u) / format.block_runs * format.block_words;
}

fn find_row(base: u32, row: u32, runs: u32, is_second: bool) -> MatrixRow {
    let step = select(panel_words(FIRST, runs), panel_words(SECOND, runs), is_second);
    return MatrixRow(base + row / PANEL_ROWS * step, row % PANEL_ROWS, is_second);
}

fn block_of(format: Format, row: MatrixRow, run: u32) -> u32 {
    return row.panel + PANEL_ROWS + run / format.block_runs * format.block_words;
}

fn load_weights(row: MatrixRow, run: u32) -> Weights {
    if HAS_SECOND && row.is_second {
        return decode_second(block_of(SECOND, row, run), run % SECOND.block_runs, row.lane);
    }
    return decode_first(block_of(FIRST, row, run), run % FIRST.block_runs, row.lane);
}

// What the values of four rows are multiplied by. The lane of the first is a multiple of four.
fn row_factors(row: MatrixRow) -> vec4<f32> {
    return bitcast<vec4<f32>>(cells[(row.panel + row.lane) / 4u]);
}

// Four bytes of FP8, in which none is a NaN.
fn widen_fp8(bytes: vec4<u32>) -> vec4<f32> {
    let size = bytes & vec4(0x7fu);
    let normal = bitcast<vec4<f32>>((size << vec4(20u)) + vec4(120u << 23u));
    let magnitude = select(normal, vec4<f32>(size) / 512.0, size < vec4(8u));
    return select(magnitude, -magnitude, bytes > vec4(0x7fu));
}
