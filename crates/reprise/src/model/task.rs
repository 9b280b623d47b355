//! What a model can be asked: to generate, to embed or to rerank.

use reprise_formats::Task;
use reprise_models::Pooler;

use crate::{Error, Model, Result};

const CHAT_MODEL: &str = "a chat model, such as HuggingFaceTB/SmolLM2-360M-Instruct";

impl Model {
    pub(crate) fn check_generates(&self) -> Result<()> {
        if self.info().generates {
            Ok(())
        } else {
            Err(self.wrong_task("generate text", CHAT_MODEL))
        }
    }

    pub(crate) fn check_chats(&self) -> Result<()> {
        self.check_generates()?;
        if self.is_for_retrieval() { Err(self.wrong_task("chat", CHAT_MODEL)) } else { Ok(()) }
    }

    /// Whether it was made only to embed or rerank. A decoder that embeds may have kept a head that generates.
    pub(crate) fn is_for_retrieval(&self) -> bool {
        !self.info().generates || self.info().embedding_size.is_some()
    }

    /// Its pooler, if that is for this `task`.
    pub(crate) fn pooler_for(&self, task: Task) -> Result<&Pooler> {
        self.0.pooler.as_ref().filter(|pooler| pooler.settings.task == task).ok_or_else(|| {
            match task {
                Task::Embed => self.wrong_task(
                    "embed",
                    "an embedder, such as sentence-transformers/all-MiniLM-L6-v2",
                ),
                Task::Rerank => self.wrong_task(
                    "rerank",
                    "a reranker, such as cross-encoder/ms-marco-MiniLM-L6-v2",
                ),
            }
        })
    }

    /// Only after [`Self::pooler_for`] has found one.
    pub(crate) fn pooler(&self) -> &Pooler {
        self.0.pooler.as_ref().expect("only a model with a pooler is given texts")
    }

    /// The longest input that its files advise, if it was made only for inputs to pool.
    pub(crate) fn advised_length(&self) -> Option<usize> {
        self.0.pooler.as_ref().filter(|_| self.is_for_retrieval())?.settings.max_tokens
    }

    fn wrong_task(&self, asked: &str, other: &str) -> Error {
        let does = match self.0.pooler.as_ref().map(|pooler| pooler.settings.task) {
            Some(Task::Embed) => "gives embeddings",
            Some(Task::Rerank) => "reranks documents",
            None => "generates text",
        };
        Error::WrongTask(match &self.0.pooler_problem {
            Some(problem) => format!("this model cannot {asked}: {problem}"),
            None => format!("this model {does}, and cannot {asked}; for that, use {other}"),
        })
    }
}
