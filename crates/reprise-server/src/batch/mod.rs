//! OpenAI's batch format: a file of requests, answered by the server's own routes with no socket between.

mod results;
mod task;

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{self, Body};
use axum::http::{Request, StatusCode};
use futures_util::{StreamExt, stream};
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;
use reprise::Engine;
use serde_json::{Value, json};

use self::results::Results;
use self::task::{Call, Task};
use crate::body::Bodies;
use crate::service::Service;
use crate::{Options, report, routes, server};

/// How long a request leaves the others to make room in the queue.
const QUEUE_PAUSE: Duration = Duration::from_millis(20);

/// The requests of a batch that its output does not answer yet.
pub struct Batch {
    pending: Vec<Task>,
    results: Results,
    tally: Tally,
}

/// How far a batch has come.
#[derive(Clone, Copy, Debug)]
pub struct Tally {
    /// Lines that are not blank.
    pub total: usize,
    /// Those with a result, from this run or an earlier one.
    pub answered: usize,
    /// Those with an error.
    pub failed: usize,
}

impl Batch {
    /// Reads the lines of `input`, and what an earlier run with the same `model` left in `output`.
    pub fn open(input: &[u8], output: &Path, model: &str) -> io::Result<Self> {
        let mut pending = task::read(input, model);
        let total = pending.len();
        let results = Results::resume(output, &mut pending)?;
        let tally = Tally { total, answered: total - pending.len(), failed: 0 };
        Ok(Self { pending, results, tally })
    }

    /// The counts before the run.
    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// Runs `parallel` requests at a time, and writes each line as soon as it is known.
    pub fn run(
        self,
        engine: Engine,
        options: &Options,
        parallel: usize,
        mut progress: impl FnMut(Tally),
    ) -> io::Result<Tally> {
        let Self { mut pending, mut results, mut tally } = self;
        // Lines that are no request fail first, so that the last result for a custom_id is its answer.
        pending.sort_by_key(|task| task.call.is_ok());
        let mut service = Service::new(options.only(Arc::new(engine)), options);
        // No client is slow here, but a large body may wait long for those before it.
        service.bodies = Bodies::new(Duration::MAX);
        let routes = routes::all(Arc::new(service), options);
        let running = Cell::new(0);
        let lines = stream::iter(pending).map(|task| answer(task, &routes, &running));
        server::runtime()?.block_on(async {
            let mut lines = lines.buffer_unordered(parallel);
            while let Some(line) = lines.next().await {
                results.append(&line)?;
                *if line["error"].is_null() { &mut tally.answered } else { &mut tally.failed } += 1;
                progress(tally);
            }
            Ok(tally)
        })
    }
}

async fn answer(task: Task, routes: &Router, running: &Cell<usize>) -> Value {
    let failure = |code: &str, message: &str| {
        let message = format!("line {}: {message}", task.line);
        json!({ "code": code, "message": message, "line": task.line })
    };
    let (response, error) = match &task.call {
        Err(problem) => (Value::Null, failure("invalid_line", problem)),
        Ok(call) => {
            let (status, body) = send_when_there_is_room(call, routes, running).await;
            let error = (!status.is_success()).then(|| {
                let said = |key: &str| body["error"][key].as_str();
                let code = said("code").or(said("type")).unwrap_or("server_error");
                failure(code, said("message").unwrap_or("the request failed"))
            });
            let (status, request_id) = (status.as_u16(), report::new_id("req_"));
            (json!({ "status_code": status, "request_id": request_id, "body": body }), json!(error))
        }
    };
    json!({ "id": task.id, "custom_id": task.custom_id, "response": response, "error": error })
}

async fn send_when_there_is_room(
    call: &Call,
    routes: &Router,
    running: &Cell<usize>,
) -> (StatusCode, Value) {
    loop {
        let was_alone = running.replace(running.get() + 1) == 0;
        let reply = send(call, routes).await;
        let is_alone = running.replace(running.get() - 1) == 1;
        if reply.0 != StatusCode::TOO_MANY_REQUESTS || (was_alone && is_alone) {
            return reply;
        }
        tokio::time::sleep(QUEUE_PAUSE).await;
    }
}

async fn send(call: &Call, routes: &Router) -> (StatusCode, Value) {
    let request = Request::post(call.route).body(Body::from(call.body.clone()));
    let routes = TowerToHyperService::new(routes.clone());
    let Ok(response) = routes.call(request.expect("the route is a valid path")).await;
    let status = response.status();
    let bytes = body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    let body = serde_json::from_slice(&bytes);
    body.map_or((StatusCode::INTERNAL_SERVER_ERROR, Value::Null), |body| (status, body))
}
