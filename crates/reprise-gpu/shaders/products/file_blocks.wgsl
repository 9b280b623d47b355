// Types that would grow as bit planes, so their blocks lie as in the file. dtype/values.rs in reprise-formats defines them.
// A leading scale has moved to the block's end. `at` is the block's first word, and the next lies PANEL_ROWS further on.

fn block_word(at: u32, index: u32) -> u32 {
    return words[at + PANEL_ROWS * index];
}

// So many bits from bit `start` on, all within one word.
fn field(at: u32, start: u32, width: u32) -> u32 {
    return extractBits(block_word(at, start / 32u), start % 32u, width);
}

// Moves a nibble's four bits to the bottoms of four bytes.
fn spread(nibble: u32) -> u32 {
    return (nibble * 0x00204081u) & ONES;
}

// Quad `i` of a run, from an entry of the codebook that has eight values.
fn entry_quad(format: Format, index: u32, i: u32) -> u32 {
    return vector_word(format.codebook + 2u * index + i % 2u);
}

// Negates the bytes whose bits are set. None of them is 0.
fn with_signs(magnitudes: u32, signs: u32) -> u32 {
    return (magnitudes ^ (255u * spread(signs))) + spread(signs);
}

// Those of quad `i`, among eight signs of which seven are stored and an even number are negative.
fn even_signs(seven: u32, i: u32) -> u32 {
    return extractBits(seven | (countOneBits(seven) << 7u), i % 2u * 4u, 4u);
}

// The base-3 digit of each byte, which is a fraction of 256.
fn trits(bytes: u32, digit: u32) -> u32 {
    let power = select(extractBits(0x1b090301u, 8u * digit, 8u), 81u, digit == 4u);
    let rests = ((vec2(bytes, bytes >> 8u) & vec2(0x00ff00ffu)) * power) & vec2(0x00ff00ffu);
    let digits = ((rests * 3u) >> vec2(8u)) & vec2(0x00030003u);
    return digits.x | (digits.y << 8u);
}

// The codes of values `4 * i..4 * i + 4` of a run, as `signed_codes` takes them.
fn stored_codes(format: Format, at: u32, run: u32, i: u32) -> u32 {
    // Counted within the block: quads, and groups of eight values.
    let quad = RUN_QUADS * run + i;
    let group = quad / 2u;
    switch format.dtype {
        case DTYPE_IQ1S: {
            let index = field(at, 8u * group, 8u) | (field(at, 256u + 16u * run + i / 2u * 3u, 3u) << 8u);
            return entry_quad(format, index, i) + (1u - field(at, 271u + 16u * run, 1u)) * 2u * ONES;
        }
        case DTYPE_IQ1M: {
            let high = field(at, 256u + 4u * group, 4u);
            return entry_quad(format, field(at, 8u * group, 8u) | ((high & 7u) << 8u), i) + (1u - high / 8u) * 2u * ONES;
        }
        case DTYPE_IQ2XXS: {
            let signs = even_signs(field(at, 64u * run + 32u + i / 2u * 7u, 7u), i);
            return with_signs(entry_quad(format, field(at, 64u * run + i / 2u * 8u, 8u), i), signs);
        }
        case DTYPE_IQ2XS: {
            return with_signs(entry_quad(format, field(at, 16u * group, 9u), i), even_signs(field(at, 16u * group + 9u, 7u), i));
        }
        case DTYPE_IQ2S: {
            let index = field(at, 8u * group, 8u) | (field(at, 512u + 2u * group, 2u) << 8u);
            return with_signs(entry_quad(format, index, i), field(at, 256u + 4u * quad, 4u));
        }
        case DTYPE_IQ3XXS: {
            let signs = even_signs(field(at, 512u + 32u * run + i / 2u * 7u, 7u), i);
            return with_signs(entry_quad(format, field(at, 8u * quad, 8u), 0u), signs);
        }
        case DTYPE_IQ3S: {
            let index = field(at, 8u * quad, 8u) | (field(at, 512u + quad, 1u) << 8u);
            return with_signs(entry_quad(format, index, 0u), field(at, 576u + 4u * quad, 4u));
        }
        case DTYPE_TQ1_0: {
            // Stretches of eight words, four and one give their first digits, and so on.
            let place = select(select(vec2(12u, quad - 60u), vec2(8u + quad % 4u, quad / 4u - 10u), quad < 60u), vec2(i, run), quad < 40u);
            return trits(block_word(at, place.x), place.y);
        }
        case DTYPE_TQ2_0: { return (block_word(at, run / 4u * 8u + i) >> (run % 4u * 2u)) & (3u * ONES); }
        case DTYPE_Q1_0: { return 2u * spread(field(at, 4u * quad, 4u)); }
        case DTYPE_Q2_0: {
            let pairs = field(at, 8u * quad, 8u);
            return (pairs | (pairs << 6u) | (pairs << 12u) | (pairs << 18u)) & (3u * ONES);
        }
        // NVFP4.
        default: { return (block_word(at, 1u + quad / 4u * 2u + i % 2u) >> (i / 2u % 2u * 4u)) & (15u * ONES); }
    }
}

fn odd(scale: u32) -> f32 {
    return f32(2u * scale + 1u);
}

// That of one half of a run.
fn stored_scale(format: Format, at: u32, run: u32, half: u32) -> f32 {
    let d = unpack2x16float(block_word(at, format.block_words / PANEL_ROWS - 1u)).x;
    let sixteenth = 2u * run + half;
    switch format.dtype {
        case DTYPE_IQ1S: { return d * odd(field(at, 268u + 16u * run, 3u)) / 8.0; }
        case DTYPE_IQ1M: {
            let bits = field(at, 396u, 4u) | (field(at, 412u, 4u) << 4u) | (field(at, 428u, 4u) << 8u) | (field(at, 444u, 4u) << 12u);
            return unpack2x16float(bits).x * odd(field(at, 384u + sixteenth / 4u * 16u + sixteenth % 4u * 3u, 3u)) / 8.0;
        }
        case DTYPE_IQ2XXS: { return d * odd(field(at, 64u * run + 60u, 4u)) / 8.0; }
        case DTYPE_IQ2XS: { return d * odd(field(at, 512u + 4u * sixteenth, 4u)) / 8.0; }
        case DTYPE_IQ2S: { return d * odd(field(at, 576u + 4u * sixteenth, 4u)) / 8.0; }
        case DTYPE_IQ3XXS: { return d * odd(field(at, 540u + 32u * run, 4u)) / 4.0; }
        case DTYPE_IQ3S: { return d * odd(field(at, 832u + 4u * run, 4u)); }
        case DTYPE_NVFP4: {
            let byte = field(at, 8u * sixteenth, 8u);
            return select(0.5 * widen_fp8(vec4(byte & 0x7fu)).x, 0.0, byte == 0x7fu);
        }
        default: { return d; }
    }
}

fn decode_file_blocks(format: Format, block: u32, run: u32, lane: u32) -> Weights {
    var codes: array<vec4<u32>, 2>;
    var scales: vec2<f32>;
    for (var half = 0u; half < 2u; half++) {
        for (var i = 0u; i < 4u; i++) {
            codes[half][i] = stored_codes(format, block + lane, run, 4u * half + i);
        }
        scales[half] = stored_scale(format, block + lane, run, half);
    }
    return array(WeightStep(signed_codes(format, codes[0]), signed_codes(format, codes[1]), scales, vec2(0.0)));
}
