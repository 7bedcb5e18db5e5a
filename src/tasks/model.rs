//! The level under the tasks: token ids in; hidden states, logits or attention maps out.

use super::LoadOptions;
use super::batched::{Batched, each_row};
use super::loading::{Opened, loadable};
use super::transcript::Transcript;
use crate::checkpoint::Checkpoint;
use crate::error::{Result, ensure};
use crate::transformer::architecture::Head;
use crate::transformer::{AttentionMaps, HiddenStates, Matrix, Output, Sequence};

/// Any supported checkpoint, run on token ids.
///
/// ```
/// let model = headwise::Model::load("weights/t5")?;
/// let sequence = model.tokenize("Good morning.", Some("Guten Morgen."))?;
/// let maps = model.attention(&sequence)?;
/// let first_head = &maps.cross[0][0];
/// assert_eq!((first_head.rows().len(), first_head.columns), (sequence.target.len(), sequence.ids.len()));
/// # Ok::<(), headwise::Error>(())
/// ```
pub struct Model {
    batched: Batched,
    has_logits: bool,
}

/// A token, for showing to people.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Token {
    /// Its entry in the vocabulary, such as `Ġtide`.
    pub entry: String,
    /// The text that it adds. A character that spans tokens goes with the last of them.
    pub text: String,
}

loadable!(Model);

impl Model {
    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Self> {
        let opened = Opened::new(checkpoint)?;
        let stored = |head: &Head| {
            let mut names = head.steps.iter().flat_map(|step| step.linear.bias.iter().chain([&step.linear.weight]));
            names.all(|name| opened.tensors.offers(name))
        };
        let head = opened.family.language_head.clone().filter(stored);
        let has_logits = head.is_some();
        Ok(Self { batched: Batched::load(&opened, &head.unwrap_or(Head::new(Vec::new())), options)?, has_logits })
    }

    /// The ids of `text`. An encoder-decoder's target is its start token, then `target` without its end token.
    pub fn tokenize(&self, text: &str, target: Option<&str>) -> Result<Sequence> {
        let tokenizer = &self.batched.tokenizer;
        let takes_target = self.batched.runner.model.target_stack().is_some();
        ensure!(target.is_none() || takes_target, Options, "only an encoder-decoder takes a target");
        let target = target.map(|target| tokenizer.frame(tokenizer.encode_target(target)?, None)).transpose()?;
        let target = self.batched.shifted(target.as_ref().map_or(&[], |target| target.get_ids()));
        Ok(Sequence { target, ..Sequence::new(tokenizer.ids(text)?) })
    }

    /// What these ids stand for.
    pub fn tokens(&self, ids: &[u32]) -> Result<Vec<Token>> {
        let tokenizer = &self.batched.tokenizer;
        let mut transcript = Transcript::with_special_tokens();
        let token = |&id: &u32| {
            transcript.push(tokenizer, id)?;
            Ok(Token { entry: tokenizer.token(id), text: transcript.take_settled() })
        };
        ids.iter().map(token).collect()
    }

    /// For a Linformer: the number of slots that the encoder's keys are projected to.
    pub fn projected_keys(&self) -> Option<usize> {
        self.batched.runner.model.first_stack().projected_keys()
    }

    /// The states between the layers.
    pub fn hidden_states(&self, sequence: &Sequence) -> Result<HiddenStates> {
        self.batched.runner.model.hidden_states(sequence)
    }

    /// Every layer's and head's attention weights.
    pub fn attention(&self, sequence: &Sequence) -> Result<AttentionMaps> {
        self.batched.runner.model.attention_maps(sequence)
    }

    /// For each sequence, a row of logits over the vocabulary for each token of its last stack.
    pub fn logits(&self, sequences: &[Sequence]) -> Result<Vec<Matrix>> {
        ensure!(self.has_logits, Unsupported, "this checkpoint has no language-model head");
        let runner = &self.batched.runner;
        let jobs = sequences.iter().map(|sequence| {
            let rows = if sequence.target.is_empty() { &sequence.ids } else { &sequence.target };
            Ok(each_row(sequence.clone(), 0..rows.len()))
        });
        let mut logits = Vec::new();
        runner.run(jobs, Output::Values, |values| logits.push(Matrix { columns: runner.model.vocabulary, values }))?;
        Ok(logits)
    }
}
