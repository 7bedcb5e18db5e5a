//! Counters, and their text for Prometheus.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::{Error, Statistics};

const BUCKET_SECONDS: [f64; 11] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, f64::INFINITY];

#[derive(Default)]
pub struct Metrics(Mutex<Totals>);

#[derive(Default, Clone)]
struct Totals {
    routes: BTreeMap<String, Route>,
    prompt_tokens: usize,
    generated_tokens: usize,
    merged_calls: usize,
    merged_requests: usize,
    cancelled: usize,
    device_lost: bool,
}

#[derive(Default, Clone)]
struct Route {
    statuses: BTreeMap<u16, usize>,
    within: [usize; BUCKET_SECONDS.len()],
    seconds: f64,
}

impl Metrics {
    fn totals(&self) -> MutexGuard<'_, Totals> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `route` must come from the router, so that clients cannot make up labels.
    pub fn count_response(&self, route: &str, status: u16, time: Duration) {
        let (mut totals, seconds) = (self.totals(), time.as_secs_f64());
        let route = totals.routes.entry(route.to_owned()).or_default();
        *route.statuses.entry(status).or_default() += 1;
        route.seconds += seconds;
        route.within.iter_mut().zip(BUCKET_SECONDS).for_each(|(count, bound)| *count += usize::from(seconds <= bound));
    }

    pub fn count_tokens(&self, prompt: usize, generated: usize) {
        let mut totals = self.totals();
        totals.prompt_tokens += prompt;
        totals.generated_tokens += generated;
    }

    pub fn count_call(&self, requests: usize) {
        let mut totals = self.totals();
        totals.merged_calls += 1;
        totals.merged_requests += requests;
    }

    pub fn count_error(&self, error: &Error) {
        match error {
            Error::Cancelled => self.totals().cancelled += 1,
            Error::DeviceLost(_) => self.totals().device_lost = true,
            _ => {}
        }
    }

    pub fn device_lost(&self) -> bool {
        self.totals().device_lost
    }

    pub fn render(&self, in_progress: usize, gpu: Option<Statistics>) -> String {
        let (totals, mut page) = (self.totals().clone(), Page::default());
        page.family("requests_total", "counter", "Responses, by route and status.");
        for (name, route) in &totals.routes {
            for (status, count) in &route.statuses {
                page.sample(format_args!("requests_total{{route=\"{name}\",status=\"{status}\"}}"), count);
            }
        }
        page.family("response_seconds", "histogram", "Time from a request's head to its response's head.");
        for (name, route) in &totals.routes {
            for (bound, count) in BUCKET_SECONDS.iter().zip(route.within) {
                let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
                page.sample(format_args!("response_seconds_bucket{{route=\"{name}\",le=\"{bound}\"}}"), count);
            }
            let count: usize = route.statuses.values().sum();
            page.sample(format_args!("response_seconds_sum{{route=\"{name}\"}}"), route.seconds);
            page.sample(format_args!("response_seconds_count{{route=\"{name}\"}}"), count);
        }
        page.single("requests_in_progress", "Requests that are running or waiting.", in_progress);
        page.single(
            "cancelled_requests_total",
            "Requests whose work was dropped as the client left.",
            totals.cancelled,
        );
        page.single(
            "prompt_tokens_total",
            "Tokens read for embeddings and finished generations.",
            totals.prompt_tokens,
        );
        page.single("generated_tokens_total", "Tokens of finished generations.", totals.generated_tokens);
        page.single("merged_calls_total", "Calls of the embedding and rerank models.", totals.merged_calls);
        page.single("merged_requests_total", "Requests that those calls answered.", totals.merged_requests);
        if let Some(gpu) = gpu {
            page.single("gpu_submissions_total", "Command buffers submitted.", gpu.submissions);
            page.single("gpu_memory_bytes", "GPU memory held.", gpu.bytes);
        }
        page.0
    }
}

/// Writing to a string cannot fail.
#[derive(Default)]
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP headwise_{name} {help}\n# TYPE headwise_{name} {kind}");
    }

    fn sample(&mut self, name: impl Display, value: impl Display) {
        let _ = writeln!(self.0, "headwise_{name} {value}");
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        self.sample(name, value);
    }
}
