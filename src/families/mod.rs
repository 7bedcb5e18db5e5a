//! A family is data: its `config.json` and tensor names become an [`Architecture`]. Knows nothing of the GPU.

mod bart;
mod bert;
mod big_bird;
mod distilbert;
mod gpt2;
mod limits;
mod llama;
mod modernbert;
mod mpnet;
mod own;
mod rotary;
mod t5;

use serde_json::Value;

use crate::checkpoint::{Config, Tensors};
use crate::error::{Result, ensure, error};
use crate::transformer::architecture::{Activation, Architecture, Head, Heads, Linear, Norm, NormKind};

/// A model, and the heads that checkpoints of its family may have.
pub struct Family {
    pub architecture: Architecture,
    /// Logits over the vocabulary: of the next token, or in an encoder, of a masked one.
    pub language_head: Option<Head>,
    pub sequence_head: Option<Head>,
    pub token_head: Option<Head>,
    /// Logits for the start and the end of an answer.
    pub span_head: Option<Head>,
    pub languages: Languages,
}

/// How a model is told what to translate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Languages {
    /// By a prefix from `task_specific_params`.
    TaskPrefix,
    /// By `>>tag<<` before the source, if it knows several target languages.
    TargetTag,
    /// By a tag before the source, and another as the first new token.
    SourceAndTargetTags,
}

impl From<Architecture> for Family {
    fn from(architecture: Architecture) -> Self {
        let (language_head, sequence_head, token_head, span_head) = (None, None, None, None);
        Self { architecture, language_head, sequence_head, token_head, span_head, languages: Languages::TaskPrefix }
    }
}

type Describe = fn(&Config, &Tensors) -> Result<Family>;

const FAMILIES: &[(&str, Describe)] = &[
    ("bart", bart::bart),
    ("bert", bert::bert),
    ("big_bird", big_bird::big_bird),
    ("distilbert", distilbert::distilbert),
    ("gpt2", gpt2::gpt2),
    ("headwise", own::own),
    ("llama", llama::llama),
    ("m2m_100", bart::m2m_100),
    ("marian", bart::marian),
    ("modernbert", modernbert::modernbert),
    ("mpnet", mpnet::mpnet),
    ("qwen2", llama::qwen2),
    ("qwen3", llama::qwen3),
    ("roberta", bert::roberta),
    ("t5", t5::t5),
    ("xlm-roberta", bert::roberta),
];

/// Finds the family, so that an unknown one is refused before its weights are fetched.
pub fn find(config: &Config) -> Result<impl Fn(&Config, &Tensors) -> Result<Family> + use<>> {
    let name: String = config.get("model_type")?;
    let (_, describe) = FAMILIES.iter().find(|(known, _)| *known == name).ok_or_else(|| {
        let known: Vec<_> = FAMILIES.iter().map(|(name, _)| *name).collect();
        error!(Unsupported, "the model type `{name}` is not supported; headwise has {}", known.join(", "))
    })?;
    config.refuse("quantization_config", Value::Null)?;
    config.refuse("add_cross_attention", false)?;
    let own_code = config.section("auto_map").is_some_and(|map| map.keys().any(|class| class.starts_with("AutoModel")));
    ensure!(!own_code, Unsupported, "config.json: `auto_map` asks for the repository's own model code");
    Ok(move |config: &Config, tensors: &Tensors| {
        let family = describe(config, tensors)?;
        limits::check(&family.architecture)?;
        Ok(family)
    })
}

/// The names of a classifier's outputs.
pub fn labels(config: &Config) -> Result<Vec<String>> {
    let Some(names) = config.section("id2label") else {
        return Ok((0..config.size_or("num_labels", 2)?).map(|index| format!("LABEL_{index}")).collect());
    };
    (0..names.keys().count().max(1)).map(|index| names.get(&index.to_string())).collect()
}

fn layer_count(config: &Config, key: &str) -> Result<usize> {
    let count = config.size(key)?;
    ensure!(count <= 1024, Unsupported, "{}: `{key}` is {count}; the limit is 1024", config.name);
    Ok(count)
}

fn activation(config: &Config, key: &str, default: &str) -> Result<Activation> {
    let name = config.text_or(key, default)?;
    named_activation(&name).ok_or_else(|| error!(Unsupported, "{}: `{key}` = {name} is not supported", config.name))
}

fn named_activation(name: &str) -> Option<Activation> {
    Some(match name {
        "relu" => Activation::Relu,
        "gelu" | "gelu_python" => Activation::Gelu,
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Activation::GeluTanh,
        "silu" | "swish" => Activation::Silu,
        "tanh" => Activation::Tanh,
        "linear" => Activation::Identity,
        _ => return None,
    })
}

/// Heads that share out the model's width.
fn even_heads(config: &Config, key: &str, width: usize) -> Result<Heads> {
    let count = config.size(key)?;
    ensure!(width.is_multiple_of(count), Checkpoint, "the width {width} is not divisible by {count} heads (`{key}`)");
    Ok(heads_of(count, width / count))
}

fn heads_of(count: usize, size: usize) -> Heads {
    Heads { count, key_count: count, size, scale: (size as f32).sqrt().recip() }
}

/// A PyTorch module's place in a `state_dict`, with how its family builds layers.
#[derive(Clone)]
struct Module {
    prefix: String,
    bias: bool,
    norm: NormKind,
    norm_bias: bool,
    epsilon: f32,
}

impl Module {
    /// With LayerNorms, and biases everywhere.
    fn new(prefix: &str, epsilon: f32) -> Self {
        Self { prefix: prefix.to_owned(), bias: true, norm: NormKind::Layer, norm_bias: true, epsilon }
    }

    /// With RMS norms and no biases.
    fn rms(prefix: &str, epsilon: f32) -> Self {
        Self { bias: false, norm: NormKind::Rms, norm_bias: false, ..Self::new(prefix, epsilon) }
    }

    fn at(&self, name: impl std::fmt::Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..self.clone() }
    }

    fn root(&self) -> Self {
        Self { prefix: String::new(), ..self.clone() }
    }

    fn biased(&self, bias: bool) -> Self {
        Self { bias, ..self.clone() }
    }

    fn weight(&self, name: &str) -> String {
        format!("{}{name}.weight", self.prefix)
    }

    fn linear(&self, name: &str, outputs: usize) -> Linear {
        Linear::new(self.weight(name), self.bias.then(|| format!("{}{name}.bias", self.prefix)), outputs)
    }

    fn linears<const N: usize>(&self, names: [&str; N], outputs: usize) -> [Linear; N] {
        names.map(|name| self.linear(name, outputs))
    }

    fn norm(&self, name: &str) -> Norm {
        let bias = self.norm_bias.then(|| format!("{}{name}.bias", self.prefix));
        Norm { kind: self.norm, weight: self.weight(name), bias, epsilon: self.epsilon }
    }
}

/// The matrix of the vocabulary projection: the embeddings if it is tied to them.
fn output_matrix(config: &Config, tied_by_default: bool, words: &str, own: &str) -> Result<String> {
    Ok(if config.or("tie_word_embeddings", tied_by_default)? { words } else { own }.to_owned())
}
