//! The likeliest tokens for a mask.

use super::LoadOptions;
use super::batched::{Batched, each_row};
use super::loading::{Opened, loadable};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, ensure, error};
use crate::transformer::Output;

const CANDIDATES: usize = 5;

/// Predicts masked tokens.
///
/// ```no_run
/// let bert = headwise::MaskFiller::load("google-bert/bert-base-uncased")?;
/// let filled = bert.fill(&["[MASK] is the capital of Norway."])?;
/// assert_eq!(filled[0].candidates[0].token, "oslo");
/// # Ok::<(), headwise::Error>(())
/// ```
pub struct MaskFiller {
    batched: Batched,
    mask: (String, u32),
}

/// One text's predictions.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct Filling {
    /// The five best tokens for its first mask.
    pub candidates: Vec<Candidate>,
    /// The same for each further mask.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub later_masks: Vec<Vec<Candidate>>,
}

/// A token that may stand for a mask.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// Its id.
    pub id: u32,
    /// Its text.
    pub token: String,
    /// Its probability.
    pub score: f32,
}

loadable!(MaskFiller);

impl MaskFiller {
    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Self> {
        let opened = Opened::new(checkpoint)?;
        let head = opened.family.language_head.clone().filter(|_| opened.family.architecture.decoder.is_none());
        let head = opened.head(&head, &["MaskedLM", "PreTraining"], "fill masks")?;
        let batched = Batched::load(&opened, &head, options)?;
        let mask =
            batched.tokenizer.mask_token().ok_or_else(|| error!(Checkpoint, "the tokenizer has no mask token"))?;
        Ok(Self { batched, mask })
    }

    /// How this model writes a mask, such as `[MASK]`.
    pub fn mask_token(&self) -> &str {
        &self.mask.0
    }

    /// The candidates for each text's masks.
    pub fn fill(&self, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Filling>> {
        let (batched, (name, mask)) = (&self.batched, &self.mask);
        let prepare = |text: &str| {
            let sequence = batched.sequence(&batched.tokenizer.frame(batched.tokenizer.encode(text)?, None)?);
            let rows: Vec<_> = (0..sequence.ids.len()).filter(|&row| sequence.ids[row] == *mask).collect();
            ensure!(!rows.is_empty(), Input, "there is no mask token; this model's is {name}");
            Ok((vec![each_row(sequence, rows)], ()))
        };
        let filling = |(), results: Vec<Vec<f32>>| {
            let rows = results[0].chunks(batched.runner.model.vocabulary);
            let mut masks: Vec<_> = rows.map(|row| self.best(row)).collect::<Result<_>>()?;
            Ok(Filling { candidates: masks.remove(0), later_masks: masks })
        };
        batched.run(texts, Output::Probabilities, prepare, filling)?.into_iter().collect()
    }

    fn best(&self, probabilities: &[f32]) -> Result<Vec<Candidate>> {
        let mut best = Vec::<(u32, f32)>::new();
        for (id, &score) in (0..).zip(probabilities) {
            if best.get(CANDIDATES - 1).is_none_or(|worst| score > worst.1) {
                best.insert(best.partition_point(|other| other.1 >= score), (id, score));
                best.truncate(CANDIDATES);
            }
        }
        best.into_iter()
            .map(|(id, score)| Ok(Candidate { id, token: self.batched.tokenizer.decode(&[id], true)?, score }))
            .collect()
    }
}
