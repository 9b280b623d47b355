// Normalises and rotates heads on their way to attention or to the pages. The buffers that they come from stay as they are.

// Four heads, one in each component, padded with zeros to whole chunks.
var<workgroup> prepared: array<vec4<f32>, CHUNK * CHUNKS>;

fn span_of(row: u32) -> Span {
    return read_span(p.spans + SPAN_WORDS * row);
}

// Four heads, with their settings.
struct Source {
    at: vec4<u32>,
    norm: vec4<u32>,
    eps: vec4<f32>,
    rotations: vec4<u32>,
    pairs: vec4<u32>,
}

// One head of the first of two records, and three of the other.
fn source(records: vec2<u32>, rows: vec4<u32>, heads: vec4<u32>) -> Source {
    let a = read_heads(records.x);
    let b = read_heads(records.y);
    return Source(
        vec4(a.at + rows.x * a.stride, b.at + rows.yzw * b.stride) + heads * p.dim,
        vec4(a.norm, vec3(b.norm)),
        vec4(a.eps, vec3(b.eps)),
        vec4(a.rotations + rows.x * stride(2u * a.pairs), b.rotations + rows.yzw * stride(2u * b.pairs)),
        vec4(a.pairs, vec3(b.pairs)),
    );
}

fn normed(heads: Source, i: vec4<u32>, factors: vec4<f32>) -> vec4<f32> {
    let has_norm = heads.norm != vec4(NONE);
    let x = gather(heads.at + i);
    return select(x, x * factors * gather_vector(select(vec4(0u), heads.norm + i, has_norm)), has_norm);
}

fn rotated(heads: Source, i: u32, factors: vec4<f32>) -> vec4<f32> {
    let is_rotated = vec4(i) < 2u * heads.pairs;
    let is_first = vec4(i) < heads.pairs;
    let pair = select(vec4(0u), select(i - heads.pairs, vec4(i), is_first), is_rotated);
    let own = normed(heads, vec4(i), factors);
    let other = normed(heads, select(pair, pair + heads.pairs, is_first), factors);
    let angles = heads.rotations + pair;
    return select(own, fma(gather(angles), own, gather(angles + heads.pairs) * select(other, -other, is_first)), is_rotated);
}

fn prepare(heads: Source, thread: u32) {
    var factors = vec4(1.0);
    if any(heads.norm != vec4(NONE)) {
        var squares = vec4(0.0);
        for (var i = thread; i < p.dim; i += THREADS) {
            let x = gather(heads.at + i);
            squares = fma(x, x, squares);
        }
        factors = inverseSqrt(reduce(squares, thread, false) / f32(p.dim) + heads.eps);
    }
    workgroupBarrier();
    for (var i = thread; i < CHUNK * CHUNKS; i += THREADS) {
        prepared[i] = select(vec4(0.0), rotated(heads, min(i, p.dim - 1u), factors), i < p.dim);
    }
    workgroupBarrier();
}
