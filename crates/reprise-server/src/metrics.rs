//! `GET /metrics`: the engines' load and totals, and what requests have met with.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::misses::{CAUSES, Miss};
use crate::models::Totals;
use crate::service::Service;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type CounterBy<T> = Family<[(&'static str, T); 1], Counter>;

pub struct Metrics {
    responses: CounterBy<u16>,
    requests: CounterBy<&'static str>,
    recomputed: CounterBy<&'static str>,
    first_token: Histogram,
    per_token: Histogram,
    duration: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let seconds_from = |least| Histogram::new(exponential_buckets(least, 2.0, 16));
        // A series that is there from the start shows its first rise.
        let recomputed = CounterBy::default();
        CAUSES
            .into_iter()
            .for_each(|(_, cause, _)| _ = recomputed.get_or_create(&[("cause", cause)]));
        Self {
            recomputed,
            responses: Family::default(),
            requests: Family::default(),
            first_token: seconds_from(0.01),
            per_token: seconds_from(0.0005),
            duration: seconds_from(0.05),
        }
    }
}

impl Metrics {
    pub fn timer(self: &Arc<Self>, choices: usize) -> Timer {
        let metrics = Arc::clone(self);
        Timer { metrics, start: Instant::now(), pace: None, open: choices, has_failed: false }
    }

    pub fn count_misses(&self, misses: &[Miss]) {
        for miss in misses {
            self.recomputed.get_or_create(&[("cause", miss.cause)]).inc_by(miss.tokens as u64);
        }
    }

    fn registry(&self, Totals { stats, loaded, loads, reserved, budget }: Totals) -> Registry {
        let mut registry = Registry::with_prefix("reprise");
        let usage = stats.held_bytes as f64 / stats.cache_size.max(1) as f64;
        for (name, help, value) in [
            ("requests_waiting", "Prompts that have not started", stats.waiting as f64),
            ("requests_running", "Choices that are being worked on", stats.running as f64),
            ("cache_usage_ratio", "Share of the cache that running requests hold", usage),
            ("cache_held_bytes", "Cache that running requests hold", stats.held_bytes as f64),
            ("cache_used_bytes", "Cache that is filled", stats.cache_bytes as f64),
            ("cache_size_bytes", "Size of the cache", stats.cache_size as f64),
            ("models_loaded", "Models in memory", loaded as f64),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        if let Some(budget) = budget {
            let [budget, reserved] = [budget, reserved].map(|bytes| ConstGauge::new(bytes as f64));
            registry.register("memory_budget_bytes", "Memory that the models share", budget);
            registry.register(
                "memory_reserved_bytes",
                "The share of the models in memory",
                reserved,
            );
        }
        for (name, help, value) in [
            ("prompt_tokens", "Tokens in processed prompts", stats.prompt_tokens),
            ("cached_tokens", "Prompt tokens that came from the cache", stats.cached_tokens),
            ("generated_tokens", "Tokens generated", stats.generated_tokens),
            ("computed_tokens", "Tokens that the model has run", stats.computed_tokens),
            ("encoded_tokens", "Tokens that the vision encoder has made", stats.encoded_tokens),
            ("expert_hits", "Streamed experts that were in memory when needed", stats.expert_hits),
            ("expert_misses", "Streamed experts that were read from disk", stats.expert_misses),
            ("model_loads", "Times that a model was loaded", loads),
        ] {
            registry.register(name, help, ConstCounter::new(value));
        }
        let help = "Tokens of prompts to continue that were not reused, by cause";
        registry.register("recomputed_tokens", help, self.recomputed.clone());
        registry.register("http_responses", "Responses by status", self.responses.clone());
        registry.register("requests", "Requests to the engine by outcome", self.requests.clone());
        for (name, help, histogram) in [
            ("time_to_first_token_seconds", "From queueing to the first token", &self.first_token),
            ("time_per_token_seconds", "A request's mean time between tokens", &self.per_token),
            ("request_duration_seconds", "From queueing to the last token", &self.duration),
        ] {
            registry.register(name, help, histogram.clone());
        }
        registry
    }
}

/// Follows one request's events, and counts it when it is dropped.
pub struct Timer {
    pub metrics: Arc<Metrics>,
    start: Instant,
    pace: Option<Pace>,
    /// Choices that have not finished.
    open: usize,
    has_failed: bool,
}

/// The tokens of the choice that came first. Drafts arrive in bursts, so only their mean says much.
struct Pace {
    choice: (usize, usize),
    first: Instant,
    last: Instant,
    gaps: u32,
}

impl Timer {
    /// `choice` is the index of the prompt, and that of the choice among the prompt's.
    pub fn token(&mut self, choice: (usize, usize)) {
        let now = Instant::now();
        match &mut self.pace {
            None => {
                self.metrics.first_token.observe((now - self.start).as_secs_f64());
                self.pace = Some(Pace { choice, first: now, last: now, gaps: 0 });
            }
            Some(pace) if pace.choice == choice => (pace.last, pace.gaps) = (now, pace.gaps + 1),
            Some(_) => {}
        }
    }

    pub fn finish_choice(&mut self) {
        self.open = self.open.saturating_sub(1);
        if self.open == 0 {
            self.metrics.duration.observe(self.start.elapsed().as_secs_f64());
        }
    }

    pub fn fail(&mut self) {
        self.has_failed = true;
    }

    /// How the request ends, if that is now.
    pub fn outcome(&self) -> Outcome {
        match self.open {
            _ if self.has_failed => Outcome::Failed,
            0 => Outcome::Finished,
            _ => Outcome::Cancelled,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Outcome {
    Finished,
    Cancelled,
    Failed,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(Pace { first, last, gaps: gaps @ 1.., .. }) = self.pace {
            self.metrics.per_token.observe(((last - first) / gaps).as_secs_f64());
        }
        self.metrics.requests.get_or_create(&[("outcome", self.outcome().name())]).inc();
    }
}

pub async fn count(State(service): State<Arc<Service>>, response: Response) -> Response {
    service.metrics.responses.get_or_create(&[("status", response.status().as_u16())]).inc();
    response
}

pub async fn report(State(service): State<Arc<Service>>) -> Response {
    let mut text = String::new();
    encode(&mut text, &service.metrics.registry(service.models.residency.totals()))
        .expect("a string takes all that is written");
    ([(CONTENT_TYPE, OPEN_METRICS)], text).into_response()
}
