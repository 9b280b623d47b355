// K and V in pages. A head is cut into chunks of 8 values: K lies as [chunk][position], and then V as [position][chunk].

fn head_start(kv_head: u32) -> u32 {
    return p.layer + kv_head * p.head_words;
}

// The place of a chunk of K (side 0) or V (side 1), among those of its head.
fn chunk_index(side: u32, slot: u32, chunk: u32) -> u32 {
    return select(PAGE_TOKENS * chunk + slot, (PAGE_TOKENS + slot) * CHUNKS + chunk, side == 1u);
}

fn load_chunk(list: u32, kv_head: u32, side: u32, position: u32, chunk: u32) -> mat2x4<f32> {
    return decode_chunk(input(list + position / PAGE_TOKENS), head_start(kv_head), side, position % PAGE_TOKENS, chunk);
}

// The nearest f16, which `pack2x16float` need not give.
fn nearest_half(x: f32) -> f32 {
    if abs(x) < 6.1035156e-5 {
        return round(x * 16777216.0) * 5.9604645e-8;
    }
    let bits = bitcast<u32>(x);
    return bitcast<f32>((bits + 0xfffu + ((bits >> 13u) & 1u)) & 0xffffe000u);
}

fn pack_halves(pair: vec2<f32>) -> u32 {
    return pack2x16float(vec2(nearest_half(pair.x), nearest_half(pair.y)));
}

// Four values of the K or V that is prepared. What is stored is finite, so that a weight of 0 always adds nothing.
fn stored_quad(side: u32, i: u32) -> vec4<f32> {
    let x = vec4(prepared[i][side], prepared[i + 1u][side], prepared[i + 2u][side], prepared[i + 3u][side]);
    let is_number = (bitcast<vec4<u32>>(x) & vec4(0x7fffffffu)) <= vec4(0x7f800000u);
    return select(vec4(0.0), clamp(x, vec4(-65504.0), vec4(65504.0)), is_number);
}

fn store_prepared(row: u32, kv_head: u32, thread: u32) {
    let span = span_of(row);
    if thread < CHUNKS {
        encode_chunks(input(span.list + span.position / PAGE_TOKENS), head_start(kv_head), span.position % PAGE_TOKENS, thread);
    }
}
