use reprise_formats::decode_text;

use crate::support::{Folder, open};

fn encodings(text: &str) -> Vec<Vec<u8>> {
    let forms = |text: &str| {
        let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
        [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
    };
    [forms(text), forms(&format!("\u{feff}{text}"))].concat()
}

#[test]
fn text_is_read_as_its_author_meant_and_keeps_crlf() {
    for text in ["", "a", "one\r\ntwo 🦉 鱻 ğ\r\n"] {
        for bytes in encodings(text) {
            assert_eq!(decode_text(&bytes).unwrap(), text, "{bytes:?}");
        }
    }
}

#[test]
fn other_bytes_are_refused_with_their_place() {
    let cases: [(&[u8], usize); 5] = [
        (b"caf\xe9", 3),
        (b"\xef\xbb\xbfa\xff", 4),
        (b"\xff\xfea\0b", 4),
        (b"\xff\xfea\0\0\xd8b\0", 4),
        (b"\xff\xfe\0\0a\0\0\0", 0),
    ];
    for (bytes, offset) in cases {
        assert_eq!(decode_text(bytes).unwrap_err().offset, offset, "{bytes:?}");
    }
}

#[test]
fn model_files_saved_on_windows_give_the_same_model() {
    let (plain, folder) = (open("llama"), Folder::copy_of("llama"));
    for name in
        ["config.json", "generation_config.json", "tokenizer_config.json", "chat_template.jinja"]
    {
        let text = String::from_utf8(folder.read(name)).unwrap().replace('\n', "\r\n");
        for bytes in encodings(&text) {
            let model = folder.write(name, bytes).open().unwrap();
            assert_eq!((&model.config, &model.text), (&plain.config, &plain.text), "{name}");
        }
    }
}
