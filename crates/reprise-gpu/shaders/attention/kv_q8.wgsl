// A chunk of bytes is two words. After a head's chunks comes a word for each [run][position], with K's scale and V's as f16.

const RUN_CHUNKS = RUN / CHUNK;

fn scales_at(head: u32, slot: u32, chunk: u32) -> u32 {
    return head + (4u * CHUNKS + chunk / RUN_CHUNKS) * PAGE_TOKENS + slot;
}

fn decode_chunk(page: u32, head: u32, side: u32, slot: u32, chunk: u32) -> mat2x4<f32> {
    let at = head + 2u * chunk_index(side, slot, chunk);
    let scale = unpack2x16float(page_load(page, scales_at(head, slot, chunk)))[side];
    return mat2x4(vec4<f32>(unpack4xI8(page_load(page, at))) * scale, vec4<f32>(unpack4xI8(page_load(page, at + 1u))) * scale);
}

// Stores one chunk of the prepared K, and one of V.
fn encode_chunks(page: u32, head: u32, slot: u32, chunk: u32) {
    let start = chunk / RUN_CHUNKS * RUN;
    var scales = vec2(0.0);
    for (var side = 0u; side < 2u; side++) {
        var most = vec4(0.0);
        for (var i = start; i < min(start + RUN, CHUNK * CHUNKS); i += 4u) {
            most = max(most, abs(stored_quad(side, i)));
        }
        let largest = max(max(most.x, most.y), max(most.z, most.w));
        for (var i = 0u; i < 2u; i++) {
            let codes = round(stored_quad(side, CHUNK * chunk + 4u * i) * select(0.0, 127.0 / largest, largest > 1e-35));
            page_save(page, head + 2u * chunk_index(side, slot, chunk) + i, pack4xI8(vec4<i32>(codes)));
        }
        scales[side] = largest / 127.0;
    }
    if chunk % RUN_CHUNKS == 0u {
        page_save(page, scales_at(head, slot, chunk), pack_halves(scales));
    }
}
