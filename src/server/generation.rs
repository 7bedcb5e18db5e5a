//! What the generating endpoints share: their options, and the bridge from blocking streams to async replies.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::admission::Place;
use super::fields::Fields;
use super::metrics::Metrics;
use super::refusal::Refusal;
use super::service::Service;
use crate::{Canceller, GenerateOptions, Generation, Stream};

/// The results of one request.
pub const MAX_CHOICES: usize = 128;
/// Stop strings are searched for on the decoding thread, which all requests share.
const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 256;

/// The library's options, some under OpenAI's names. This must be the last to read `fields`.
pub fn options(mut fields: Fields) -> Result<GenerateOptions, Refusal> {
    let mut max_new_tokens = None;
    for name in ["max_tokens", "max_completion_tokens", "max_new_tokens"] {
        match fields.optional(name)? {
            Some(0) => return Err(Refusal::invalid(name, "it must be at least 1")),
            Some(limit) if *max_new_tokens.get_or_insert(limit) != limit => {
                return Err(Refusal::invalid(name, "another parameter gives a different limit on tokens"));
            }
            _ => {}
        }
    }
    let stop = fields.strings("stop")?;
    if stop.len() > MAX_STOPS || stop.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
        return Err(Refusal::invalid("stop", format!("the limit is {MAX_STOPS} strings of {MAX_STOP_BYTES} bytes")));
    }
    // OpenAI's seeds are signed and the library's are not.
    let bits = |seed: Value| seed.as_u64().or(seed.as_i64().map(i64::cast_unsigned));
    let seed =
        fields.optional("seed")?.map(|seed| bits(seed).ok_or_else(|| Refusal::invalid("seed", "expected an integer")));
    fields.ignore(&["user"]);
    let mut options: GenerateOptions = fields.into_options()?;
    (options.max_new_tokens, options.stop, options.seed) = (max_new_tokens, stop, seed.transpose()?);
    Ok(options)
}

/// As [`options`], with OpenAI's way of sampling in place of the checkpoint's.
pub fn openai_options(mut fields: Fields) -> Result<GenerateOptions, Refusal> {
    fields.only("frequency_penalty", json!(0))?;
    fields.only("presence_penalty", json!(0))?;
    fields.only("logit_bias", json!({}))?;
    fields.only("logprobs", json!(false))?;
    let mut options = options(fields)?;
    if options.beams.is_none_or(|beams| beams == 1) {
        options.temperature.get_or_insert(1.0);
        options.top_k.get_or_insert(0);
        options.top_p.get_or_insert(1.0);
    }
    Ok(options)
}

/// OpenAI's `n`.
pub fn choices_per_prompt(fields: &mut Fields, prompts: usize) -> Result<usize, Refusal> {
    let (count, limit) = (fields.optional("n")?.unwrap_or(1), MAX_CHOICES / prompts);
    if !(1..=limit).contains(&count) {
        return Err(Refusal::invalid(
            "n",
            format!("expected 1 to {limit}, as a request has at most {MAX_CHOICES} choices"),
        ));
    }
    Ok(count)
}

/// A request's sequences in the decoding loop. Dropping this, or what it turns into, cancels them.
pub struct Running {
    streams: Vec<Stream>,
    place: Place,
    metrics: Arc<Metrics>,
}

pub enum Update {
    Text(usize, String),
    Finished(usize, Generation),
    Failed(Refusal),
}

pub struct Updates {
    receiver: mpsc::UnboundedReceiver<Update>,
    _cancel: CancelOnDrop,
}

impl Updates {
    pub async fn next(&mut self) -> Option<Update> {
        self.receiver.recv().await
    }
}

/// When a client disconnects, hyper drops the handler or the response's body, and this with it.
struct CancelOnDrop(Vec<Canceller>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(Canceller::cancel);
    }
}

impl Running {
    /// `start` tokenizes, so it runs where it may block.
    pub async fn start(
        service: &Service,
        place: Place,
        start: impl FnOnce() -> crate::Result<Vec<Stream>> + Send + 'static,
    ) -> Result<Self, Refusal> {
        let metrics = Arc::clone(&service.metrics);
        let turn = Arc::clone(&service.tokenizing).acquire_owned().await.map_err(|_| Refusal::broken_off())?;
        let started = spawn_blocking(move || {
            let _turn = turn;
            start().map(|streams| Self { streams, place, metrics })
        });
        Ok(started.await.map_err(|_| Refusal::broken_off())??)
    }

    pub fn choices(&self) -> usize {
        self.streams.len()
    }

    fn cancel_on_drop(&self) -> CancelOnDrop {
        CancelOnDrop(self.streams.iter().map(Stream::canceller).collect())
    }

    pub async fn finish(self) -> Result<Vec<Generation>, Refusal> {
        let _cancel = self.cancel_on_drop();
        let finished = spawn_blocking(move || {
            let Self { streams, metrics, place: _place } = self;
            streams.into_iter().map(|stream| finish(stream, &metrics)).collect()
        });
        finished.await.map_err(|_| Refusal::broken_off())?
    }

    /// The channel is unbounded, so that a slow reader holds neither a thread nor a place.
    pub fn updates(self) -> Updates {
        let (sender, receiver) = mpsc::unbounded_channel();
        let updates = Updates { receiver, _cancel: self.cancel_on_drop() };
        spawn_blocking(move || self.relay(&sender));
        updates
    }

    /// Reads the streams in turn, so that all choices advance together.
    fn relay(self, sender: &mpsc::UnboundedSender<Update>) {
        let Self { streams, metrics, place: _place } = self;
        let mut unfinished: VecDeque<_> = streams.into_iter().enumerate().collect();
        while let Some((index, mut stream)) = unfinished.pop_front() {
            let update = if let Some(Ok(text)) = stream.advance() {
                unfinished.push_back((index, stream));
                if text.is_empty() {
                    continue;
                }
                Update::Text(index, text)
            } else {
                finish(stream, &metrics).map_or_else(Update::Failed, |generation| Update::Finished(index, generation))
            };
            if matches!(update, Update::Failed(_)) {
                unfinished.clear();
            }
            // If nobody listens, the streams have been cancelled and will soon say so.
            let _ = sender.send(update);
        }
    }
}

fn finish(stream: Stream, metrics: &Metrics) -> Result<Generation, Refusal> {
    let generation = stream.finish().inspect_err(|error| metrics.count_error(error))?;
    metrics.count_tokens(generation.prompt_tokens, generation.ids.len());
    Ok(generation)
}
