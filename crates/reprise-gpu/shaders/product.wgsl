// What the shapes of a matrix product share, which includes their order of summation: a row's runs are dealt
// out to `slices` in turn, each slice adds its runs in order, and then the slices are added in order.

// Rows of a matrix, or the same rows of experts that lie evenly spaced.
struct Piece {
    base: u32,
    rows: u32,
    out: u32,
    out_stride: u32,
    bias: u32,
    // The first, and their number times 65,536.
    experts: u32,
    step: u32,
    bias_step: u32,
}

struct Params {
    x: u32,
    runs: u32,
    slice_bits: u32,
    // Tokens, or tiles if those are listed.
    count: u32,
    tiles: u32,
    // Output rows for each input row.
    fan_out: u32,
    adds: u32,
    unused: u32,
    a: Piece,
    b: Piece,
    c: Piece,
}
var<immediate> p: Params;

// Up to four output rows that meet the same weights. The first is NONE only if all are.
struct Tile {
    piece: Piece,
    outputs: vec4<u32>,
    // The address of each one's input.
    x: vec4<u32>,
}

fn load_tile(index: u32, piece_index: u32) -> Tile {
    var piece = p.a;
    if piece_index == 1u {
        piece = p.b;
    } else if piece_index == 2u {
        piece = p.c;
    }
    var outputs = vec4(NONE);
    if p.tiles == NONE {
        let rows = vec4(4u * index) + vec4(0u, 1u, 2u, 3u);
        outputs = select(outputs, rows, rows < vec4(p.count));
        return Tile(piece, outputs, p.x + min(rows, vec4(p.count - 1u)) * p.runs * INPUT_WORDS);
    }
    if index < p.count {
        let expert = arena[p.tiles / 4u + 2u * index + 1u].x - (piece.experts & 0xffffu);
        if expert < (piece.experts >> 16u) {
            outputs = arena[p.tiles / 4u + 2u * index];
            piece.base += expert * piece.step;
            piece.bias += expert * piece.bias_step;
        }
    }
    let rows = select(outputs / p.fan_out, vec4(0u), outputs == vec4(NONE));
    return Tile(piece, outputs, p.x + rows * p.runs * INPUT_WORDS);
}

// Writes the sums of matrix rows `row..row + 4` to one output row.
fn save_sums(piece: Piece, output: u32, row: u32, sums: vec4<f32>) {
    if output == NONE || row >= piece.rows {
        return;
    }
    var values = sums;
    if piece.bias != NONE {
        let at = piece.bias + row;
        values += vec4(vectors[at], vectors[at + 1u], vectors[at + 2u], vectors[at + 3u]);
    }
    let cell = (piece.out + output * piece.out_stride + row) / 4u;
    if p.adds != 0u {
        values += bitcast<vec4<f32>>(arena[cell]);
    }
    arena[cell] = bitcast<vec4<u32>>(values);
}
