//! Extractive question answering.

use super::LoadOptions;
use super::batched::{Batched, each_row};
use super::loading::{Opened, loadable};
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::transformer::Output;

const MAX_ANSWER_TOKENS: usize = 30;

/// Finds the answer to a question in texts of any length.
///
/// ```no_run
/// let reader = headwise::Answerer::load("distilbert/distilbert-base-cased-distilled-squad")?;
/// let answers = reader.answer("Who rowed?", &["Ada rowed while Ben slept."])?;
/// assert_eq!(answers[0].answer, "Ada");
/// # Ok::<(), headwise::Error>(())
/// ```
pub struct Answerer(Batched);

/// The best span of one text. It is empty only if the text has no tokens.
#[derive(Debug, Clone, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Answer {
    /// The span.
    pub answer: String,
    /// Where it starts, in Unicode characters.
    pub start: usize,
    /// Where it ends.
    pub end: usize,
    /// The sum of its start and end logits.
    pub score: f32,
}

loadable!(Answerer);

impl Answerer {
    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Self> {
        let opened = Opened::new(checkpoint)?;
        let head = opened.head(&opened.family.span_head, &["QuestionAnswering"], "answer questions")?;
        Ok(Self(Batched::load(&opened, &head, options)?))
    }

    /// An answer from each text.
    pub fn answer(&self, question: &str, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Answer>> {
        let question = self.0.tokenizer.encode(question)?;
        let prepare = |text: &str| {
            let tokens = self.0.tokenizer.encode_with_offsets(text)?;
            let (jobs, offsets): (_, Vec<_>) = (self.0.windows(Some(&question), &tokens)?.into_iter())
                .map(|window| {
                    let job = each_row(window.sequence, window.first_row..window.first_row + window.tokens.len());
                    (job, tokens.get_offsets()[window.tokens].to_vec())
                })
                .unzip();
            Ok((jobs, offsets))
        };
        let spans = self.0.run(texts, Output::Values, prepare, |offsets, results| {
            let spans = offsets.iter().zip(&results).flat_map(|(offsets, logits)| {
                let from = move |first: usize| {
                    (first..offsets.len().min(first + MAX_ANSWER_TOKENS)).map(move |last| (first, last))
                };
                (0..offsets.len())
                    .flat_map(from)
                    .map(|(first, last)| (logits[2 * first] + logits[2 * last + 1], offsets[first].0, offsets[last].1))
            });
            spans.reduce(|best, span| if span.0 > best.0 { span } else { best }).unwrap_or_default()
        })?;
        let answer = |((score, start, end), text): ((f32, usize, usize), &str)| Answer {
            answer: text.chars().take(end).skip(start).collect(),
            start,
            end,
            score,
        };
        Ok(spans.into_iter().zip(texts.iter().map(AsRef::as_ref)).map(answer).collect())
    }
}
