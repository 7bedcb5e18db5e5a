//! Scoring texts against a query with a cross-encoder.

use tokenizers::Encoding;

use super::LoadOptions;
use super::batched::Batched;
use super::loading::{Opened, loadable};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, ensure};
use crate::families;
use crate::transformer::Output;

/// Scores how well texts answer a query.
///
/// ```no_run
/// let reranker = headwise::Reranker::load("cross-encoder/ms-marco-MiniLM-L6-v2")?;
/// let mut ranked = reranker.rerank("When does the ferry leave?", &["At seven.", "Apples keep well."])?;
/// ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
/// # Ok::<(), headwise::Error>(())
/// ```
pub struct Reranker(Batched);

/// One text's score.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct Ranking {
    /// The text's place among the inputs.
    pub index: usize,
    /// The model's raw logit. Higher is better.
    pub score: f32,
    /// Whether the query and the text together were longer than the model's limit.
    pub truncated: bool,
}

loadable!(Reranker);

impl Reranker {
    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Self> {
        let opened = Opened::new(checkpoint)?;
        let head = opened.head(&opened.family.sequence_head, &["SequenceClassification"], "rerank")?;
        let labels = families::labels(&opened.config)?.len();
        ensure!(labels == 1, Unsupported, "a reranker has one output, but this model has {labels} labels");
        Ok(Self(Batched::load(&opened, &head, options)?))
    }

    /// A score for each text, in input order.
    pub fn rerank(&self, query: &str, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Ranking>> {
        let query = self.0.tokenizer.encode(query)?;
        self.score(texts, |text| Ok((query.clone(), text.as_ref())))
    }

    /// A score for each pair of a query and a text, in input order. Different queries share batches.
    pub fn rerank_pairs(&self, pairs: &[(impl AsRef<str> + Sync, impl AsRef<str> + Sync)]) -> Result<Vec<Ranking>> {
        self.score(pairs, |(query, text)| Ok((self.0.tokenizer.encode(query.as_ref())?, text.as_ref())))
    }

    fn score<Item: Sync>(
        &self,
        items: &[Item],
        query_and_text: impl Fn(&Item) -> Result<(Encoding, &str)> + Sync,
    ) -> Result<Vec<Ranking>> {
        let Batched { tokenizer, max_length, .. } = &self.0;
        let prepare = |item: &Item| {
            let (query, text) = query_and_text(item)?;
            let (framed, truncated) = tokenizer.fit_encoded(query, Some(tokenizer.encode(text)?), *max_length)?;
            Ok((vec![self.0.whole(&framed)], truncated))
        };
        let scores =
            self.0.run_items(items, Output::Values, prepare, |truncated, results| (results[0][0], truncated))?;
        Ok(scores
            .into_iter()
            .enumerate()
            .map(|(index, (score, truncated))| Ranking { index, score, truncated })
            .collect())
    }
}
