//! Receipts: all that decides an answer, so that anyone with the model can check it. docs/receipts.md has the format.

mod pictures;
mod settings;
mod verdict;
mod verify;

use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

pub(crate) use self::pictures::Picture;
pub use self::settings::BuiltInStage;
use self::settings::{GrammarText, Settings};
pub use self::verdict::Verdict;
use crate::cache::Input;
use crate::generation::Stream;
use crate::model::FingerprintParts;
use crate::{Error, Finish, GenerateOptions, Result};

const VERSION: u32 = 1;

/// All that decided one answer: the model's fingerprint, the prompt, the settings in effect, the grammar and the seed,
/// with the answer's tokens. [`GenerateOptions::return_receipt`] asks for it, and [`Engine::verify`](crate::Engine::verify)
/// checks it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Receipt(Box<Contents>);

/// The choices of a request share all but their numbers, their tokens and their ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    reprise_receipt: u32,
    fingerprint: Arc<FingerprintParts>,
    prompt: Arc<[u32]>,
    pictures: Arc<[Picture]>,
    settings: Arc<Settings>,
    grammar: Option<Arc<GrammarText>>,
    /// Signed, as in the server's replies.
    seed: i64,
    choice: u32,
    tokens: Vec<u32>,
    /// `None` if the reader ended the answer before the model did.
    finish: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ending {
    EndToken,
    StopString,
    Length,
}

impl From<Finish> for Ending {
    fn from(finish: Finish) -> Self {
        match finish {
            Finish::EndToken => Self::EndToken,
            Finish::StopString => Self::StopString,
            Finish::Length => Self::Length,
        }
    }
}

impl Receipt {
    /// Reads a receipt of this release or an earlier one. Nothing in it is trusted.
    pub fn from_json(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            reprise_receipt: Option<u64>,
        }
        serde_json::from_str::<IgnoredAny>(json)
            .map_err(|cause| unusable(format!("is not JSON ({cause})")))?;
        let version = serde_json::from_str(json).ok().and_then(|it: Versioned| it.reprise_receipt);
        match version.filter(|_| json.trim_start().starts_with('{')) {
            None => Err(unusable("has no version in `reprise_receipt`")),
            Some(version) if version != u64::from(VERSION) => Err(Error::Receipt(format!(
                "the receipt has version {version}, and this reprise reads version {VERSION}; upgrade reprise"
            ))),
            Some(_) => serde_json::from_str(json)
                .map(Self)
                .map_err(|cause| unusable(format!("cannot be read ({:.200})", cause.to_string()))),
        }
    }

    /// One JSON object, on one line.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("its keys are strings")
    }

    /// The tokens that the answer continues.
    pub fn prompt(&self) -> &[u32] {
        &self.0.prompt
    }

    /// The answer's tokens.
    pub fn tokens(&self) -> &[u32] {
        &self.0.tokens
    }

    /// The pictures in its prompt.
    #[doc(hidden)]
    pub fn picture_count(&self) -> usize {
        self.0.pictures.len()
    }

    /// That of a `stream` that has not begun. The `pictures` are those of the prompt.
    pub(crate) fn begin(
        stream: &Stream,
        options: &GenerateOptions,
        (prompt, pictures): (&Input, Vec<Picture>),
        fingerprint: FingerprintParts,
    ) -> Result<Self> {
        let has_files = prompt.spans.is_empty() || !pictures.is_empty();
        let remedy = "left out, or given to a chat, since only that has the files of its pictures";
        Error::check("return_receipt", true, has_files, remedy)?;
        Ok(Self(Box::new(Contents {
            reprise_receipt: VERSION,
            fingerprint: fingerprint.into(),
            prompt: prompt.tokens[..].into(),
            pictures: pictures.into(),
            settings: Settings::of(options, stream)?.into(),
            grammar: options.grammar.as_ref().map(|grammar| GrammarText::of(grammar).into()),
            seed: stream.sampler.seed().cast_signed(),
            choice: 0,
            tokens: Vec::new(),
            finish: None,
        })))
    }
}

fn unusable(problem: impl std::fmt::Display) -> Error {
    Error::Receipt(format!("the receipt {problem}; give it whole, as reprise wrote it"))
}

/// The receipts of a request's choices, while their tokens come. It does nothing unless they were asked for.
#[derive(Default)]
pub(crate) struct Recorder(Vec<Receipt>);

impl Recorder {
    pub fn new(begun: Option<Receipt>, choices: usize) -> Self {
        let of_choice = |choice| {
            let Receipt(contents) = begun.clone()?;
            Some(Receipt(Box::new(Contents { choice: choice as u32, ..*contents })))
        };
        Self((0..choices).map_while(of_choice).collect())
    }

    pub fn push(&mut self, choice: usize, token: u32) {
        if let Some(receipt) = self.0.get_mut(choice) {
            receipt.0.tokens.push(token);
        }
    }

    /// A choice's receipt as it stands.
    pub fn receipt(&self, choice: usize, finish: Option<Finish>) -> Option<Receipt> {
        let mut receipt = self.0.get(choice)?.clone();
        receipt.0.finish = finish.map(Ending::from);
        Some(receipt)
    }
}
