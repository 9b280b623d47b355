// Floating-point weights, which meet f32 inputs. A run is multiplied four values at a time.

const RUN_STEPS = RUN_QUADS;
// Runs of inputs that workgroup memory holds.
const STAGED = 128u;

alias WeightStep = vec4<f32>;
alias InputStep = vec4<f32>;
alias Weights = Run;
alias Inputs = Run;

fn widen_pair(format: Format, pair: u32) -> vec2<f32> {
    if format.dtype == DTYPE_BF16 {
        return bitcast<vec2<f32>>(vec2(pair << 16u, pair & 0xffff0000u));
    }
    return unpack2x16float(pair);
}

fn decode_floats(format: Format, block: u32, run: u32, lane: u32) -> Weights {
    let start = (block + format.wide_words + run * format.run_words) / 4u + lane;
    var weights: Weights;
    for (var i = 0u; i < RUN_QUADS; i++) {
        let cell = cells[start + i * format.bits / 32u * PANEL_ROWS];
        if format.bits == 32u {
            weights[i] = bitcast<vec4<f32>>(cell);
        } else if format.bits == 16u {
            let pairs = select(cell.xy, cell.zw, i % 2u == 1u);
            weights[i] = vec4(widen_pair(format, pairs.x), widen_pair(format, pairs.y));
        } else {
            weights[i] = widen_fp8(unpack4xU8(cell[i % 4u])) * bitcast<f32>(words[block + lane]);
        }
    }
    return weights;
}

fn to_values(weights: Weights) -> Run {
    return weights;
}

fn to_inputs(values: Run) -> Inputs {
    return values;
}

fn add_step(w: WeightStep, x: InputStep, sum: f32) -> f32 {
    return fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sum))));
}
