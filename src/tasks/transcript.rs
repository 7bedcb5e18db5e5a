//! Text from tokens as they come: never half a character, and never any of a stop string.

use crate::checkpoint::Tokenizer;
use crate::error::Result;

#[derive(Clone, Default)]
pub struct Transcript {
    stops: Vec<String>,
    keep_special: bool,
    /// The tokens not yet turned into text, after `context` that were: decoders treat a first token differently.
    recent: Vec<u32>,
    context: usize,
    text: String,
    /// Bytes of `text` that were handed out.
    taken: usize,
    stopped: bool,
}

impl Transcript {
    pub fn new(stops: Vec<String>) -> Self {
        Self { stops, ..Self::default() }
    }

    pub fn with_special_tokens() -> Self {
        Self { keep_special: true, ..Self::default() }
    }

    /// Returns whether a stop string has appeared.
    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> Result<bool> {
        self.recent.push(id);
        if !self.keep_special && tokenizer.may_revise(&self.recent)? {
            return Ok(self.stopped);
        }
        let before = tokenizer.decode(&self.recent[..self.context], self.keep_special)?;
        let after = tokenizer.decode(&self.recent, self.keep_special)?;
        let complete = |new: &&str| !self.stopped && !new.is_empty() && !new.ends_with(char::REPLACEMENT_CHARACTER);
        if let Some(new) = after.strip_prefix(&before).filter(complete) {
            let longest = self.stops.iter().map(String::len).max().unwrap_or(0);
            let from = self.text.floor_char_boundary(self.text.len().saturating_sub(longest));
            self.text.push_str(new);
            self.cut_at_stop(from);
            self.recent.drain(..self.context);
            self.context = self.recent.len();
        }
        Ok(self.stopped)
    }

    fn cut_at_stop(&mut self, from: usize) {
        if let Some(at) = self.stops.iter().filter_map(|stop| self.text[from..].find(stop)).min() {
            self.text.truncate(from + at);
            self.stopped = true;
        }
    }

    /// The text since the last call that no later token can turn into a stop string.
    pub fn take_settled(&mut self) -> String {
        let new = self.text.get(self.taken..).unwrap_or_default();
        let may_start_stop = |at: &usize| !self.stopped && self.stops.iter().any(|stop| stop.starts_with(&new[*at..]));
        let settled = new.char_indices().map(|(at, _)| at).find(may_start_stop).unwrap_or(new.len());
        self.taken += settled;
        new[..settled].to_owned()
    }

    /// The whole text of `ids`, and the end of it that was not yet handed out.
    pub fn close(&mut self, tokenizer: &Tokenizer, ids: &[u32]) -> Result<(String, String)> {
        self.text = tokenizer.decode(ids, self.keep_special)?;
        self.cut_at_stop(0);
        self.stopped = true;
        Ok((self.text.clone(), self.take_settled()))
    }
}
