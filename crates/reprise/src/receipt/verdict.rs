//! What a check of a receipt finds.

use std::fmt;

/// What [`Engine::verify`](crate::Engine::verify) found. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The model chooses each of the receipt's tokens.
    #[non_exhaustive]
    Verified {
        /// How many they are.
        tokens: usize,
        /// Their text, with any reasoning and calls as the model wrote them.
        text: String,
        /// False if the receipt says that its reader ended the answer, and the model would have gone on.
        is_complete: bool,
    },
    /// The first place in which the model does something else.
    #[non_exhaustive]
    OtherToken {
        /// Among the answer's tokens, counted from 0.
        index: usize,
        /// The receipt's token, or `None` if it claims that the answer ends here.
        found: Option<u32>,
        /// The model's, or `None` if it ends the answer here, or goes on where the receipt does not.
        expected: Option<u32>,
    },
    /// The receipt was made with another model, or one that is set up in another way. Nothing was computed.
    #[non_exhaustive]
    OtherFingerprint {
        /// The first part that differs: `arithmetic`, `architecture`, `weights`, `vocabulary`, `kv`, `rope`, `adapter` or `vision`.
        part: &'static str,
        /// The receipt's value of it.
        found: String,
        /// The model's.
        expected: String,
    },
}

impl Verdict {
    /// Whether it is [`Verified`](Self::Verified).
    pub fn is_verified(&self) -> bool {
        matches!(self, Self::Verified { .. })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Verified { tokens, is_complete, .. } => {
                let rest = if *is_complete { "" } else { ", and would have gone on" };
                write!(f, "this model chooses all {tokens} tokens of the answer{rest}")
            }
            Self::OtherToken { index, found: Some(found), expected: Some(expected) } => {
                write!(
                    f,
                    "token {index} of the answer is {found}, but this model chooses {expected}"
                )
            }
            Self::OtherToken { index, found: Some(found), .. } => {
                write!(
                    f,
                    "token {index} of the answer is {found}, but this model ends the answer before it"
                )
            }
            Self::OtherToken { index, .. } => {
                write!(
                    f,
                    "the answer ends after {index} tokens, but this model does not end it there in that way"
                )
            }
            Self::OtherFingerprint { part, found, expected } => {
                let remedy = match *part {
                    "arithmetic" => {
                        "use the same kind of device, and a release with the same arithmetic"
                    }
                    "kv" => "load the model with the receipt's type of K and V (--kv)",
                    "rope" => {
                        "this model has other RoPE factors for long contexts, so use the same context limit (--context)"
                    }
                    "adapter" => "load the adapter that made it (--lora)",
                    "vision" => "load the vision encoder that made it (--mmproj)",
                    _ => "use the model file that made it",
                };
                write!(
                    f,
                    "the fingerprint differs in `{part}`: the receipt has {found:?}, and this model {expected:?}; {remedy}"
                )
            }
        }
    }
}
