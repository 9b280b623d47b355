//! Tries texts on a compiled grammar without a model, for the tests of what is translated to Lark.

use std::sync::{Arc, LazyLock};

use super::{Compiler, Constraint};
use crate::support::{Random, fixture};
use crate::{Grammar, Model, Result, Tokenizer};

pub static TOKENIZER: LazyLock<Arc<Tokenizer>> =
    LazyLock::new(|| Arc::new(Model::loader(fixture("llama")).load_tokenizer().unwrap()));
static COMPILER: LazyLock<Compiler> = LazyLock::new(|| Compiler::new(&TOKENIZER).unwrap());
/// The token for each byte that UTF-8 has.
static BYTES: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let tokens = || 0..TOKENIZER.vocab_size() as u32;
    let token = |byte| tokens().find(|&id| TOKENIZER.token_bytes(id) == [byte]).unwrap();
    (0..0xF5).map(token).collect()
});

pub struct Probe(Constraint);

impl Probe {
    pub fn new(grammar: &Grammar) -> Result<Self> {
        COMPILER.start(grammar, 0).map(Self)
    }

    /// Whether the masks allow the whole text, and then the end.
    pub fn takes(&self, text: &str) -> bool {
        self.takes_tokens(&Vec::from_iter(text.bytes().map(|byte| BYTES[usize::from(byte)])))
    }

    pub fn takes_tokens(&self, tokens: &[u32]) -> bool {
        let mut constraint = self.0.clone();
        tokens.iter().all(|&token| constraint.advance(token).is_ok())
            && allowed(&mut constraint)
                .is_ok_and(|allowed| allowed.contains(&TOKENIZER.end_tokens()[0]))
    }

    /// A random text of the grammar, unless it grows long. It favours the tokens that are made of `favoured` bytes.
    pub fn sample(&self, random: &mut Random, favoured: &[u8]) -> Result<Option<String>> {
        let (mut constraint, mut text) = (self.0.clone(), Vec::new());
        while text.len() < 3000 {
            let mut tokens = allowed(&mut constraint)?;
            let is_favoured = |&token: &u32| {
                TOKENIZER.end_tokens().contains(&token)
                    || TOKENIZER.token_bytes(token).iter().all(|byte| favoured.contains(byte))
            };
            if random.below(8) > 0 && tokens.iter().any(is_favoured) {
                tokens.retain(is_favoured);
            }
            let token = tokens[random.below(tokens.len())];
            if TOKENIZER.end_tokens().contains(&token) {
                return Ok(Some(String::from_utf8(text).unwrap()));
            }
            constraint.advance(token)?;
            text.extend(TOKENIZER.token_bytes(token));
        }
        Ok(None)
    }
}

fn allowed(constraint: &mut Constraint) -> Result<Vec<u32>> {
    let mut logits = vec![0.0; TOKENIZER.vocab_size()];
    constraint.mask(&mut logits)?;
    Ok((0..).zip(logits).filter(|&(_, logit)| logit == 0.0).map(|(token, _)| token).collect())
}
