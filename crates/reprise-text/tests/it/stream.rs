//! Streamed text and stop strings.

use proptest::prelude::*;
use reprise_text::TextStream;

use super::*;

#[test]
fn a_stop_string_across_tokens_is_never_shown() {
    let stops = ["een ap".to_owned()];
    let mut stream = TextStream::new(&stops);
    let shown = ["gr", "een", " app", "le"].map(|text| stream.push(text.as_bytes()).to_owned());
    assert_eq!(shown, ["gr", "", "", ""]);
    assert!(stream.stopped());
    assert_eq!(stream.finish(), "");

    let mut stream = TextStream::new(&stops);
    assert_eq!(stream.push(b"gr"), "gr");
    assert_eq!(stream.push(b"een"), "");
    assert_eq!(stream.finish(), "een");
    assert!(!stream.stopped());
}

#[test]
fn characters_cut_at_any_byte_come_out_whole() {
    let text = "🦉 鱻 ğ";
    for cut in 0..=text.len() {
        let (head, tail) = text.as_bytes().split_at(cut);
        let whole = text.floor_char_boundary(cut);
        let mut stream = TextStream::new(&[]);
        assert_eq!(stream.push(head), &text[..whole]);
        assert_eq!(stream.push(tail), &text[whole..]);
    }
}

#[test]
fn tokens_carry_parts_of_characters() {
    for name in ["digits", "llama", "bpe.gguf", "spm.gguf"] {
        let tokenizer = tokenizer(name);
        let ids = tokenizer.encode_plain("🦆").unwrap();
        let mut stream = TextStream::new(&[]);
        let shown = ids.iter().map(|&id| stream.push(tokenizer.token_bytes(id)).to_owned());
        let shown: Vec<_> = shown.collect();
        assert!(shown.len() > 1 && shown.concat() == "🦆", "{name}: {shown:?}");
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn pieces_join_to_the_whole_text_cut_at_its_first_stop(
        pieces in prop::collection::vec(
            prop::collection::vec(prop::sample::select(&b"aaab\xC4\x9F\xF0\xA6\xFF"[..]), 0..4),
            0..12,
        ),
        stops in prop::collection::vec("[aabğ\u{FFFD}]{0,5}", 0..3),
    ) {
        let whole = String::from_utf8_lossy(&pieces.concat()).into_owned();
        let stops_found = stops.iter().filter(|stop| !stop.is_empty());
        let first = stops_found.filter_map(|s| whole.find(s).map(|at| (at + s.len(), at))).min();

        let mut stream = TextStream::new(&stops);
        let mut shown: String = pieces.iter().map(|piece| stream.push(piece).to_owned()).collect();
        shown += stream.finish();
        prop_assert_eq!(shown, &whole[..first.map_or(whole.len(), |(_, start)| start)]);
        prop_assert_eq!(stream.stopped(), first.is_some());
    }
}
