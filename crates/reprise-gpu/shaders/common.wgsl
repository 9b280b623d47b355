// What every kernel sees. Addresses count 32-bit words, and a kernel chooses the `Cell` that it reads at a time.

const NONE = 0xffffffffu;
const LOWEST = -3.0e38;

// Activations, as bits.
@group(0) @binding(0) var<storage, read_write> arena: array<Cell>;
// The tables that the host wrote for this step.
@group(0) @binding(1) var<storage, read> inputs: array<u32>;
// Norm weights, biases and the like.
@group(0) @binding(2) var<storage, read> vectors: array<f32>;

struct Row {
    token: u32,
    position: u32,
    // In `inputs`, the addresses of its sequence's page lists, one for each group.
    lists: u32,
    chunk: u32,
}

fn batch_row(rows: u32, index: u32) -> Row {
    let at = rows + 4u * index;
    return Row(inputs[at], inputs[at + 1u], inputs[at + 2u], inputs[at + 3u]);
}

// The batch row that is number `index` of a list, or of all rows.
fn listed_row(list: u32, index: u32) -> u32 {
    if list == NONE {
        return index;
    }
    return inputs[list + index];
}

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(min(-x, 80.0)));
}

// Bits that order as the numbers do.
fn ordered(bits: u32) -> u32 {
    if bits == 0x80000000u {
        return bits;
    }
    return select(bits | 0x80000000u, ~bits, bits > 0x80000000u);
}
