// Rotates heads in place, a pair of values to a thread.

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let row = p.first + id.y;
    let head = id.x / p.pairs;
    let pair = id.x % p.pairs;
    if head * p.dim >= p.width {
        return;
    }
    let places = select(vec2(pair, pair + p.pairs), vec2(2u * pair, 2u * pair + 1u), p.pairs_neighbours != 0u);
    let at = p.x + row * stride(p.width) + head * p.dim + places;
    let angle = p.rotations + row * stride(2u * p.pairs) + pair;
    let x = vec2(load(at.x), load(at.y));
    let rotated = load(angle) * x + load(angle + p.pairs) * vec2(-x.y, x.x);
    save(at.x, rotated.x);
    save(at.y, rotated.y);
}
