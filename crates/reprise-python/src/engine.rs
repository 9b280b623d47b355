//! Submitting requests to an engine.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use reprise::{Receipt, Speculation};
use reprise_surface::answer::Answer;
use reprise_surface::bindings::{Keys, ranking_json, usage_json};
use reprise_surface::receipt::verdict_json;
use serde_json::json;

use crate::context::to_bytes;
use crate::error::{Result, read};
use crate::handle::Handle;
use crate::model::Model;
use crate::stream::{Source, Stream};
use crate::wait::{self, Task};

/// Many requests on one cache.
#[pyclass(frozen, module = "reprise._native")]
pub struct Engine(Handle<reprise::Engine>);

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python<'_>, model: &Model, options: &str, draft: Option<&Model>) -> Result<Self> {
        let (model, mut options) = (model.get()?, read(options, |options| options.engine())?);
        if let Some(draft) = draft {
            options.context.speculation = Speculation::Draft((*draft.get()?).clone());
        }
        let engine = Task::spawn(move |_| Ok(reprise::Engine::new(&model, &options)?))?.join(py)?;
        Ok(Self(Handle::new("engine", engine)))
    }

    /// A task, since a grammar may take a while to compile, and pictures to decode.
    fn chat(&self, py: Python<'_>, request: String) -> Result<Stream> {
        let engine = self.0.get()?;
        let task = Task::spawn(move |abandoned| {
            let mut request = read(&request, |keys| keys.chat(engine.model(), engine.limit()))?;
            request.cancel = Arc::clone(abandoned);
            let reply = engine.chat(&request)?;
            let answer = Answer::new(reply.prompt().len(), request.choices, reply.seed());
            Ok(Stream::new(Source::Chat(reply), answer))
        });
        task?.join(py)
    }

    fn generate(&self, py: Python<'_>, prompt: Vec<u32>, options: String) -> Result<Stream> {
        let engine = self.0.get()?;
        let task = Task::spawn(move |_| {
            let request =
                read(&options, |keys| keys.continuation(engine.model(), prompt, engine.limit()))?;
            let (prompt_tokens, choices) = (request.prompt.len(), request.choices);
            let reply = engine.submit(request)?;
            let answer = Answer::new(prompt_tokens, choices, reply.seed());
            Ok(Stream::new(Source::Prompt(reply), answer))
        });
        task?.join(py)
    }

    /// The vectors as f32, end to end, and the usage.
    fn embed<'py>(
        &self,
        py: Python<'py>,
        request: String,
    ) -> Result<(Bound<'py, PyByteArray>, String)> {
        let engine = self.0.get()?;
        let task = Task::spawn(move |_| Ok(engine.embed(&read(&request, Keys::embedding)?)?));
        let embeddings = wait::result(py, task?.join(py)?)?;
        let values = to_bytes(embeddings.vectors.into_iter().flatten());
        Ok((PyByteArray::new(py, &values), usage_json(&embeddings.usage).to_string()))
    }

    fn rerank(&self, py: Python<'_>, request: String) -> Result<String> {
        let engine = self.0.get()?;
        let task = Task::spawn(move |_| Ok(engine.rerank(&read(&request, Keys::reranking)?)?));
        Ok(ranking_json(&wait::result(py, task?.join(py)?)?).to_string())
    }

    fn verify(&self, py: Python<'_>, receipt: String) -> Result<String> {
        let engine = self.0.get()?;
        let task = Task::spawn(move |_| Ok(engine.verify(&Receipt::from_json(&receipt)?)?));
        Ok(verdict_json(&wait::result(py, task?.join(py)?)?).to_string())
    }

    fn limit(&self) -> Result<usize> {
        Ok(self.0.get()?.limit())
    }

    fn stats(&self) -> Result<String> {
        let stats = self.0.get()?.stats();
        let fields = json!({
            "waiting": stats.waiting,
            "running": stats.running,
            "cache_bytes": stats.cache_bytes,
            "cache_size": stats.cache_size,
            "prompt_tokens": stats.prompt_tokens,
            "cached_tokens": stats.cached_tokens,
            "generated_tokens": stats.generated_tokens,
            "computed_tokens": stats.computed_tokens,
            "encoded_tokens": stats.encoded_tokens,
            "expert_hits": stats.expert_hits,
            "expert_misses": stats.expert_misses,
        });
        Ok(fields.to_string())
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        self.0.close(py)
    }
}
