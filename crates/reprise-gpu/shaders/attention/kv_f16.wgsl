// A chunk of halves is one cell of four words.

fn decode_chunk(page: u32, head: u32, side: u32, slot: u32, chunk: u32) -> mat2x4<f32> {
    let cell = page_load(page, head + 4u * chunk_index(side, slot, chunk));
    return mat2x4(
        vec4(unpack2x16float(cell.x), unpack2x16float(cell.y)),
        vec4(unpack2x16float(cell.z), unpack2x16float(cell.w)),
    );
}

// Stores one chunk of the prepared K, and one of V.
fn encode_chunks(page: u32, head: u32, slot: u32, chunk: u32) {
    for (var side = 0u; side < 2u; side++) {
        let low = stored_quad(side, CHUNK * chunk);
        let high = stored_quad(side, CHUNK * chunk + 4u);
        let cell = vec4(pack_halves(low.xy), pack_halves(low.zw), pack_halves(high.xy), pack_halves(high.zw));
        page_save(page, head + 4u * chunk_index(side, slot, chunk), cell);
    }
}
