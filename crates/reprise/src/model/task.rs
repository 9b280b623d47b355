//! What a model can be asked: to generate, to embed or to rerank.

use reprise_formats::Task;
use reprise_models::Pooler;

use crate::{Error, Model, Result};

impl Model {
    pub(crate) fn check_generates(&self) -> Result<()> {
        if self.info().generates {
            return Ok(());
        }
        Err(self.wrong_task(
            "generate text",
            "a chat model, such as HuggingFaceTB/SmolLM2-360M-Instruct",
        ))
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

    /// The longest input that its files advise, if it takes nothing but inputs to pool.
    pub(crate) fn advised_length(&self) -> Option<usize> {
        self.0.pooler.as_ref().filter(|pooler| !pooler.settings.generates)?.settings.max_tokens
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
