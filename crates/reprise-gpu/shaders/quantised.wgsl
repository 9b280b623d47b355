// Runs of 32 quantised weights, and their products with rounded inputs. `Layout` in weights/layout.rs
// describes the bytes and sets the constants.

alias Cell = vec4<u32>;

@group(1) @binding(0) var<storage, read> cells: array<vec4<u32>>;
@group(1) @binding(1) var<storage, read> words: array<u32>;

const INPUT_WORDS = 12u;

// A byte for each code. In each half of the run, weight = (code - BIAS) * scale + min.
struct Weights {
    low: vec4<u32>,
    high: vec4<u32>,
    scales: vec2<f32>,
    mins: vec2<f32>,
}

struct Input {
    low: vec4<u32>,
    high: vec4<u32>,
    scale: f32,
    sums: vec2<i32>,
}

fn panel_words(runs: u32) -> u32 {
    return runs / BLOCK_RUNS * BLOCK_WORDS;
}

fn entry(codes: vec4<u32>) -> vec4<u32> {
    let upper = (codes & vec4(8u)) != vec4(0u);
    let odd = (codes & vec4(4u)) != vec4(0u);
    let word = select(select(vec4(TABLE.x), vec4(TABLE.y), odd), select(vec4(TABLE.z), vec4(TABLE.w), odd), upper);
    return (word >> ((codes & vec4(3u)) * 8u)) & vec4(255u);
}

fn look_up(codes: vec4<u32>) -> vec4<u32> {
    let lower = entry(codes) | (entry(codes >> vec4(8u)) << vec4(8u));
    return lower | (entry(codes >> vec4(16u)) << vec4(16u)) | (entry(codes >> vec4(24u)) << vec4(24u));
}

fn load_weights(panel: u32, run: u32, lane: u32) -> Weights {
    let block = panel + run / BLOCK_RUNS * BLOCK_WORDS;
    var at = block + WIDE_WORDS + run % BLOCK_RUNS * RUN_WORDS;
    var w: Weights;
    if BITS == 8u {
        w.low = cells[at / 4u + lane];
        w.high = cells[at / 4u + 8u + lane];
        at += 64u;
    }
    if (BITS & 4u) != 0u {
        let nibbles = cells[at / 4u + lane];
        w.low = nibbles & vec4(0x0f0f0f0fu);
        w.high = (nibbles >> vec4(4u)) & vec4(0x0f0f0f0fu);
        at += 32u;
    }
    if (BITS & 2u) != 0u {
        let shifts = vec4(0u, 2u, 4u, 6u);
        w.low |= ((vec4(words[at + 2u * lane]) >> shifts) & vec4(0x03030303u)) << vec4(BITS & 4u);
        w.high |= ((vec4(words[at + 2u * lane + 1u]) >> shifts) & vec4(0x03030303u)) << vec4(BITS & 4u);
        at += 16u;
    }
    if (BITS & 1u) != 0u {
        let singles = vec4(words[at + lane]);
        w.low |= ((singles >> vec4(0u, 1u, 2u, 3u)) & vec4(0x01010101u)) << vec4(BITS & 6u);
        w.high |= ((singles >> vec4(4u, 5u, 6u, 7u)) & vec4(0x01010101u)) << vec4(BITS & 6u);
        at += 8u;
    }
    if any(TABLE != vec4(0u)) {
        w.low = look_up(w.low);
        w.high = look_up(w.high);
    }

    var wide = vec2(0.0);
    if WIDE_WORDS > 0u {
        wide = unpack2x16float(words[block + lane]);
    }
    if SCALING == 0u {
        w.scales = wide.xx;
        w.mins = wide.yy;
        return w;
    }
    let narrow = words[at + lane / 2u] >> (lane % 2u * 16u);
    let bytes = vec2(narrow, narrow >> 8u) & vec2(255u);
    switch SCALING {
        case 1u: { w.scales = unpack2x16float(narrow).xx; }
        case 2u: { w.scales = vec2(0.5 * bitcast<f32>(bytes.x << 23u)); }
        case 3u: {
            w.scales = vec2(wide.x * f32(bytes.x));
            w.mins = vec2(-wide.y * f32(bytes.y));
        }
        case 4u: { w.scales = wide.x * vec2<f32>(unpack4xI8(narrow).xy); }
        default: {
            w.scales = wide.x * vec2<f32>(bytes & vec2(15u));
            w.mins = -wide.y * vec2<f32>(bytes >> vec2(4u));
        }
    }
    return w;
}

fn decode_quad(codes: u32, scale: f32, least: f32) -> vec4<f32> {
    return vec4<f32>(unpack4xI8(codes) - BIAS) * scale + least;
}

fn decode(w: Weights, is_high: bool) -> mat4x4<f32> {
    let codes = select(w.low, w.high, is_high);
    let scale = select(w.scales.x, w.scales.y, is_high);
    let least = select(w.mins.x, w.mins.y, is_high);
    return mat4x4(
        decode_quad(codes.x, scale, least),
        decode_quad(codes.y, scale, least),
        decode_quad(codes.z, scale, least),
        decode_quad(codes.w, scale, least),
    );
}

fn load_input(at: u32) -> Input {
    let rest = arena[at / 4u + 2u];
    return Input(arena[at / 4u], arena[at / 4u + 1u], bitcast<f32>(rest.x), bitcast<vec2<i32>>(rest.yz));
}

fn dot_sixteen(a: vec4<u32>, b: vec4<u32>) -> i32 {
    return dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

fn add_run(w: Weights, x: Input, sum: f32) -> f32 {
    let dots = vec2(dot_sixteen(w.low, x.low), dot_sixteen(w.high, x.high)) - BIAS * x.sums;
    var term: f32;
    if SCALING < 4u {
        term = w.scales.x * f32(dots.x + dots.y);
    } else {
        term = fma(w.scales.y, f32(dots.y), w.scales.x * f32(dots.x));
    }
    if SCALING == 0u || SCALING == 3u {
        term = fma(w.mins.x, f32(x.sums.x + x.sums.y), term);
    } else if SCALING == 5u {
        term = fma(w.mins.y, f32(x.sums.y), fma(w.mins.x, f32(x.sums.x), term));
    }
    return fma(x.scale, term, sum);
}
