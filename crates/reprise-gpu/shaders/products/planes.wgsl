// Types whose codes lie as bit planes. weights/planes.rs writes them.

fn decode_planes(format: Format, block: u32, run: u32, lane: u32) -> Weights {
    var at = block + format.wide_words + run * format.run_words;
    var w: WeightStep;
    if format.bits == 8u {
        w.low = cells[at / 4u + lane];
        w.high = cells[at / 4u + PANEL_ROWS + lane];
        at += 8u * PANEL_ROWS;
    }
    if (format.bits & 4u) != 0u {
        let nibbles = cells[at / 4u + lane];
        w.low = nibbles & vec4(15u * ONES);
        w.high = (nibbles >> vec4(4u)) & vec4(15u * ONES);
        at += 4u * PANEL_ROWS;
    }
    if (format.bits & 2u) != 0u {
        let shifts = vec4(0u, 2u, 4u, 6u);
        w.low |= ((vec4(words[at + 2u * lane]) >> shifts) & vec4(3u * ONES)) << vec4(format.bits & 4u);
        w.high |= ((vec4(words[at + 2u * lane + 1u]) >> shifts) & vec4(3u * ONES)) << vec4(format.bits & 4u);
        at += 2u * PANEL_ROWS;
    }
    if (format.bits & 1u) != 0u {
        let singles = vec4(words[at + lane]);
        w.low |= ((singles >> vec4(0u, 1u, 2u, 3u)) & vec4(ONES)) << vec4(format.bits & 6u);
        w.high |= ((singles >> vec4(4u, 5u, 6u, 7u)) & vec4(ONES)) << vec4(format.bits & 6u);
        at += PANEL_ROWS;
    }
    w.low = signed_codes(format, w.low);
    w.high = signed_codes(format, w.high);

    var wide = vec2(0.0);
    if format.wide_words > 0u {
        wide = unpack2x16float(words[block + lane]);
    }
    if format.scaling == SCALING_WIDE {
        w.scales = wide.xx;
        w.mins = wide.yy;
        return array(w);
    }
    let narrow = words[at + lane / 2u] >> (lane % 2u * 16u);
    let bytes = vec2(narrow, narrow >> 8u) & vec2(255u);
    switch format.scaling {
        case SCALING_HALF: { w.scales = unpack2x16float(narrow).xx; }
        case SCALING_EXPONENT: { w.scales = vec2(0.5 * bitcast<f32>(bytes.x << 23u)); }
        case SCALING_MULTIPLES: {
            w.scales = vec2(wide.x * f32(bytes.x));
            w.mins = vec2(-wide.y * f32(bytes.y));
        }
        case SCALING_HALVES: { w.scales = wide.x * vec2<f32>(unpack4xI8(narrow).xy); }
        default: {
            w.scales = wide.x * vec2<f32>(bytes & vec2(15u));
            w.mins = -wide.y * vec2<f32>(bytes >> vec2(4u));
        }
    }
    return array(w);
}
