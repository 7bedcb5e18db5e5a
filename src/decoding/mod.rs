//! The token loop over running searches: admit, step, choose, stop. Knows nothing of text.

mod cache;
mod engine;
mod passes;
mod search;
mod state;
mod worker;

use std::sync::Weak;

pub use crate::kernels::MAX_BEAMS;
pub use worker::Worker;

use crate::error::Result;

/// Why generation ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Finish {
    /// An end token or a stop string.
    Stop,
    /// The limit on new tokens, or the model's last position.
    Length,
}

/// When beam search may end before its limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum EarlyStopping {
    /// When a better hypothesis is unlikely: transformers' `False`.
    #[default]
    Heuristic,
    /// As soon as as many hypotheses as beams have finished: transformers' `True`.
    Always,
    /// Only when a better hypothesis is impossible: transformers' `"never"`.
    Never,
}

/// How tokens are chosen. Every value is within its range.
#[derive(Debug, Clone)]
pub struct Rules {
    pub beams: usize,
    pub min_new_tokens: usize,
    pub max_new_tokens: usize,
    pub ends: Vec<u32>,
    pub banned: Vec<Vec<u32>>,
    pub forced_first: Option<u32>,
    pub forced_last: Option<u32>,
    pub no_repeat_ngram_size: u32,
    pub repetition_penalty: f32,
    pub length_penalty: f32,
    pub early_stopping: EarlyStopping,
    pub renormalize: bool,
    pub sampling: Option<Sampling>,
}

#[derive(Debug, Clone, Copy)]
pub struct Sampling {
    pub temperature: f32,
    /// Zero for all.
    pub top_k: u32,
    pub top_p: f32,
    pub min_p: f32,
    pub seed: u64,
}

pub struct Request {
    /// The encoder's input, if there is an encoder.
    pub source: Vec<u32>,
    /// The decoder's first tokens.
    pub prompt: Vec<u32>,
    pub rules: Rules,
    /// Leaves its keys and values for a later prompt that continues it.
    pub keep_cache: bool,
    /// The request is cancelled once this is gone.
    pub wanted: Weak<()>,
    pub listener: Box<dyn Listener>,
}

/// Called on the decoding thread.
pub trait Listener: Send {
    /// Sees each token once it is certain. Returns whether to stop there.
    fn token(&mut self, id: u32) -> bool;

    fn done(self: Box<Self>, outcome: Result<Outcome>);
}

#[derive(Debug)]
pub struct Outcome {
    pub ids: Vec<u32>,
    pub finish: Finish,
    /// Tokens of the prompt whose keys and values were there already.
    pub cached: usize,
}
