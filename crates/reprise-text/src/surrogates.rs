//! JavaScript and Python cut strings inside surrogate pairs, and write the half as an escape in JSON.

use std::borrow::Cow;

/// The length of an escape such as `\ud83e`.
const ESCAPE_BYTES: usize = 6;

/// JSON text in which each escape of half a surrogate pair stands for U+FFFD. No offset moves.
pub fn replace_lone_surrogates(json: &[u8]) -> Cow<'_, [u8]> {
    let (mut replaced, mut at) = (Cow::Borrowed(json), 0);
    while at < json.len() {
        at += match json[at] {
            b'\\' => match (code_unit(json, at), code_unit(json, at + ESCAPE_BYTES)) {
                (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => 2 * ESCAPE_BYTES,
                (Some(0xD800..0xE000), _) => {
                    replaced.to_mut()[at..at + ESCAPE_BYTES].copy_from_slice(br"\ufffd");
                    ESCAPE_BYTES
                }
                // The escaped character may be a backslash, which begins no escape.
                _ => 2,
            },
            _ => 1,
        };
    }
    replaced
}

/// What the `\u` escape at this offset stands for, if there is one.
fn code_unit(json: &[u8], at: usize) -> Option<u16> {
    let digits = json.get(at..at + ESCAPE_BYTES)?.strip_prefix(br"\u")?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn json_decodes_as_lossy_utf16_does(picks in prop::collection::vec(0..6_usize, 0..8)) {
            let pieces: [(&str, &[u16]); 6] = [
                (r"\ud83e", &[0xD83E]),
                (r"\uDD89", &[0xDD89]),
                (r"\u00e9", &[0xE9]),
                (r"\\", &[0x5C]),
                ("ud800", &[0x75, 0x64, 0x38, 0x30, 0x30]),
                ("🦉", &[0xD83E, 0xDD89]),
            ];
            let json = format!("\"{}\"", String::from_iter(picks.iter().map(|&i| pieces[i].0)));
            let units = Vec::from_iter(picks.iter().flat_map(|&i| pieces[i].1).copied());
            let text: String = serde_json::from_slice(&replace_lone_surrogates(json.as_bytes()))?;
            prop_assert_eq!(text, String::from_utf16_lossy(&units));
        }
    }
}
