//! Sentence embeddings, equal to those of sentence-transformers.

use super::LoadOptions;
use super::batched::{Batched, pick};
use super::embed_modules::{self, Modules};
use super::loading::{Opened, loadable};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, ensure, error};
use crate::transformer::{Job, Output};

/// Turns texts into vectors.
///
/// ```no_run
/// let minilm = headwise::Embedder::load("sentence-transformers/all-MiniLM-L6-v2")?;
/// let vectors = minilm.embed(&["a cat", "a kitten"])?;
/// println!("{}", vectors[0].similarity(&vectors[1]));
/// # Ok::<(), headwise::Error>(())
/// ```
pub struct Embedder {
    batched: Batched,
    modules: Modules,
}

/// How to embed. The names are those of `SentenceTransformer.encode`.
#[derive(Debug, Clone, Default, PartialEq, serde::Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct EmbedOptions {
    /// Text to put before every input, in place of the model's default prompt.
    #[cfg_attr(feature = "cli", arg(long))]
    pub prompt: Option<String>,
    /// One of the model's own prompts, such as `query`.
    #[cfg_attr(feature = "cli", arg(long, conflicts_with = "prompt"))]
    pub prompt_name: Option<String>,
    /// Keeps only so many dimensions.
    #[cfg_attr(feature = "cli", arg(long))]
    pub truncate_dim: Option<usize>,
    /// Scales each vector to length one, after any cut of its dimensions.
    #[cfg_attr(feature = "cli", arg(long))]
    pub normalize: bool,
}

/// One text's vector.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct Embedding {
    /// The vector.
    #[serde(rename = "embedding")]
    pub vector: Vec<f32>,
    /// The tokens that were read, with the prompt and the special ones.
    pub tokens: usize,
    /// Whether the text was longer than the model's limit.
    pub truncated: bool,
}

impl Embedding {
    /// The cosine of the angle between two vectors.
    pub fn similarity(&self, other: &Self) -> f32 {
        let product: f32 = self.vector.iter().zip(&other.vector).map(|(a, b)| a * b).sum();
        product / length(&self.vector) / length(&other.vector)
    }
}

fn length(vector: &[f32]) -> f32 {
    vector.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-12)
}

fn normalize(vector: &mut [f32]) {
    let length = length(vector);
    vector.iter_mut().for_each(|value| *value /= length);
}

loadable!(Embedder);

impl Embedder {
    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Self> {
        let mut opened = Opened::new(checkpoint)?;
        let (modules, head) = embed_modules::read(checkpoint, &mut opened)?;
        let architecture = &mut opened.family.architecture;
        architecture.decoder.take_if(|_| architecture.encoder.is_some());
        let mut batched = Batched::load(&opened, &head, options)?;
        if let Some(stated) = modules.max_length {
            batched.max_length = stated.min(batched.runner.model.first_stack().max_positions.unwrap_or(stated));
        }
        Ok(Self { batched, modules })
    }

    /// The length of a vector.
    pub fn dimensions(&self) -> usize {
        self.batched.runner.model.result_width().min(self.modules.dimensions.unwrap_or(usize::MAX))
    }

    /// The number of tokens at which a text is cut.
    pub fn max_length(&self) -> usize {
        self.batched.max_length
    }

    /// A vector for each text, with the model's default prompt.
    pub fn embed(&self, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Embedding>> {
        self.embed_with(texts, &EmbedOptions::default())
    }

    /// A vector for each text.
    pub fn embed_with(&self, texts: &[impl AsRef<str> + Sync], options: &EmbedOptions) -> Result<Vec<Embedding>> {
        let Self { batched, modules } = self;
        let dimensions = options.truncate_dim.unwrap_or(self.dimensions());
        let width = batched.runner.model.result_width();
        ensure!(
            (1..=width).contains(&dimensions),
            Options,
            "{dimensions} dimensions were asked for, of the model's {width}"
        );
        let fit = |text: String| {
            batched.tokenizer.fit(&if modules.lowercase { text.to_lowercase() } else { text }, batched.max_length)
        };
        let prompt = self.prompt(options)?;
        let mut skipped = 0;
        if modules.skip_prompt && !prompt.is_empty() {
            let (framed, _) = fit(prompt.to_owned())?;
            skipped = framed.len() - usize::from(framed.get_special_tokens_mask().last() == Some(&1));
        }
        let prepare = |text: &str| {
            let (framed, truncated) = fit([prompt, text].concat())?;
            let picks = vec![pick(skipped.min(framed.len().saturating_sub(1))..framed.len())];
            Ok((vec![Job { sequence: batched.sequence(&framed), picks }], (framed.len(), truncated)))
        };
        batched.run(texts, Output::Values, prepare, |(tokens, truncated), mut results| {
            let mut vector = results.swap_remove(0);
            if modules.normalize {
                normalize(&mut vector);
            }
            vector.truncate(dimensions);
            if options.normalize {
                normalize(&mut vector);
            }
            Embedding { vector, tokens, truncated }
        })
    }

    fn prompt<'a>(&'a self, options: &'a EmbedOptions) -> Result<&'a str> {
        let prompts = &self.modules.prompts;
        match (&options.prompt, options.prompt_name.as_ref().or(self.modules.default_prompt.as_ref())) {
            (Some(prompt), _) => Ok(prompt),
            (None, Some(name)) => match prompts.get(name) {
                Some(prompt) => Ok(prompt),
                // sentence-transformers gives every model these two.
                None if name == "query" || name == "document" => Ok(""),
                None => Err(error!(
                    Options,
                    "the model has no prompt `{name}`; it has {:?}",
                    prompts.keys().collect::<Vec<_>>()
                )),
            },
            (None, None) => Ok(""),
        }
    }
}
