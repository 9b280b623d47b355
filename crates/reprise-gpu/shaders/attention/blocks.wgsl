// An indexer's choice of blocks of positions. Its layer has one head of K and V.

// A thread takes a chunk of one row's mean.
@compute @workgroup_size(THREADS)
fn block_means(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) chunk: u32) {
    let row = p.first + group.y;
    let span = span_of(row);
    let start = span.position / p.block_len * p.block_len;
    var sums = mat2x4<f32>();
    for (var position = start; position <= span.position && chunk < CHUNKS; position++) {
        sums += load_chunk(span.list, 0u, 1u, position, chunk);
    }
    for (var i = CHUNK * chunk; i < min(CHUNK * (chunk + 1u), p.dim); i++) {
        save(p.out + row * p.out_stride + i, sums[i / 4u % 2u][i % 4u] / f32(span.position + 1u - start));
    }
}

fn whole_blocks(row: u32) -> u32 {
    return (span_of(row).position + 1u) / p.block_len;
}

fn scores_of(row: u32) -> u32 {
    return p.scratch + row * p.scores_stride;
}

// A thread takes one block for one row.
@compute @workgroup_size(THREADS)
fn score_blocks(@builtin(global_invocation_id) id: vec3<u32>) {
    let row = p.first + id.y;
    if id.x >= whole_blocks(row) {
        return;
    }
    let q = read_heads(p.q);
    var score = 0.0;
    for (var head = 0u; head < p.sharing; head++) {
        var product = 0.0;
        for (var chunk = 0u; chunk < CHUNKS; chunk++) {
            let keys = load_chunk(span_of(row).list, 0u, 0u, (id.x + 1u) * p.block_len - 1u, chunk);
            // Keys end in zeros, where the queries repeat their last value.
            let columns = CHUNK * chunk + vec4(0u, 1u, 2u, 3u);
            let at = q.at + row * q.stride + head * p.dim;
            let last = vec4(p.dim - 1u);
            product += dot(keys[0], gather(at + min(columns, last))) + dot(keys[1], gather(at + min(columns + 4u, last)));
        }
        score += max(product, 0.0);
    }
    save(scores_of(row) + id.x, score);
}

const BIN_BITS = countTrailingZeros(THREADS);

var<workgroup> bins: array<atomic<u32>, THREADS>;
var<workgroup> narrowed: vec2<u32>;
var<workgroup> tallies: array<vec2<u32>, THREADS>;

// The bits of the lowest score that is chosen, and how many of the blocks with just that score are. No score is negative,
// so their bits order as they do, and each round finds some more of them.
fn find_cut(scores: u32, blocks: u32, thread: u32) -> vec2<u32> {
    var cut = vec2(0u, min(blocks, p.block_count));
    for (var turn = 31u / BIN_BITS + 1u; turn > 0u; turn--) {
        let shift = (turn - 1u) * BIN_BITS;
        atomicStore(&bins[thread], 0u);
        workgroupBarrier();
        for (var block = thread; block < blocks; block += THREADS) {
            let rest = (arena[scores + block] ^ cut.x) >> shift;
            if rest < THREADS {
                atomicAdd(&bins[rest], 1u);
            }
        }
        workgroupBarrier();
        var above = 0u;
        for (var bin = thread + 1u; bin < THREADS; bin++) {
            above += atomicLoad(&bins[bin]);
        }
        if above < cut.y && cut.y <= above + atomicLoad(&bins[thread]) {
            narrowed = vec2(cut.x | (thread << shift), cut.y - above);
        }
        cut = workgroupUniformLoad(&narrowed);
    }
    return cut;
}

// A workgroup lists one row's best blocks, in order.
@compute @workgroup_size(THREADS)
fn choose_blocks(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = p.first + group.y;
    let blocks = whole_blocks(row);
    if blocks == 0u {
        return;
    }
    let scores = scores_of(row);
    let cut = find_cut(scores, blocks, thread);

    // Each thread takes a stretch of the blocks, and counts those above the cut and those on it.
    let each = (blocks + THREADS - 1u) / THREADS;
    let end = min((thread + 1u) * each, blocks);
    var tally = vec2(0u);
    for (var block = thread * each; block < end; block++) {
        tally += vec2(u32(arena[scores + block] > cut.x), u32(arena[scores + block] == cut.x));
    }
    tallies[thread] = tally;
    workgroupBarrier();
    var before = vec2(0u);
    for (var other = 0u; other < thread; other++) {
        before += tallies[other];
    }
    for (var block = thread * each; block < end; block++) {
        let score = arena[scores + block];
        if score > cut.x || (score == cut.x && before.y < cut.y) {
            arena[p.chosen + row * p.chosen_stride + before.x + min(before.y, cut.y)] = block;
        }
        before += vec2(u32(score > cut.x), u32(score == cut.x));
    }
}
