//! What Ollama keeps beside a model's weights.

use std::path::PathBuf;

use reprise_formats::TextAssets;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::load::Loaded;
use crate::{Error, Message};

/// The Modelfile of a model in Ollama's store. Its sampling parameters are among the model's defaults.
#[doc(hidden)]
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Modelfile {
    /// The GGUF file.
    pub weights: PathBuf,
    /// For a chat that does not begin with instructions of its own.
    pub system: Option<String>,
    /// They come before every chat.
    pub messages: Vec<Message>,
    /// The stop strings, less those that spell a special token. These have become end tokens.
    pub stop: Vec<String>,
    /// `num_predict`, if it is a limit.
    pub max_tokens: Option<usize>,
    /// `num_ctx`.
    pub context: Option<usize>,
    /// All parameters, as Ollama stores them.
    pub parameters: Map<String, Value>,
    /// In Go's template language. It is never run.
    pub template: Option<String>,
    /// The texts of its licences.
    pub licenses: Vec<String>,
    /// The parameters and layers that have no effect, each as a phrase.
    pub unused: Vec<String>,
}

impl Modelfile {
    pub(crate) fn take(assets: &mut TextAssets) -> Result<Option<Self>, Error> {
        let Some(json) = assets.modelfile.take() else { return Ok(None) };
        let modelfile: Self = serde_json::from_value(json).map_err(Error::invalid)?;
        if !modelfile.unused.is_empty() {
            let unused = modelfile.unused.join(", ");
            tracing::warn!("these parts of Ollama's model have no effect in reprise: {unused}");
        }
        Ok(Some(modelfile))
    }

    /// A special token is never part of an answer's text, where a stop string would be looked for.
    pub(crate) fn take_stop_tokens(&mut self, vocabulary: &Loaded) -> Vec<u32> {
        let mut tokens = Vec::new();
        self.stop.retain(|stop| {
            let mut special = vocabulary.special.iter().copied();
            let token = special.find(|&id| vocabulary.bytes.get(id) == stop.as_bytes());
            tokens.extend(token);
            token.is_none() && !stop.is_empty()
        });
        tokens
    }

    /// The messages that go before `chat`.
    pub fn opening(&self, chat: &[Message]) -> Vec<Message> {
        let has_own = chat.first().is_some_and(|it| matches!(it.role(), "system" | "developer"));
        let system = self.system.as_ref().filter(|_| !has_own).map(Message::system);
        system.into_iter().chain(self.messages.iter().cloned()).collect()
    }
}
