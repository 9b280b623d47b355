//! Loading a model, and its tokenizer.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use reprise::Progress;

use crate::error::{Result, read};
use crate::handle::{self, Handle};
use crate::wait::{Task, lock};

/// Weights and a tokenizer.
#[pyclass(frozen, module = "reprise._native")]
pub struct Model(Handle<reprise::Model>);

impl Model {
    pub fn get(&self) -> Result<Arc<reprise::Model>> {
        self.0.get()
    }

    fn detached<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&reprise::Model) -> Result<T> + Send,
    ) -> Result<T> {
        let model = self.get()?;
        py.detach(move || work(&model))
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, name: PathBuf, options: String, progress: Py<PyAny>) -> Result<Self> {
        handle::claim_process()?;
        crate::log::collect();
        // Only each file's latest figures wait for the calling thread.
        let news = Arc::new(Mutex::new(Vec::<(String, String, u64, u64)>::new()));
        let outbox = Arc::clone(&news);
        let task = Task::spawn(move |abandoned| {
            let loader = read(&options, |options| options.loader(name))?;
            let post = |Progress { activity, file, done, total, .. }: Progress<'_>| {
                let activity = format!("{activity:?}").to_lowercase();
                let mut outbox = lock(&outbox);
                outbox.pop_if(|latest| latest.0 == activity && latest.1 == file);
                outbox.push((activity, file.into(), done, total));
            };
            let model = loader.on_progress(post).cancel_on(Arc::clone(abandoned)).load()?;
            Ok(Self(Handle::new("model", model)))
        })?;
        task.join_with(py, || {
            let news = std::mem::take(&mut *lock(&news));
            news.into_iter().try_for_each(|figures| progress.call1(py, figures).map(drop))
        })
    }

    /// A second handle, which is closed on its own.
    fn share(&self) -> Result<Self> {
        Ok(Self(Handle::new("model", (*self.get()?).clone())))
    }

    fn info(&self) -> Result<String> {
        Ok(reprise_surface::bindings::info(&*self.get()?).to_string())
    }

    fn encode(&self, py: Python<'_>, text: &str) -> Result<Vec<u32>> {
        self.detached(py, |model| Ok(model.tokenizer().encode(text)?))
    }

    fn encode_fragment(&self, py: Python<'_>, text: &str) -> Result<Vec<u32>> {
        self.detached(py, |model| Ok(model.tokenizer().encode_fragment(text)?))
    }

    fn encode_prompt(
        &self,
        py: Python<'_>,
        text: &str,
        recorded: usize,
        limit: usize,
    ) -> Result<Vec<u32>> {
        self.detached(py, |model| {
            Ok(reprise_surface::prompt::encode(model, text, recorded, limit)?)
        })
    }

    fn encode_plain(&self, py: Python<'_>, text: &str) -> Result<Vec<u32>> {
        self.detached(py, |model| Ok(model.tokenizer().encode_plain(text)?))
    }

    fn encode_chat(&self, py: Python<'_>, request: &str) -> Result<Vec<u32>> {
        self.detached(py, |model| {
            Ok(model.encode_chat(&read(request, |keys| keys.chat(model, usize::MAX))?)?)
        })
    }

    fn render_chat(&self, py: Python<'_>, request: &str) -> Result<String> {
        self.detached(py, |model| {
            Ok(model.render_chat(&read(request, |keys| keys.chat(model, usize::MAX))?)?)
        })
    }

    fn decode(&self, py: Python<'_>, tokens: Vec<u32>) -> Result<String> {
        self.detached(py, |model| Ok(model.tokenizer().decode(&tokens)))
    }

    fn token_bytes(&self, token: u32) -> Result<Vec<u8>> {
        Ok(self.get()?.tokenizer().token_bytes(token).to_vec())
    }

    /// Raises if it cannot be used.
    fn check(&self) -> Result<()> {
        self.get().map(drop)
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        self.0.close(py)
    }
}
