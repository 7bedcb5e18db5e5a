//! Labels for whole texts: the model's own, or any, by entailment.

use std::collections::HashSet;

use super::LoadOptions;
use super::batched::Batched;
use super::loading::{Opened, loadable};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, ensure, error};
use crate::families;
use crate::transformer::Output;

/// Labels texts.
///
/// ```no_run
/// let nli = headwise::Classifier::load("facebook/bart-large-mnli")?;
/// let topics = nli.zero_shot(&["Rain stopped the match."], &["sport", "cooking"])?;
/// assert_eq!(topics[0].scores[0].0, "sport");
/// # Ok::<(), headwise::Error>(())
/// ```
pub struct Classifier {
    batched: Batched,
    labels: Vec<String>,
    scores: fn(&[f32]) -> Vec<f32>,
}

/// One text's labels.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct Classification {
    /// Each label and its probability, best first. A regression model gives its raw outputs.
    #[serde(serialize_with = "as_map")]
    pub scores: Vec<(String, f32)>,
    /// Whether the text was longer than the model's limit.
    pub truncated: bool,
}

fn as_map<S: serde::Serializer>(scores: &[(String, f32)], serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_map(scores.iter().map(|(label, score)| (label, score)))
}

impl Classification {
    fn new(labels: &[impl AsRef<str>], scores: Vec<f32>, truncated: bool) -> Self {
        let mut scores: Vec<_> = labels.iter().map(|label| label.as_ref().to_owned()).zip(scores).collect();
        scores.sort_by(|a, b| b.1.total_cmp(&a.1));
        Self { scores, truncated }
    }
}

fn sigmoid(logits: &[f32]) -> Vec<f32> {
    logits.iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).collect()
}

fn softmax(logits: &[f32]) -> Vec<f32> {
    let peak = logits.iter().copied().fold(f32::MIN, f32::max);
    let total: f32 = logits.iter().map(|logit| (logit - peak).exp()).sum();
    logits.iter().map(|logit| (logit - peak).exp() / total).collect()
}

loadable!(Classifier);

impl Classifier {
    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Self> {
        let opened = Opened::new(checkpoint)?;
        let head = opened.head(&opened.family.sequence_head, &["SequenceClassification"], "classify")?;
        let labels = families::labels(&opened.config)?;
        let scores = match (opened.config.text_or("problem_type", "")?.as_str(), labels.len()) {
            ("regression", _) => <[f32]>::to_vec,
            ("multi_label_classification", _) | (_, 1) => sigmoid,
            _ => softmax,
        };
        Ok(Self { batched: Batched::load(&opened, &head, options)?, labels, scores })
    }

    /// The model's own labels for each text.
    pub fn classify(&self, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Classification>> {
        let batched = &self.batched;
        let prepare = |text: &str| {
            let (framed, truncated) = batched.tokenizer.fit(text, batched.max_length)?;
            Ok((vec![batched.whole(&framed)], truncated))
        };
        batched.run(texts, Output::Values, prepare, |truncated, results| {
            Classification::new(&self.labels, (self.scores)(&results[0]), truncated)
        })
    }

    /// With an NLI model: how much each text entails "This example is *label*.", shared out among the labels.
    /// A single label is weighed against its contradiction.
    pub fn zero_shot(
        &self,
        texts: &[impl AsRef<str> + Sync],
        labels: &[impl AsRef<str>],
    ) -> Result<Vec<Classification>> {
        let Batched { tokenizer, max_length, .. } = &self.batched;
        let entailment = self.labels.iter().position(|label| label.to_lowercase().starts_with("entail"));
        let entailment = entailment
            .ok_or_else(|| error!(Unsupported, "zero-shot labels need an NLI model, with a label `entailment`"))?;
        let contradiction = if entailment == 0 { self.labels.len() - 1 } else { 0 };
        let distinct: HashSet<_> = labels.iter().map(AsRef::as_ref).filter(|label| !label.is_empty()).collect();
        ensure!(
            !labels.is_empty() && distinct.len() == labels.len(),
            Options,
            "labels must be given, none of them empty or twice"
        );
        let hypotheses = labels.iter().map(|label| tokenizer.encode(&format!("This example is {}.", label.as_ref())));
        let hypotheses: Vec<_> = hypotheses.collect::<Result<_>>()?;
        let longest = hypotheses.iter().map(tokenizers::Encoding::len).max().unwrap_or(0) + tokenizer.frame_size(true);
        ensure!(longest < *max_length, Options, "a label leaves none of the model's {max_length} tokens for the text");

        let prepare = |text: &str| {
            let premise = tokenizer.encode(text)?;
            let job = |hypothesis: &tokenizers::Encoding| {
                let mut premise = premise.clone();
                premise.truncate(
                    max_length - tokenizer.frame_size(true) - hypothesis.len(),
                    0,
                    tokenizers::TruncationDirection::Right,
                );
                premise.set_overflowing(Vec::new());
                Ok(self.batched.whole(&tokenizer.frame(premise, Some(hypothesis.clone()))?))
            };
            Ok((hypotheses.iter().map(job).collect::<Result<_>>()?, premise.len() + longest > *max_length))
        };
        self.batched.run(texts, Output::Values, prepare, |truncated, results| {
            let mut logits: Vec<_> = results.iter().map(|logits| logits[entailment]).collect();
            if let [only] = &results[..] {
                logits.push(only[contradiction]);
            }
            Classification::new(labels, softmax(&logits), truncated)
        })
    }
}
