//! `/api/pull` and `/api/delete`, which change what is on the server's disk.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::response::Response;
use reprise::{Activity, Progress};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};

use super::{Failure, whole};
use crate::Options;
use crate::error::{Error, Result};
use crate::incoming::{Incoming, SetOnDrop};
use crate::models::{Library, Models};
use crate::stream::{self, Line, Source};

const MAX_PULLS: usize = 4;
/// The least time between two lines of progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub struct Management {
    is_allowed: bool,
    pulls: Arc<Semaphore>,
}

impl Management {
    pub fn new(options: &Options) -> Self {
        Self { is_allowed: options.allows_management, pulls: Arc::new(Semaphore::new(MAX_PULLS)) }
    }

    /// The model that a request may pull or delete.
    async fn subject(&self, request: &Incoming) -> Result<String> {
        if !self.is_allowed {
            return Err(Error::ManagementForbidden);
        }
        super::name(request).await?.ok_or_else(|| Error::invalid("model", "is required"))
    }
}

fn library(models: &Models) -> Result<Arc<dyn Library>> {
    let problem = "this server offers only the models that it was started with; start it with no MODEL and no --config";
    models.library.clone().ok_or_else(|| Error::Unmanaged(problem.into()))
}

#[derive(Clone)]
enum Status {
    Working(Value),
    Ended(Result<(), String>),
}

/// A download on a thread of its own. Dropping this stops it.
struct Pull {
    status: watch::Receiver<Status>,
    is_over: bool,
    _cancel: SetOnDrop,
}

pub async fn pull(
    Extension(management): Extension<Arc<Management>>,
    request: Incoming,
) -> Result<Response, Failure> {
    let name = management.subject(&request).await?;
    let is_streamed = request.peek(|fields| fields.take("stream")).await?.unwrap_or(true);
    let (models, cancel) = (&request.service.models, SetOnDrop::default());
    let (sender, mut status) =
        watch::channel(Status::Working(json!({ "status": "pulling manifest" })));
    status.mark_changed();
    // Apps pull their model each time that they start.
    if models.find_exactly(&name).await.is_ok_and(|named| named.offer.is_listed) {
        sender.send_replace(Status::Ended(Ok(())));
    } else {
        let (library, flag) = (library(models)?, Arc::clone(&cancel.0));
        let turn = Arc::clone(&management.pulls).try_acquire_owned();
        let turn = turn.map_err(|_| Error::TooManyPulls { limit: MAX_PULLS })?;
        let work = move || {
            let mut report =
                |progress: Progress<'_>| _ = sender.send(Status::Working(wording(&progress)));
            let result = library.pull(&name, flag, &mut report);
            drop(turn);
            sender.send_replace(Status::Ended(result.map_err(|cause| cause.to_string())));
        };
        std::thread::Builder::new()
            .name("reprise-pull".into())
            .spawn(work)
            .map_err(|_| Error::Panicked)?;
    }
    if is_streamed {
        return Ok(stream::respond(Pull { status, is_over: false, _cancel: cancel }));
    }
    let ended =
        status.wait_for(|status| matches!(status, Status::Ended(_))).await.map(|it| it.clone());
    match ended.map_err(|_| Error::Panicked)? {
        Status::Ended(Err(cause)) => Err(Error::Unmanaged(cause).into()),
        ended => Ok(whole(&ended.json())),
    }
}

fn wording(Progress { activity, file, done, total, .. }: &Progress<'_>) -> Value {
    let verb = if *activity == Activity::Quantizing { "quantizing" } else { "pulling" };
    // Clients keep one bar for each digest.
    json!({ "status": format!("{verb} {file}"), "digest": file, "total": total, "completed": done })
}

impl Status {
    fn json(&self) -> Value {
        match self {
            Self::Working(progress) => progress.clone(),
            Self::Ended(Ok(())) => json!({ "status": "success" }),
            Self::Ended(Err(cause)) => json!({ "error": cause }),
        }
    }
}

impl Source for Pull {
    type Frame = Line;

    async fn next(&mut self) -> Option<Vec<Line>> {
        if self.is_over {
            return None;
        }
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        if self.status.changed().await.is_err() {
            self.is_over = true;
            return Some(vec![Line(Failure(Error::Panicked).report().to_string())]);
        }
        Some(self.keep_alive())
    }

    /// The latest status.
    fn keep_alive(&mut self) -> Vec<Line> {
        let status = self.status.borrow_and_update();
        self.is_over = matches!(*status, Status::Ended(_));
        vec![Line(status.json().to_string())]
    }
}

pub async fn delete(
    Extension(management): Extension<Arc<Management>>,
    request: Incoming,
) -> Result<Response, Failure> {
    let (name, models) = (management.subject(&request).await?, &request.service.models);
    let (library, offer) = (library(models)?, models.find_exactly(&name).await?.offer);
    let delete = move || library.delete(&offer);
    let result = tokio::task::spawn_blocking(delete).await.map_err(|_| Error::Panicked)?;
    result.map_err(|cause| Error::Unmanaged(cause.to_string()))?;
    // This unloads the model, once its running requests have ended.
    models.list().await?;
    Ok(Response::default())
}
