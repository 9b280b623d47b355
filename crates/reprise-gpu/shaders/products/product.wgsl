// What the shapes of a matrix product share, which includes their order of summation: a row's runs are dealt out to slices
// in turn, each slice adds its runs in order, and then the slices are added in order.
//
// A product does its input's norm too. The norm's weights act on each run before it is rounded, the squares are added up
// like one more row, and their root divides the sums.
//
// A workgroup takes one tile of tokens, and two sides of rows. Those are the gates and values of a gated unit, or else
// neighbours in one piece.

struct Side {
    piece: u32,
    first_row: u32,
}

struct Task {
    // Its expert counts from the first that the pieces have.
    tile: Tile,
    sides: array<Side, 2>,
    method: Method,
    runs: u32,
}

fn load_task(group: vec3<u32>) -> Task {
    let index = p.first + group.y;
    var tile = Tile(0u, TOKENS * index, min(TOKENS, p.count - TOKENS * index));
    if p.tiles != NONE {
        let at = p.tiles + TILE_WORDS * index;
        let expert = word(at + TILE_EXPERT) - (p.experts & 0xffffu);
        tile = Tile(expert, word(at + TILE_ROWS), select(0u, word(at + TILE_COUNT), expert < (p.experts >> 16u)));
    }
    let method = read_method(p.method);
    let side_rows = method.side_rows;
    var sides = array(Side(group.z, 2u * group.x * side_rows), Side(group.z, (2u * group.x + 1u) * side_rows));
    if method.end == END_GATE {
        sides = array(Side(0u, group.x * side_rows), Side(1u, group.x * side_rows));
    }
    return Task(tile, sides, method, stride(p.width) / RUN);
}

fn has_row(side: Side, offset: u32) -> bool {
    return side.first_row + offset < p.rows[side.piece];
}

// In place of a row that the piece lacks, it gives the first.
fn matrix_row(task: Task, side: Side, offset: u32) -> MatrixRow {
    let row = select(0u, side.first_row + offset, has_row(side, offset));
    return find_row(p.bases[side.piece] + task.tile.expert * p.step, row, task.runs, ((p.seconds >> side.piece) & 1u) == 1u);
}

fn output_row(tile: Tile, token: u32) -> u32 {
    if p.tiles == NONE {
        return tile.rows + token;
    }
    return word(tile.rows + token);
}

struct InputRun {
    steps: Inputs,
    squares: f32,
}

fn load_input(output: u32, run: u32) -> InputRun {
    var values: Run;
    var squares = vec4(0.0);
    for (var i = 0u; i < RUN_QUADS; i++) {
        let column = RUN * run + 4u * i;
        let is_inside = column + vec4(0u, 1u, 2u, 3u) < vec4(p.width);
        values[i] = select(vec4(0.0), load_quad(p.x + output / p.fan_out * stride(p.width) + column), is_inside);
        if p.norm != NONE {
            squares = fma(values[i], values[i], squares);
            values[i] *= vector_quad(p.norm + column);
        }
    }
    return InputRun(to_inputs(values), (squares.x + squares.y) + (squares.z + squares.w));
}

fn complete(task: Task, side: Side, offset: u32, sums: vec4<f32>, factor: f32) -> vec4<f32> {
    var bias = vec4(0.0);
    if p.biases[side.piece] != NONE && has_row(side, offset) {
        bias = vector_quad(p.biases[side.piece] + task.tile.expert * p.bias_step + side.first_row + offset);
    }
    return fma(sums, row_factors(matrix_row(task, side, offset)) * factor, bias);
}

// Takes one token's sums for four rows of each side, from `offset` on.
fn save_sums(task: Task, offset: u32, token: u32, sums: mat2x4<f32>, squares: f32) {
    let factor = select(inverseSqrt(squares / f32(p.width) + task.method.eps), 1.0, p.norm == NONE);
    let second = complete(task, task.sides[1], offset, sums[1], factor);
    var results = complete(task, task.sides[0], offset, sums[0], factor);
    var side = task.sides[0];
    let is_gated = task.method.end == END_GATE;
    for (var left = select(2u, 1u, is_gated); left > 0u && has_row(side, offset); left--) {
        let at = p.outs[side.piece] + output_row(task.tile, token) * p.out_strides[side.piece] + side.first_row + offset;
        if task.method.end == END_ADD {
            results += load_quad(at);
        } else if task.method.end != END_SET {
            results = activate(read_gating(task.method.gating), results, select(vec4(1.0), second, is_gated));
        }
        save_quad(at, results);
        side = task.sides[1];
        results = second;
    }
}
