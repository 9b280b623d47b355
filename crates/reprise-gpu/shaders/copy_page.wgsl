@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>) {
    for (var at = 4u * id.x; at < p.page_words; at += 4u * THREADS * groups.x) {
        page_save(p.copy, at, page_load(p.source, at));
    }
}
