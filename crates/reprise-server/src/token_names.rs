//! A distinct string for each token, from which its bytes can be read back.

use std::collections::HashSet;

use reprise::Tokenizer;

const ESCAPED: &str = "bytes:";

pub struct TokenNames {
    tokenizer: Tokenizer,
    shadowed: HashSet<u32>,
}

impl TokenNames {
    pub fn new(tokenizer: &Tokenizer) -> Self {
        let tokens = (0..tokenizer.vocab_size() as u32).map(|id| tokenizer.token_bytes(id));
        Self { tokenizer: tokenizer.within(usize::MAX), shadowed: shadowed(tokens) }
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    pub fn name(&self, id: u32) -> String {
        name(self.tokenizer().token_bytes(id), self.shadowed.contains(&id).then_some(id))
    }
}

/// The tokens whose bytes a later token has too. SentencePiece lists its byte tokens before the ordinary
/// ones, which thus keep their text.
fn shadowed<'a>(
    tokens: impl DoubleEndedIterator<Item = &'a [u8]> + ExactSizeIterator,
) -> HashSet<u32> {
    let mut seen = HashSet::with_capacity(tokens.len());
    tokens
        .enumerate()
        .rev()
        .filter(|(_, bytes)| !seen.insert(*bytes))
        .map(|(id, _)| id as u32)
        .collect()
}

fn name(bytes: &[u8], shadowed_id: Option<u32>) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if shadowed_id.is_none() && !text.starts_with(ESCAPED) => text.into(),
        _ => {
            let escapes = bytes.iter().map(|byte| format!("\\x{byte:02x}"));
            let id = shadowed_id.map(|id| format!("#{id}"));
            [ESCAPED.into()].into_iter().chain(escapes).chain(id).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_with_the_same_bytes_have_different_names() {
        let tokens: [&[u8]; 7] = [b"A", b"\xf0\x9f", b"A", b"", b"", "ğ".as_bytes(), b"bytes:"];
        let shadowed = shadowed(tokens.into_iter());
        let names = (0..).zip(tokens).map(|(id, bytes)| name(bytes, shadowed.get(&id).copied()));
        let lookalike = r"bytes:\x62\x79\x74\x65\x73\x3a";
        assert_eq!(
            names.collect::<Vec<_>>(),
            [r"bytes:\x41#0", r"bytes:\xf0\x9f", "A", "bytes:#3", "", "ğ", lookalike]
        );
    }
}
