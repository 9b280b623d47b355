//! Embedding and reranking. A request's texts become tokens on the caller's thread, and the engine pools each into a
//! vector.

mod embed;
mod rerank;

use std::fmt;
use std::pin::Pin;
use std::task::{self, Poll};

use reprise_text::Input as Encoded;

pub use self::embed::{EmbedRequest, Embeddings, Input};
pub use self::rerank::{Ranked, Ranking, RerankRequest};
use crate::engine::{Pooled, Text};
use crate::{Engine, Error, Result, TextError};

/// A result that an [`Engine`] is working on. Call [`wait`](Self::wait), or `.await` it on any async runtime.
///
/// Dropping it cancels the request, and what was computed stays cached.
#[must_use = "dropping it cancels the request"]
pub struct Pending<T>(Pin<Box<dyn Future<Output = Result<T>> + Send>>);

impl<T> Pending<T> {
    pub(crate) fn new(result: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(Box::pin(result))
    }

    /// Blocks until the result is there.
    pub fn wait(self) -> Result<T> {
        pollster::block_on(self)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<T>> {
        self.0.as_mut().poll(cx)
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pending")
    }
}

/// What a request's inputs came to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct InputUsage {
    /// The tokens of all of them.
    pub tokens: usize,
    /// Those of them that did not have to be computed.
    pub cached: usize,
    /// The indices of the inputs that were cut to fit.
    pub truncated: Vec<usize>,
}

/// A request's inputs, as they are encoded one by one.
struct Inputs {
    /// The name of the request's list.
    list: &'static str,
    scope: u64,
    texts: Vec<Text>,
    usage: InputUsage,
}

impl Inputs {
    fn new(list: &'static str, count: usize, scope: u64) -> Result<Self> {
        if count == 0 {
            return Err(Error::EmptyInput { input: list.into() });
        }
        Ok(Self { list, scope, texts: Vec::with_capacity(count), usage: InputUsage::default() })
    }

    /// The error for the next input if it is empty.
    fn empty(&self) -> Error {
        Error::EmptyInput { input: format!("{}[{}]", self.list, self.texts.len()) }
    }

    /// Adds the next input. Its first `unpooled` tokens are only there to be seen by the others.
    fn push(&mut self, encoded: Result<Encoded, TextError>, unpooled: usize) -> Result<()> {
        let (list, index) = (self.list, self.texts.len());
        let Encoded { tokens, second, is_truncated } = encoded.map_err(|error| match error {
            TextError::TooManyTokens { tokens, limit } => {
                Error::InputTooLong { list, index, tokens, limit }
            }
            other => other.into(),
        })?;
        let last = tokens.len().checked_sub(1).ok_or_else(|| self.empty())?;
        self.usage.tokens += tokens.len();
        self.usage.truncated.extend(is_truncated.then_some(index));
        self.texts.push(Text {
            scope: self.scope,
            tokens,
            second,
            pooled_from: unpooled.min(last),
        });
        Ok(())
    }

    /// Queues them. `finish` gets a vector for each.
    fn submit<T>(
        self,
        engine: &Engine,
        finish: impl FnOnce(Vec<&[f32]>, InputUsage) -> T + Send + 'static,
    ) -> Result<Pending<T>> {
        let Self { list, texts, usage, .. } = self;
        let reply = engine.pool(texts)?;
        Ok(Pending::new(async move {
            let Pooled { vectors, cached } = reply.await.map_err(|_| Error::Stopped)??;
            if let Some(index) = vectors.iter().position(|it| !it.iter().all(|x| x.is_finite())) {
                let problem = format!(
                    "the model's numbers for {list}[{index}] are not finite; download or convert it again"
                );
                return Err(Error::Model(problem.into()));
            }
            Ok(finish(vectors.iter().map(|it| &it[..]).collect(), InputUsage { cached, ..usage }))
        }))
    }
}

/// A text after its prompt, in the case that the model's files ask for.
fn prepared(settings: &reprise_formats::Pooler, prompt: &str, text: &str) -> String {
    match settings.lowercases {
        true => prompt.chars().chain(text.chars()).flat_map(char::to_lowercase).collect(),
        false => [prompt, text].concat(),
    }
}
