//! What all tasks without a token loop share: texts become jobs in parallel, while the GPU works on earlier ones.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;

use rayon::prelude::*;
use tokenizers::{Encoding, TruncationDirection};

use super::LoadOptions;
use super::loading::Opened;
use crate::checkpoint::Tokenizer;
use crate::error::{Result, ensure};
use crate::transformer::architecture::Head;
use crate::transformer::{Job, Output, Pick, Runner, Sequence};

/// Texts tokenized at a time.
const CHUNK: usize = 256;

pub struct Batched {
    pub runner: Runner,
    pub tokenizer: Tokenizer,
    /// The most tokens of one sequence.
    pub max_length: usize,
    /// Starts the decoder of an encoder-decoder that reads its own input.
    decoder_start: Option<u32>,
}

/// A stretch of a long text, framed as one sequence.
pub struct Window {
    pub sequence: Sequence,
    /// The text's tokens that it holds.
    pub tokens: Range<usize>,
    /// Where they start in the sequence.
    pub first_row: usize,
}

pub fn pick(rows: Range<usize>) -> Pick {
    Pick { first_row: rows.start as u32, rows: rows.len() as u32, ..Pick::default() }
}

/// A result for each of `rows`.
pub fn each_row(sequence: Sequence, rows: impl IntoIterator<Item = usize>) -> Job {
    Job { sequence, picks: rows.into_iter().map(|row| pick(row..row + 1)).collect() }
}

impl Batched {
    pub fn load(opened: &Opened<'_>, head: &Head, options: &LoadOptions) -> Result<Self> {
        let (model, tokenizer) = opened.upload(head, options)?;
        let decoder_start = model.target_stack().map(|_| opened.config.get("decoder_start_token_id")).transpose()?;
        let max_length = tokenizer.max_length(model.first_stack().max_positions.unwrap_or(model.max_rows));
        let frame = tokenizer.frame_size(false);
        ensure!(frame < max_length, Checkpoint, "the model takes {max_length} tokens, and {frame} are special ones");
        Ok(Self { runner: Runner::new(model), tokenizer, max_length, decoder_start })
    }

    /// The decoder's input when it is to produce `ids`.
    pub fn shifted(&self, ids: &[u32]) -> Vec<u32> {
        self.decoder_start.map_or_else(Vec::new, |start| [&[start], &ids[..ids.len().saturating_sub(1)]].concat())
    }

    pub fn sequence(&self, framed: &Encoding) -> Sequence {
        let ids = framed.get_ids().to_vec();
        Sequence { segments: framed.get_type_ids().to_vec(), target: self.shifted(&ids), ids, relations: None }
    }

    /// One result for the whole sequence.
    pub fn whole(&self, framed: &Encoding) -> Job {
        Job { sequence: self.sequence(framed), picks: vec![pick(0..framed.len())] }
    }

    /// Covers `text` with windows that overlap by up to 128 tokens, each after `question` if there is one.
    pub fn windows(&self, question: Option<&Encoding>, text: &Encoding) -> Result<Vec<Window>> {
        let taken = self.tokenizer.frame_size(question.is_some()) + question.map_or(0, Encoding::len);
        let room = self.max_length.saturating_sub(taken);
        let enough = room >= text.len() || 4 * room >= self.max_length;
        ensure!(
            enough,
            Input,
            "the question leaves only {room} of the model's {} tokens for the text",
            self.max_length
        );
        if text.is_empty() {
            return Ok(Vec::new());
        }
        let overlap = (room / 2).min(128);
        let mut first = text.clone();
        first.truncate(room, overlap, TruncationDirection::Right);
        let rest = first.take_overflowing();
        let window = |(index, part): (usize, Encoding)| {
            let (start, length) = (index * (room - overlap), part.len());
            let framed = match question {
                Some(question) => self.tokenizer.frame(question.clone(), Some(part))?,
                None => self.tokenizer.frame(part, None)?,
            };
            let end =
                framed.get_special_tokens_mask().iter().rposition(|&special| special == 0).map_or(0, |last| last + 1);
            ensure!(end >= length, Checkpoint, "the tokenizer's template drops the text");
            Ok(Window { sequence: self.sequence(&framed), tokens: start..start + length, first_row: end - length })
        };
        [first].into_iter().chain(rest).enumerate().map(window).collect()
    }

    /// `prepare` gives a text's jobs and a note; `conclude` gets that note back with the jobs' results.
    pub fn run<Note: Send, T>(
        &self,
        texts: &[impl AsRef<str> + Sync],
        output: Output,
        prepare: impl Fn(&str) -> Result<(Vec<Job>, Note)> + Sync,
        conclude: impl FnMut(Note, Vec<Vec<f32>>) -> T,
    ) -> Result<Vec<T>> {
        self.run_items(texts, output, |text| prepare(text.as_ref()), conclude)
    }

    /// As [`Self::run`], for inputs that are more than one string.
    pub fn run_items<Item: Sync, Note: Send, T>(
        &self,
        texts: &[Item],
        output: Output,
        prepare: impl Fn(&Item) -> Result<(Vec<Job>, Note)> + Sync,
        mut conclude: impl FnMut(Note, Vec<Vec<f32>>) -> T,
    ) -> Result<Vec<T>> {
        let checked = |index: usize| {
            let (jobs, note) = prepare(&texts[index])?;
            jobs.iter().try_for_each(|job| self.runner.model.check(&job.sequence))?;
            Ok((jobs, note))
        };
        let chunk = |first: usize| -> Vec<Result<_>> {
            let indices = (first..texts.len().min(first + CHUNK)).into_par_iter();
            indices.map(|index| checked(index).map_err(|error: crate::Error| error.in_text(index))).collect()
        };
        let notes = RefCell::new(VecDeque::new());
        let jobs = (0..texts.len()).step_by(CHUNK).flat_map(chunk).flat_map(|prepared| match prepared {
            Ok((jobs, note)) => {
                notes.borrow_mut().push_back((jobs.len(), note));
                jobs.into_iter().map(Ok).collect()
            }
            Err(error) => vec![Err(error)],
        });
        // A text is concluded as soon as its results are in, since they can be far larger than its answer.
        let (mut arrived, mut answers) = (Vec::new(), Vec::with_capacity(texts.len()));
        let mut receive = |result: Option<Vec<f32>>| {
            arrived.extend(result);
            while let Some((count, note)) = notes.borrow_mut().pop_front_if(|(count, _)| *count <= arrived.len()) {
                answers.push(conclude(note, arrived.drain(..count).collect()));
            }
        };
        self.runner.run(jobs, output, |result| receive(Some(result)))?;
        receive(None);
        Ok(answers)
    }
}
