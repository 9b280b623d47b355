// An encoder's K and V, which stay in their buffers. In place of a page list, a span has the first row of its text.

fn load_chunk(first_row: u32, kv_head: u32, side: u32, position: u32, chunk: u32) -> mat2x4<f32> {
    let heads = read_heads(select(p.k, p.v, side == 1u));
    let at = heads.at + (first_row + position) * heads.stride + kv_head * p.dim;
    let columns = CHUNK * chunk + vec4(0u, 1u, 2u, 3u);
    let last = vec4(p.dim - 1u);
    return mat2x4(gather(at + min(columns, last)), gather(at + min(columns + 4u, last)));
}

fn store_prepared(row: u32, kv_head: u32, thread: u32) {}
