//! A context whose every call is a task, which takes its turn and can be abandoned.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use reprise::{GenerateOptions, Message, Sampling, Speculation};
use reprise_surface::context::ContextRequest;
use serde_json::json;

use crate::error::{Result, read};
use crate::feed;
use crate::handle::{self, Handle};
use crate::model::Model;
use crate::stream::{Stream, Watch};
use crate::wait::{self, Abandoned, Task, lock};

/// So many pending tokens are computed in one go, even if the caller gives up.
const SHORT: usize = 64;

/// One sequence and its cache.
#[pyclass(frozen, module = "reprise._native")]
pub struct Context {
    handle: Handle<Mutex<reprise::Context>>,
    stream: Mutex<Watch>,
    #[pyo3(get)]
    limit: usize,
}

impl Context {
    fn holding(context: reprise::Context) -> Self {
        let (limit, stream) = (context.limit(), Mutex::default());
        Self { handle: Handle::new("context", Mutex::new(context)), stream, limit }
    }

    /// Closes its stream, which would never give the lock back.
    fn reclaim(&self) -> Result<Arc<Mutex<reprise::Context>>> {
        let context = self.handle.get()?;
        lock(&self.stream).close();
        Ok(context)
    }

    fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut reprise::Context, &Abandoned) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let context = self.reclaim()?;
        let task = Task::spawn(move |abandoned| {
            let mut context = lock(&context);
            wait::check(abandoned)?;
            work(&mut context, abandoned)
        });
        task?.join(py)
    }
}

/// Computes the bulk of a long prompt. Only a generation can be left between two steps.
fn catch_up(context: &mut reprise::Context, abandoned: &Abandoned) -> Result<()> {
    let is_long = |usage: reprise::Usage| usage.recorded - usage.processed > SHORT;
    if is_long(context.usage()) {
        let options = GenerateOptions::new(Sampling::greedy()).max_tokens(1);
        let mut generation = context.generate(&options)?;
        while is_long(generation.usage()) && !generation.advance() {
            wait::check(abandoned)?;
        }
    }
    Ok(())
}

pub fn to_bytes(values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    values.into_iter().flat_map(f32::to_ne_bytes).collect()
}

#[pymethods]
impl Context {
    #[new]
    fn new(py: Python<'_>, model: &Model, options: &str, draft: Option<&Model>) -> Result<Self> {
        let (model, mut options) = (model.get()?, read(options, |options| options.context())?);
        if let Some(draft) = draft {
            options.speculation = Speculation::Draft((*draft.get()?).clone());
        }
        Task::spawn(move |_| Ok(Self::holding(reprise::Context::new(&model, &options)?)))?.join(py)
    }

    fn fork(&self, py: Python<'_>) -> Result<Self> {
        self.run(py, |context, _| Ok(Self::holding(context.fork()?)))
    }

    #[pyo3(signature = (name))]
    fn set_adapter(&self, py: Python<'_>, name: Option<String>) -> Result<()> {
        self.run(py, move |context, _| Ok(context.set_adapter(name.as_deref())?))
    }

    /// Leaves an open stream as it is.
    fn tokens(&self, py: Python<'_>) -> Result<Vec<u32>> {
        self.check()?;
        let streamed = lock(&self.stream).tokens();
        streamed.map_or_else(|| self.run(py, |context, _| Ok(context.tokens())), Ok)
    }

    fn length(&self, py: Python<'_>) -> Result<usize> {
        Ok(self.tokens(py)?.len())
    }

    fn append(&self, py: Python<'_>, tokens: Vec<u32>) -> Result<()> {
        self.run(py, move |context, _| Ok(context.append(&tokens)?))
    }

    fn rewind(&self, py: Python<'_>, length: usize) -> Result<()> {
        self.run(py, move |context, _| Ok(context.rewind(length)?))
    }

    /// Returns how many tokens were computed.
    #[staticmethod]
    fn process(py: Python<'_>, contexts: Vec<Py<Self>>) -> Result<u64> {
        let mut contexts: Vec<_> =
            contexts.iter().map(|context| context.get().reclaim()).collect::<Result<_>>()?;
        // All callers lock in one order, and none locks twice.
        contexts.sort_by_key(Arc::as_ptr);
        contexts.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let task = Task::spawn(move |abandoned| {
            let mut guards: Vec<_> = contexts.iter().map(|context| lock(context)).collect();
            let before: u64 = guards.iter().map(|context| context.usage().computed).sum();
            guards.iter_mut().try_for_each(|context| catch_up(context, abandoned))?;
            reprise::Context::process_all(guards.iter_mut().map(|context| &mut **context))?;
            Ok(guards.iter().map(|context| context.usage().computed).sum::<u64>() - before)
        });
        task?.join(py)
    }

    fn logits<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyByteArray>> {
        let logits = self.run(py, |context, abandoned| {
            catch_up(context, abandoned)?;
            Ok(to_bytes(context.logits()?.iter().copied()))
        });
        Ok(PyByteArray::new(py, &logits?))
    }

    /// Goes a few tokens at a time, and takes all back if it is abandoned.
    fn feed<'py>(&self, py: Python<'py>, tokens: Vec<u32>) -> Result<Bound<'py, PyByteArray>> {
        let logits = self.run(py, move |context, abandoned| {
            catch_up(context, abandoned)?;
            let (start, mut rows) = (context.usage().recorded, Vec::new());
            // A trial, so that tokens that do not fit are refused before any work.
            context.fork()?.append(&tokens)?;
            let outcome = tokens.chunks(SHORT).try_for_each(|chunk| {
                rows.append(&mut to_bytes(context.feed(chunk)?.iter().copied()));
                wait::check(abandoned)
            });
            outcome.inspect_err(|_| _ = context.rewind(start)).map(|()| rows)
        });
        Ok(PyByteArray::new(py, &logits?))
    }

    fn score<'py>(&self, py: Python<'py>, tokens: Vec<u32>) -> Result<Bound<'py, PyByteArray>> {
        let scores = self.run(py, move |context, abandoned| {
            catch_up(context, abandoned)?;
            Ok(to_bytes(context.score_tokens(&tokens)?.iter().map(|score| score.logprob)))
        });
        Ok(PyByteArray::new(py, &scores?))
    }

    /// Answers a chat if the options have `messages`, and otherwise continues the tokens.
    fn generate(&self, py: Python<'_>, options: String) -> Result<Stream> {
        let context = self.reclaim()?;
        let task = Task::spawn_reporting(move |abandoned, report| {
            let mut context = lock(&context);
            let mut request = read(&options, |keys| keys.context_request(&context));
            if let Ok(ContextRequest::Chat(chat)) = &mut request {
                chat.cancel = Arc::clone(abandoned);
            }
            if let Err(error) = request.and_then(|it| feed::serve(&mut context, &it, report)) {
                let _ = report.send(Err(error));
            }
        });
        let stream = task?.join(py)?;
        *lock(&self.stream) = stream.watch();
        Ok(stream)
    }

    fn save(&self, py: Python<'_>, path: PathBuf, chat: &str) -> Result<()> {
        let messages: Vec<Message> = read(chat, |keys| keys.require("messages"))?;
        self.run(py, move |context, _| Ok(context.save_chat(path, &messages)?))
    }

    fn load(&self, py: Python<'_>, path: PathBuf) -> Result<String> {
        self.run(py, move |context, _| Ok(json!(context.load(path)?).to_string()))
    }

    /// Raises if it cannot be used.
    fn check(&self) -> Result<()> {
        self.handle.get().map(drop)
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        if !handle::is_forked() {
            lock(&self.stream).close();
        }
        self.handle.close(py)
    }
}
