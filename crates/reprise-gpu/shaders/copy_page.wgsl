struct Params {
    page_words: u32,
    bank_pages: u32,
    source: u32,
    copy: u32,
}
var<immediate> p: Params;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>) {
    for (var at = 4u * id.x; at < p.page_words; at += 1024u * groups.x) {
        page_save(p.copy, at, page_load(p.source, at));
    }
}
