//! One input's generation, as it happens.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak, mpsc};

use super::transcript::Transcript;
use crate::checkpoint::Tokenizer;
use crate::decoding::{Finish, Listener, Outcome, Worker};
use crate::error::{Error, Result, error};
use crate::gpu::lock;

/// What a model wrote for one input.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct Generation {
    /// The new text, up to any stop string.
    pub text: String,
    /// The new ids, with the closing end token.
    pub ids: Vec<u32>,
    /// Why it ended.
    pub finish: Finish,
    /// The tokens of the input.
    pub prompt_tokens: usize,
    /// How many of them an earlier turn of the conversation had read already.
    pub cached_tokens: usize,
    /// Whether the input was cut, as [`GenerateOptions::truncate`](crate::GenerateOptions::truncate) allows.
    pub truncated: bool,
}

/// The pieces of one input's text, as they become certain. Dropping it cancels the generation.
pub struct Stream {
    // Declared first, so that the requests are cancelled before the worker is waited for.
    wanted: Arc<Wanted>,
    /// Set once only the end is awaited, so that the decoding thread need not wake the reader for every token.
    finishing: Arc<AtomicBool>,
    parts: VecDeque<Part>,
    whole: Result<Generation>,
    tokenizer: Arc<Tokenizer>,
    _worker: Arc<Worker>,
}

/// The requests run for as long as this holds its value.
type Wanted = Mutex<Option<Arc<()>>>;

/// Cancels a [`Stream`] that another thread is waiting on.
#[derive(Debug, Clone)]
pub struct Canceller(Weak<Wanted>);

impl Canceller {
    /// Frees the sequence before the next step. Unless it had ended, the stream ends with [`Error::Cancelled`].
    pub fn cancel(&self) {
        if let Some(wanted) = self.0.upgrade() {
            lock(&wanted).take();
        }
    }
}

enum Part {
    Literal(String),
    Generated(mpsc::Receiver<Event>, Transcript),
}

enum Event {
    Token(u32),
    Done(Result<Outcome>),
}

struct Relay {
    events: mpsc::Sender<Event>,
    finishing: Arc<AtomicBool>,
    /// Stop strings are watched for on the decoding thread, so that where a sequence ends never depends on timing.
    watch: Option<(Arc<Tokenizer>, Transcript)>,
}

impl Listener for Relay {
    fn token(&mut self, id: u32) -> bool {
        let unheard = !self.finishing.load(Ordering::Relaxed) && self.events.send(Event::Token(id)).is_err();
        unheard
            || self.watch.as_mut().is_some_and(|(tokenizer, transcript)| transcript.push(tokenizer, id).unwrap_or(true))
    }

    fn done(self: Box<Self>, outcome: Result<Outcome>) {
        // A stream that was dropped wants no outcome.
        let _ = self.events.send(Event::Done(outcome));
    }
}

impl Stream {
    pub(super) fn new(tokenizer: &Arc<Tokenizer>, worker: &Arc<Worker>) -> Self {
        let whole = Generation {
            text: String::new(),
            ids: Vec::new(),
            finish: Finish::Stop,
            prompt_tokens: 0,
            cached_tokens: 0,
            truncated: false,
        };
        Self {
            wanted: Arc::new(Mutex::new(Some(Arc::new(())))),
            finishing: Arc::default(),
            parts: VecDeque::new(),
            whole: Ok(whole),
            tokenizer: Arc::clone(tokenizer),
            _worker: Arc::clone(worker),
        }
    }

    pub(super) fn add_literal(&mut self, text: &str) {
        self.parts.push_back(Part::Literal(text.to_owned()));
    }

    /// Adds a part that a request will fill, and returns that request's ends of it.
    pub(super) fn add_generated(
        &mut self,
        prompt_tokens: usize,
        truncated: bool,
        stops: &[String],
    ) -> (Weak<()>, Box<dyn Listener>) {
        let (events, receiver) = mpsc::channel();
        let transcript = Transcript::new(stops.to_vec());
        let watch = (!stops.is_empty()).then(|| (Arc::clone(&self.tokenizer), transcript.clone()));
        self.parts.push_back(Part::Generated(receiver, transcript));
        if let Ok(whole) = &mut self.whole {
            whole.prompt_tokens += prompt_tokens;
            whole.truncated |= truncated;
        }
        let relay = Relay { events, finishing: Arc::clone(&self.finishing), watch };
        (lock(&self.wanted).as_ref().map_or_else(Weak::new, Arc::downgrade), Box::new(relay))
    }

    /// A way to cancel from another thread, which even a beam search heeds at once.
    pub fn canceller(&self) -> Canceller {
        Canceller(Arc::downgrade(&self.wanted))
    }

    /// Waits for one event, and returns the text that it settles. That may be none.
    /// Unlike [`Iterator::next`], this returns after every token, so that a caller can decide to give up.
    pub fn advance(&mut self) -> Option<Result<String>> {
        self.step(true)
    }

    /// Waits for the end, and returns all of it, whatever was read already.
    pub fn finish(mut self) -> Result<Generation> {
        self.finishing.store(true, Ordering::Relaxed);
        while self.step(false).is_some() {}
        self.whole
    }

    fn step(&mut self, decode: bool) -> Option<Result<String>> {
        let part = self.parts.pop_front()?;
        Some(self.read(part, decode).inspect_err(|error| {
            self.parts.clear();
            self.whole = Err(error.clone());
        }))
    }

    fn read(&mut self, part: Part, decode: bool) -> Result<String> {
        let whole = self.whole.as_mut().map_err(|error| error.clone())?;
        let (events, mut transcript) = match part {
            Part::Literal(text) => {
                whole.text.push_str(&text);
                return Ok(text);
            }
            Part::Generated(events, transcript) => (events, transcript),
        };
        let broken_off = || match *lock(&self.wanted) {
            Some(_) => error!(Gpu, "the decoding thread stopped"),
            None => Error::Cancelled,
        };
        match crate::interrupt::receive(&events)?.ok_or_else(broken_off)? {
            Event::Token(id) => {
                if decode {
                    transcript.push(&self.tokenizer, id)?;
                }
                let settled = transcript.take_settled();
                self.parts.push_front(Part::Generated(events, transcript));
                Ok(settled)
            }
            Event::Done(outcome) => {
                let outcome = outcome?;
                let (text, rest) = transcript.close(&self.tokenizer, &outcome.ids)?;
                whole.text.push_str(&text);
                whole.ids.extend(outcome.ids);
                whole.cached_tokens += outcome.cached;
                if outcome.finish == Finish::Length {
                    whole.finish = Finish::Length;
                }
                Ok(rest)
            }
        }
    }
}

impl Iterator for Stream {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        std::iter::from_fn(|| self.advance()).find(|piece| !matches!(piece, Ok(text) if text.is_empty()))
    }
}
