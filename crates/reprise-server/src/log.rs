//! One line in the log for each request. It holds counts and times, and never a client's text.

use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;

use crate::metrics::Outcome;
use crate::misses::Miss;
use crate::models::Named;
use crate::page;

const METHODS: [&str; 7] = ["DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"];

/// What has become of a request. Its line is written when the last holder lets go: the handler, or the stream.
pub struct Record {
    start: Instant,
    /// The method and the route. A batch's requests have none, and get no line.
    route: Option<(&'static str, String)>,
    facts: Mutex<Facts>,
}

#[derive(Default)]
struct Facts {
    /// Missing if the client left before it was known.
    status: Option<StatusCode>,
    outcome: Option<Outcome>,
    model: Option<String>,
    load_time: Duration,
    /// The time until the last prompt was processed.
    prompt_time: Option<Duration>,
    reused: usize,
    computed: usize,
    generated: usize,
    misses: Vec<Miss>,
}

impl Default for Record {
    fn default() -> Self {
        Self { start: Instant::now(), route: None, facts: Mutex::default() }
    }
}

pub async fn record(mut request: Request, next: Next) -> Response {
    // The path and the method may hold any text.
    let route = request.extensions().get().map_or("(unknown route)", MatchedPath::as_str);
    let method =
        METHODS.into_iter().find(|method| request.method() == *method).unwrap_or("(other)");
    let route = Some((method, route.to_owned()));
    let record = Arc::new(Record { start: Instant::now(), route, facts: Mutex::default() });
    request.extensions_mut().insert(Arc::clone(&record));
    let response = next.run(request).await;
    record.facts().status = Some(response.status());
    response
}

impl Record {
    fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes the request's model, and how long it takes to be `ready`.
    pub async fn wait_for<T>(&self, model: &Named, ready: impl Future<Output = T>) -> T {
        if let Some((method, route)) = &self.route {
            tracing::debug!("{method} {route} has arrived for {}", model.name);
        }
        self.facts().model = Some(model.name.clone());
        let (start, result) = (Instant::now(), ready.await);
        self.facts().load_time = start.elapsed();
        result
    }

    pub fn count_prompt(&self, tokens: usize, cached: usize, misses: Vec<Miss>) {
        let mut facts = self.facts();
        facts.misses.extend(misses);
        facts.reused += cached;
        facts.computed += tokens.saturating_sub(cached);
        facts.prompt_time = Some(self.start.elapsed());
    }

    /// Why its prompts were not reused.
    pub fn misses(&self) -> Vec<Miss> {
        self.facts().misses.clone()
    }

    pub fn count_token(&self) {
        self.facts().generated += 1;
    }

    pub fn end(&self, outcome: Outcome) {
        self.facts().outcome = Some(outcome);
    }

    /// The time since the request's headers arrived.
    pub fn age(&self) -> Duration {
        self.start.elapsed()
    }

    /// How long the request waited for its model.
    pub fn load_time(&self) -> Duration {
        self.facts().load_time
    }

    fn line(&self) -> String {
        let Facts {
            status,
            outcome,
            model,
            load_time,
            prompt_time,
            reused,
            computed,
            generated,
            misses,
        } = &*self.facts();
        let mut line = status.map_or("---".into(), |status| status.as_str().to_owned());
        let mut add = |part: std::fmt::Arguments<'_>| _ = write!(line, " {part}");
        if let Some(outcome) = outcome.or(status.is_none().then_some(Outcome::Cancelled)) {
            add(format_args!("{}", outcome.name()));
        }
        if let Some(model) = model {
            add(format_args!("model={model:?}"));
        }
        if prompt_time.is_some() {
            add(format_args!("reused={reused} computed={computed} generated={generated}"));
        }
        if load_time.as_millis() > 0 {
            add(format_args!("load_ms={}", load_time.as_millis()));
        }
        if let Some(time) = prompt_time {
            add(format_args!("prompt_ms={}", time.saturating_sub(*load_time).as_millis()));
        }
        add(format_args!("total_ms={}", self.age().as_millis()));
        for miss in misses.iter().filter(|miss| miss.prompt.is_none_or(|index| index == 0)) {
            add(format_args!("{}", miss.logged()));
        }
        line
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let Some((method, route)) = &self.route else { return };
        // Probes and apps poll these all day, and the page has each answer rendered many times.
        let is_poll = (["GET", "HEAD", "OPTIONS"].contains(method) || route == page::RENDER)
            && self.facts().status.is_some_and(|status| status.is_success());
        if is_poll {
            tracing::debug!("{method} {route} {}", self.line());
        } else {
            tracing::info!("{method} {route} {}", self.line());
        }
    }
}
