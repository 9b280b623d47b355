// What every kernel sees. kernels/shared.rs declares the constants, the records and each kernel's parameters `p`.
// Addresses count 32-bit words, and a kernel chooses the `Cell` that it reads of the arena at a time.

// Below any score, and far enough from the end of the range for any driver's `exp`.
const LOWEST = -1.0e30;

// Activations, as bits.
@group(0) @binding(0) var<storage, read_write> arena: array<Cell>;
// The tables that the host wrote for this step.
@group(0) @binding(1) var<storage, read> inputs: array<u32>;
// Norm weights, biases, codebooks and the like.
@group(0) @binding(2) var<storage, read> vectors: array<vec4<u32>>;

fn input(at: u32) -> u32 {
    return inputs[at % IN_INPUTS];
}

fn vector_word(at: u32) -> u32 {
    return vectors[at % IN_INPUTS / 4u][at % 4u];
}

fn vector(at: u32) -> f32 {
    return bitcast<f32>(vector_word(at));
}

fn gather_vector(at: vec4<u32>) -> vec4<f32> {
    return vec4(vector(at.x), vector(at.y), vector(at.z), vector(at.w));
}

// Four values, from a multiple of four.
fn vector_quad(at: u32) -> vec4<f32> {
    return bitcast<vec4<f32>>(vectors[at % IN_INPUTS / 4u]);
}

// An address says which of the three buffers it is in.
fn word(at: u32) -> u32 {
    if at >= IN_VECTORS {
        return vector_word(at);
    }
    if at >= IN_INPUTS {
        return input(at);
    }
    return arena_word(at);
}

// The words between two rows of `width` values.
fn stride(width: u32) -> u32 {
    return (width + RUN - 1u) / RUN * RUN;
}

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(min(-x, 80.0)));
}

fn soft_cap(x: f32, cap: f32) -> f32 {
    return cap * fma(2.0, sigmoid(2.0 * x / cap), -1.0);
}

// Bits that order as the numbers do.
fn ordered(bits: u32) -> u32 {
    if bits == 0x80000000u {
        return bits;
    }
    return select(bits | 0x80000000u, ~bits, bits > 0x80000000u);
}
