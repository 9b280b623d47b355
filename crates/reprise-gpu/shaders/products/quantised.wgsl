// Quantised weights, which meet inputs that are rounded to 8 bits. A run is multiplied at once.

const RUN_STEPS = 1u;
// Runs of inputs that workgroup memory holds.
const STAGED = 256u;
const ONES = 0x01010101u;

// A signed byte for each code. In each half of the run, weight = code * scale + min.
struct WeightStep {
    low: vec4<u32>,
    high: vec4<u32>,
    scales: vec2<f32>,
    mins: vec2<f32>,
}

struct InputStep {
    low: vec4<u32>,
    high: vec4<u32>,
    // Of each half of the codes.
    sums: vec2<f32>,
    scale: f32,
}

alias Weights = array<WeightStep, 1>;
alias Inputs = array<InputStep, 1>;

fn table_entries(table: vec4<u32>, codes: vec4<u32>) -> vec4<u32> {
    let upper = (codes & vec4(8u)) != vec4(0u);
    let odd = (codes & vec4(4u)) != vec4(0u);
    let four = select(select(table.xxxx, table.yyyy, odd), select(table.zzzz, table.wwww, odd), upper);
    return (four >> ((codes & vec4(3u)) * 8u)) & vec4(255u);
}

// The signed bytes that sixteen stored codes stand for.
fn signed_codes(format: Format, codes: vec4<u32>) -> vec4<u32> {
    if any(format.table != vec4(0u)) {
        let lower = table_entries(format.table, codes) | (table_entries(format.table, codes >> vec4(8u)) << vec4(8u));
        let upper = table_entries(format.table, codes >> vec4(16u)) | (table_entries(format.table, codes >> vec4(24u)) << vec4(8u));
        return lower | (upper << vec4(16u));
    }
    if format.bias == 0u {
        return codes;
    }
    // With its top bit set, no byte borrows from the next.
    return ((codes | vec4(128u * ONES)) - vec4(format.bias * ONES)) ^ vec4(128u * ONES);
}

fn to_values(weights: Weights) -> Run {
    let w = weights[0];
    var values: Run;
    for (var i = 0u; i < 4u; i++) {
        values[i] = vec4<f32>(unpack4xI8(w.low[i])) * w.scales.x + w.mins.x;
        values[4u + i] = vec4<f32>(unpack4xI8(w.high[i])) * w.scales.y + w.mins.y;
    }
    return values;
}

fn dot_sixteen(a: vec4<u32>, b: vec4<u32>) -> i32 {
    return dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

fn round_quad(values: vec4<f32>, factor: f32) -> u32 {
    return pack4xI8(vec4<i32>(round(values * factor)));
}

fn to_inputs(x: Run) -> Inputs {
    let most = max(max(max(abs(x[0]), abs(x[1])), max(abs(x[2]), abs(x[3]))), max(max(abs(x[4]), abs(x[5])), max(abs(x[6]), abs(x[7]))));
    let largest = max(max(most.x, most.y), max(most.z, most.w));
    let by = select(0.0, 127.0 / largest, largest > 1e-35);
    let low = vec4(round_quad(x[0], by), round_quad(x[1], by), round_quad(x[2], by), round_quad(x[3], by));
    let high = vec4(round_quad(x[4], by), round_quad(x[5], by), round_quad(x[6], by), round_quad(x[7], by));
    var sums = vec2(0.0);
    if HAS_MINS {
        sums = vec2<f32>(vec2(dot_sixteen(low, vec4(ONES)), dot_sixteen(high, vec4(ONES))));
    }
    return array(InputStep(low, high, sums, largest / 127.0));
}

fn add_step(w: WeightStep, x: InputStep, sum: f32) -> f32 {
    let dots = vec2(dot_sixteen(w.low, x.low), dot_sixteen(w.high, x.high));
    var term: f32;
    if HAS_HALVES {
        term = fma(w.scales.y, f32(dots.y), w.scales.x * f32(dots.x));
    } else {
        term = w.scales.x * f32(dots.x + dots.y);
    }
    if HAS_MINS {
        term = fma(w.mins.y, x.sums.y, fma(w.mins.x, x.sums.x, term));
    }
    return fma(x.scale, term, sum);
}
