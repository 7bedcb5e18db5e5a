//! How likely a causal model finds a text.

use super::LoadOptions;
use super::batched::{Batched, pick};
use super::loading::{Opened, loadable};
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::transformer::{Job, Output, Pick, Sequence};

/// Measures the log-probability and perplexity of texts of any length.
///
/// ```
/// let model = headwise::Scorer::load("weights/gpt2")?;
/// assert!(model.score(&["The tide turns twice a day."])?[0].logprob < 0.0);
/// # Ok::<(), headwise::Error>(())
/// ```
pub struct Scorer(Batched);

/// One text's likelihood.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct Score {
    /// The sum over all tokens after the first, in nats.
    pub logprob: f64,
    /// How many tokens that is.
    pub tokens: usize,
    /// `None` if there are none.
    pub perplexity: Option<f64>,
}

loadable!(Scorer);

impl Scorer {
    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Self> {
        let opened = Opened::new(checkpoint)?;
        let head = opened.family.language_head.clone().filter(|_| opened.family.architecture.encoder.is_none());
        let head = opened.head(&head, &["CausalLM", "LMHead"], "score text")?;
        Ok(Self(Batched::load(&opened, &head, options)?))
    }

    /// Beyond the model's limit, each token is scored after at least half that many others.
    pub fn score(&self, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Score>> {
        let model = &self.0.runner.model;
        let limit = model.max_length(model.first_stack());
        let prepare = |text: &str| {
            let ids = self.0.tokenizer.ids(text)?;
            model.check_vocabulary(&ids)?;
            // Row `i` predicts token `i + 1`, so the last token needs no row.
            let (mut jobs, mut scored, rows) = (Vec::new(), 0usize, ids.len().saturating_sub(1));
            while scored < rows {
                let end = rows.min(scored.saturating_sub(limit / 2) + limit);
                let start = end.saturating_sub(limit);
                let picks =
                    (scored..end).map(|row| Pick { column: ids[row + 1], ..pick(row - start..row - start + 1) });
                jobs.push(Job { sequence: Sequence::new(ids[start..end].to_vec()), picks: picks.collect() });
                scored = end;
            }
            Ok((jobs, rows))
        };
        self.0.run(texts, Output::LogProbability, prepare, |tokens, results| {
            let logprob = results.iter().flatten().fold(0.0, |sum, &value| sum + f64::from(value));
            Score { logprob, tokens, perplexity: (tokens > 0).then(|| (-logprob / tokens as f64).exp()) }
        })
    }
}
