// Writes a row four values to a thread, and rounds it for quantised products on the way.

const THREADS = 256u;

// A row of `width` values is padded with zeros to whole runs of 32.
fn padded(width: u32) -> u32 {
    return (width + 31u) & ~31u;
}

fn load_quad(at: u32) -> vec4<f32> {
    return vec4(load(at), load(at + 1u), load(at + 2u), load(at + 3u));
}

fn within(column: u32, width: u32) -> vec4<bool> {
    return vec4(column) + vec4(0u, 1u, 2u, 3u) < vec4(width);
}

// A rounded run is eight words of codes, their scale, and the sum of each half of them.
// All of a workgroup's threads must call this.
fn save_quad(out: u32, rounded: u32, width: u32, row: u32, column: u32, thread: u32, values: vec4<f32>) {
    let quad = select(vec4(0.0), values, within(column, width));
    let is_inside = column < padded(width);
    let index = row * padded(width) + column;
    if is_inside {
        for (var i = 0u; i < 4u; i++) {
            save(out + index + i, quad[i]);
        }
    }
    if rounded == NONE {
        return;
    }
    let size = abs(quad);
    var largest = vec4(max(max(size.x, size.y), max(size.z, size.w)));
    for (var distance = 1u; distance < 8u; distance *= 2u) {
        largest = max(largest, partner(largest, thread, distance));
    }
    let codes = round(quad * select(0.0, 127.0 / largest.x, largest.x > 1e-35));
    var sum = vec4(codes.x + codes.y + codes.z + codes.w);
    for (var distance = 1u; distance < 4u; distance *= 2u) {
        sum += partner(sum, thread, distance);
    }
    if is_inside {
        let run = rounded + index / 32u * 12u;
        arena[run + thread % 8u] = pack4xI8(vec4<i32>(codes));
        if thread % 4u == 0u {
            arena[run + 9u + thread % 8u / 4u] = bitcast<u32>(i32(sum.x));
        }
        if thread % 8u == 1u {
            save(run + 8u, largest.x / 127.0);
        }
    }
}
