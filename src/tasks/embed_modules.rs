//! The sentence-transformers files: what follows the Transformer, the prompts and the length limit.

use std::collections::BTreeMap;

use super::loading::Opened;
use crate::checkpoint::{Checkpoint, Config};
use crate::error::{Result, ensure, error};
use crate::transformer::architecture::{Activation, Dense, Head, Linear, Pooling};

/// Each mode with its name in version 6 and its flag in earlier ones, in the order that those concatenate.
const MODES: [(Pooling, &str, &str); 6] = [
    (Pooling::First, "cls", "pooling_mode_cls_token"),
    (Pooling::Max, "max", "pooling_mode_max_tokens"),
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::SumOverRoot, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Pooling::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Pooling::Last, "lasttoken", "pooling_mode_lasttoken"),
];

const MAX_MODULES: usize = 32;

#[derive(Default)]
pub struct Modules {
    pub normalize: bool,
    /// Whether the prompt's tokens stay out of the pooling.
    pub skip_prompt: bool,
    pub lowercase: bool,
    pub max_length: Option<usize>,
    pub dimensions: Option<usize>,
    pub prompts: BTreeMap<String, String>,
    pub default_prompt: Option<String>,
}

#[derive(serde::Deserialize)]
struct Listed {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

/// Also adds the Dense modules' tensors to `opened`.
pub fn read(checkpoint: &Checkpoint, opened: &mut Opened<'_>) -> Result<(Modules, Head)> {
    if checkpoint.find("modules.json")?.is_none() {
        let classes: Vec<String> = opened.config.or("architectures", Vec::new())?;
        let causal = classes.first().is_some_and(|class| class.ends_with("ForCausalLM"));
        return Ok((
            Modules::default(),
            Head { pooling: vec![if causal { Pooling::Last } else { Pooling::Mean }], steps: Vec::new() },
        ));
    }
    let mut modules = settings(checkpoint)?;
    let mut head = Head { pooling: Vec::new(), steps: Vec::new() };
    let listed: Vec<Listed> = checkpoint.config("modules.json")?.whole()?;
    ensure!(listed.len() <= MAX_MODULES, Unsupported, "modules.json has more than {MAX_MODULES} modules");
    for (index, Listed { path, class }) in listed.into_iter().enumerate() {
        let config = || checkpoint.config(&format!("{path}/config.json"))?.object();
        let name = class.strip_prefix("sentence_transformers.").and_then(|class| class.rsplit('.').next());
        match (index, name) {
            (0, Some("Transformer")) if path.is_empty() => {}
            (1, Some("Pooling")) => {
                let config = config()?;
                modules.skip_prompt = !config.or("include_prompt", true)?;
                head.pooling = pooling(&config)?;
            }
            (2.., Some("Dense")) if !modules.normalize => {
                opened.tensors.add_folder(checkpoint, &format!("{path}/"))?;
                head.steps.push(dense(&config()?, &path)?);
            }
            (2.., Some("Normalize")) => modules.normalize = true,
            (2.., Some("Dropout")) => {}
            _ => {
                return Err(error!(
                    Unsupported,
                    "modules.json: `{class}` at `{path}` is not supported as module {index}"
                ));
            }
        }
    }
    ensure!(!head.pooling.is_empty(), Unsupported, "modules.json has no Pooling module");
    Ok((modules, head))
}

fn settings(checkpoint: &Checkpoint) -> Result<Modules> {
    let transformer = checkpoint.optional_config("sentence_bert_config.json")?;
    transformer.refuse("transformer_task", "feature-extraction")?;
    for key in ["model_args", "tokenizer_args", "config_args", "processing_kwargs"] {
        transformer.refuse(key, serde_json::json!({}))?;
    }
    if let Some(modalities) = transformer.section("modality_config") {
        modalities.only(&["text"])?;
        modalities.section("text").map_or(Ok(()), |text| text.refuse("method_output_name", "last_hidden_state"))?;
    }
    let model = checkpoint.optional_config("config_sentence_transformers.json")?;
    model.refuse("model_type", "SentenceTransformer")?;
    let size = |config: &Config, key| config.raw(key).map(|_| config.size(key)).transpose();
    Ok(Modules {
        lowercase: transformer.or("do_lower_case", false)?,
        max_length: size(&transformer, "max_seq_length")?,
        dimensions: size(&model, "truncate_dim")?,
        prompts: model.or("prompts", BTreeMap::new())?,
        default_prompt: model.optional("default_prompt_name")?,
        ..Modules::default()
    })
}

fn pooling(config: &Config) -> Result<Vec<Pooling>> {
    let names: Vec<String> = match config.raw("pooling_mode") {
        Some(serde_json::Value::String(name)) => vec![name.clone()],
        Some(_) => config.get("pooling_mode")?,
        None => {
            let named = |(_, name, flag): &(_, &str, &str)| Ok(config.or(flag, false)?.then(|| (*name).to_owned()));
            MODES.iter().map(named).filter_map(Result::transpose).collect::<Result<_>>()?
        }
    };
    ensure!(names.len() <= MODES.len(), Unsupported, "{}: `pooling_mode` lists too many modes", config.name);
    let mode = |name: &String| {
        let found = MODES.iter().find(|(_, known, _)| known == name).map(|(mode, ..)| *mode);
        found.ok_or_else(|| error!(Unsupported, "{}: the pooling mode `{name}` is not supported", config.name))
    };
    if names.is_empty() { Ok(vec![Pooling::Mean]) } else { names.iter().map(mode).collect() }
}

fn dense(config: &Config, path: &str) -> Result<Dense> {
    config.refuse("use_residual", false)?;
    config.refuse("module_input_name", "sentence_embedding")?;
    config.refuse("module_output_name", "sentence_embedding")?;
    let class = config.text_or("activation_function", "Tanh")?;
    let activation = match class.rsplit('.').next() {
        Some("Identity") => Activation::Identity,
        Some("Tanh") => Activation::Tanh,
        Some("ReLU") => Activation::Relu,
        Some("GELU") => Activation::Gelu,
        Some("SiLU") => Activation::Silu,
        _ => return Err(error!(Unsupported, "{}: the activation `{class}` is not supported", config.name)),
    };
    let bias = config.or("bias", true)?.then(|| format!("{path}/linear.bias"));
    Ok(Linear::new(format!("{path}/linear.weight"), bias, config.size("out_features")?).then(activation))
}
