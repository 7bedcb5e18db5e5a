//! Named entities and other spans, from labels on tokens.

use std::ops::Range;

use tokenizers::Encoding;

use super::LoadOptions;
use super::batched::{Batched, each_row};
use super::loading::{Opened, loadable};
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::families;
use crate::transformer::Output;

/// Finds entities in texts of any length.
///
/// ```no_run
/// let ner = headwise::Tagger::load("dslim/bert-base-NER")?;
/// for entity in &ner.tag(&["Ada moved to Lisbon."])?[0] {
///     println!("{}: {}", entity.label, entity.text);
/// }
/// # Ok::<(), headwise::Error>(())
/// ```
pub struct Tagger {
    batched: Batched,
    labels: Vec<String>,
}

/// Adjacent words of one kind.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct Entity {
    /// Its kind, without `B-` or `I-`.
    pub label: String,
    /// The words.
    pub text: String,
    /// Where it starts, in Unicode characters.
    pub start: usize,
    /// Where it ends.
    pub end: usize,
    /// The mean probability of its words' labels.
    pub score: f32,
}

/// A word takes the label of its first token.
struct Word {
    first_token: usize,
    characters: Range<usize>,
}

loadable!(Tagger);

impl Tagger {
    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Self> {
        let opened = Opened::new(checkpoint)?;
        let head = opened.head(&opened.family.token_head, &["TokenClassification"], "tag")?;
        Ok(Self { batched: Batched::load(&opened, &head, options)?, labels: families::labels(&opened.config)? })
    }

    /// The entities of each text.
    pub fn tag(&self, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Vec<Entity>>> {
        let prepare = |text: &str| {
            let tokens = self.batched.tokenizer.encode_with_offsets(text)?;
            let windows = self.batched.windows(None, &tokens)?;
            // A token in an overlap goes to the window in which it is further from the edge.
            let mut borders: Vec<_> =
                windows.windows(2).map(|pair| (pair[0].tokens.end + pair[1].tokens.start) / 2).collect();
            borders.insert(0, 0);
            borders.push(tokens.len());
            let jobs = windows.into_iter().zip(borders.windows(2)).map(|(window, own)| {
                each_row(window.sequence, (own[0]..own[1]).map(|token| window.first_row + token - window.tokens.start))
            });
            let characters: Vec<_> = text.chars().collect();
            Ok((jobs.collect(), (self.words(&tokens, &characters), characters)))
        };
        self.batched.run(texts, Output::Probabilities, prepare, |(words, characters), results| {
            self.entities(&words, &characters, &results.concat())
        })
    }

    fn words(&self, tokens: &Encoding, characters: &[char]) -> Vec<Word> {
        let (ids, mut words) = (tokens.get_word_ids(), Vec::<Word>::new());
        for (index, &(start, end)) in tokens.get_offsets().iter().enumerate() {
            let continues = if self.batched.tokenizer.has_word_pieces() {
                index > 0 && ids[index] == ids[index - 1]
            } else {
                start > 0 && !characters.iter().skip(start - 1).take(2).any(|&character| character == ' ')
            };
            match words.last_mut().filter(|_| continues) {
                Some(word) => word.characters.end = end,
                None => words.push(Word { first_token: index, characters: start..end }),
            }
        }
        words
    }

    fn entities(&self, words: &[Word], characters: &[char], probabilities: &[f32]) -> Vec<Entity> {
        let labelled = words.iter().map(|word| {
            let own = &probabilities[word.first_token * self.labels.len()..][..self.labels.len()];
            let best = (0..own.len()).fold(0, |best, label| if own[label] > own[best] { label } else { best });
            (word, self.labels[best].as_str(), own[best])
        });
        let kind = |label: &'_ str| label.strip_prefix("B-").or(label.strip_prefix("I-")).unwrap_or(label).to_owned();
        let labelled: Vec<_> = labelled.collect();
        let groups =
            labelled.chunk_by(|(_, before, _), (_, label, _)| !label.starts_with("B-") && kind(before) == kind(label));
        let entity = |group: &[(&Word, &str, f32)]| {
            let (start, end) = (group[0].0.characters.start, group[group.len() - 1].0.characters.end);
            let score = group.iter().map(|(_, _, score)| score).sum::<f32>() / group.len() as f32;
            Entity {
                label: kind(group[0].1),
                text: characters.get(start..end).unwrap_or_default().iter().collect(),
                start,
                end,
                score,
            }
        };
        groups.filter(|group| group[0].1 != "O").map(entity).collect()
    }
}
