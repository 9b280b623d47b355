// How gates act on values. `Activation` in reprise-backend has the formulas.

fn sigmoids(x: vec4<f32>) -> vec4<f32> {
    return vec4(sigmoid(x.x), sigmoid(x.y), sigmoid(x.z), sigmoid(x.w));
}

// Within 1e-7, by formula 7.1.26 of Abramowitz and Stegun.
fn normal_distribution(x: vec4<f32>) -> vec4<f32> {
    let t = 1.0 / (1.0 + 0.23164189 * abs(x));
    let series = t * (0.2548296 + t * (-0.28449672 + t * (1.4214137 + t * (-1.4531521 + t * 1.0614054))));
    let tail = 0.5 * series * exp(-0.5 * x * x);
    return select(1.0 - tail, tail, x < vec4(0.0));
}

fn activate(how: Gating, gates: vec4<f32>, values: vec4<f32>) -> vec4<f32> {
    // Most curves are `outer * sigmoid(inner)`.
    var outer = gates;
    var inner = gates;
    var x = values;
    switch how.curve {
        case CURVE_IDENTITY: { return gates * x; }
        case CURVE_SQUARED_RELU: { return max(gates, vec4(0.0)) * gates * x; }
        case CURVE_EXACT_GELU: { return gates * normal_distribution(gates) * x; }
        case CURVE_SIGMOID: { outer = vec4(1.0); }
        case CURVE_GELU: { inner = gates * fma(vec4(0.071354814), gates * gates, vec4(1.5957691)); }
        case CURVE_CLAMPED: {
            outer = min(gates, vec4(how.limit));
            inner = how.alpha * outer;
            x = clamp(x, vec4(-how.limit), vec4(how.limit)) + 1.0;
        }
        default: {}
    }
    return outer * sigmoids(inner) * x;
}
