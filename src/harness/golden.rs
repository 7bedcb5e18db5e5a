//! Runs the tiny checkpoints, and compares layer by layer with the stored outputs of independent implementations.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::compare::{self, Verdict};
use super::{WEIGHTS, tiny};
use crate::checkpoint::{Checkpoint, Tensors};
use crate::error::{Result, error};
use crate::{
    Answerer, Classifier, Device, DeviceOptions, Embedder, GenerateOptions, Generator, KernelPath, LoadOptions,
    MaskFiller, Matrix, Model, Precision, Reranker, Scorer, Sequence, Tagger, Task,
};

#[derive(Deserialize)]
struct Golden {
    inputs: Vec<Input>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Input {
    text: String,
    ids: Vec<u32>,
    #[serde(default)]
    target_ids: Vec<u32>,
    relations: Option<Vec<Vec<u32>>>,
}

#[derive(Deserialize)]
struct Case {
    task: String,
    texts: Vec<String>,
    options: Map<String, Value>,
    expect: Value,
}

/// One way to run the checkpoints.
#[derive(Clone)]
pub struct Setup {
    pub name: String,
    pub device: DeviceOptions,
    pub precision: Precision,
}

impl Setup {
    /// Every kernel path of an adapter in `auto`, its fastest in `f32`, and WebGPU's default limits with all checks on.
    /// In each, working memory starts as NaN.
    pub fn all(device: &DeviceOptions) -> Result<Vec<Self>> {
        let paths = Device::open(&DeviceOptions { kernels: None, ..device.clone() })?.info().available_kernels.clone();
        let on = |path, precision| Self {
            name: format!("{path}/{precision}"),
            device: DeviceOptions { kernels: Some(path), poisoned: true, ..device.clone() },
            precision,
        };
        let mut setups: Vec<_> = paths.iter().map(|&path| on(path, Precision::Auto)).collect();
        setups.push(on(paths[0], Precision::F32));
        let mut strict = on(KernelPath::Baseline, Precision::F32);
        strict.name = "default-limits/f32".into();
        (strict.device.default_limits, strict.device.checked) = (true, true);
        setups.push(strict);
        Ok(setups)
    }

    pub fn open(&self) -> Result<LoadOptions> {
        Ok(LoadOptions { device: Some(Device::open(&self.device)?), precision: self.precision, progress: None })
    }
}

pub fn names() -> Vec<&'static str> {
    let golden = WEIGHTS.dirs().filter(|folder| folder.contains(folder.path().join("golden.json")));
    golden.filter_map(|folder| folder.path().to_str()).collect()
}

/// Checks one tiny checkpoint, and names the first layer or result that differs.
pub fn check(name: &str, options: &LoadOptions) -> Verdict {
    let run = || -> Result<Verdict> {
        let checkpoint = Checkpoint::Embedded(tiny(name)?);
        let golden: Golden = checkpoint.config("golden.json")?.whole()?;
        // Relative to a tensor's largest value. Rounding the references' linear layers to f16 moves them by 2.5e-3.
        let tolerance = if options.precision == Precision::F32 { 1e-4 } else { 1e-2 };
        let mut verdicts = layers(&checkpoint, &golden.inputs, options, tolerance)?;
        for (index, case) in golden.cases.iter().enumerate() {
            let got = results(&checkpoint, case, options)?;
            verdicts.push(compare::json(&format!("case {index} ({})", case.task), &got, &case.expect, tolerance));
        }
        Ok(verdicts.into_iter().collect())
    };
    run().map_err(|error| error.to_string())?
}

fn layers(checkpoint: &Checkpoint, inputs: &[Input], options: &LoadOptions, tolerance: f64) -> Result<Vec<Verdict>> {
    let model = Model::from_checkpoint(checkpoint, options)?;
    let mut stored = Tensors::default();
    stored.add_file("golden.safetensors", checkpoint.require("golden.safetensors")?, "")?;
    let compare = |name: &str, got: &[f32]| -> Result<Verdict> {
        let expected = stored.values(name, stored.shape(name).unwrap_or(&[]))?;
        Ok(compare::values(name, got, &expected.into_iter().map(f64::from).collect::<Vec<_>>(), tolerance))
    };
    let mut verdicts = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        let ids = model.tokenize(&input.text, None)?.ids;
        verdicts.push(compare::json(&format!("input {index}'s ids"), &ids.into(), &input.ids.clone().into(), 0.0));
        let relations = input.relations.as_ref().map(|rows| rows.concat());
        let sequence = Sequence { target: input.target_ids.clone(), relations, ..Sequence::new(input.ids.clone()) };
        let states = model.hidden_states(&sequence)?;
        for (stack, layers) in [("encoder", &states.encoder), ("decoder", &states.decoder)] {
            for (layer, state) in layers.iter().enumerate() {
                verdicts.push(compare(&format!("{index}.{stack}.{layer}"), &state.values)?);
            }
        }
        if stored.has(&format!("{index}.logits")) {
            verdicts
                .push(compare(&format!("{index}.logits"), &model.logits(std::slice::from_ref(&sequence))?[0].values)?);
        }
        let kinds = ["encoder", "decoder", "cross"].map(|kind| format!("{index}.attention.{kind}"));
        if kinds.iter().any(|name| stored.has(name)) {
            let maps = model.attention(&sequence)?;
            for (name, maps) in
                kinds.iter().zip([maps.encoder, maps.decoder, maps.cross]).filter(|(name, _)| stored.has(name))
            {
                let values: Vec<_> = maps.into_iter().flatten().flat_map(|Matrix { values, .. }| values).collect();
                verdicts.push(compare(name, &values)?);
            }
        }
    }
    Ok(verdicts)
}

fn results(checkpoint: &Checkpoint, case: &Case, options: &LoadOptions) -> Result<Value> {
    fn json(results: impl Serialize) -> Value {
        serde_json::json!(results)
    }
    let texts = &case.texts;
    let text = |key: &str| case.options.get(key).and_then(Value::as_str).unwrap_or_default();
    let generate = |task| {
        let mut settings = case.options.clone();
        settings.retain(|key, _| !["chat", "from", "to"].contains(&key.as_str()));
        let settings =
            GenerateOptions::deserialize(settings).map_err(|cause| error!(Options, "golden.json: {cause}"))?;
        Generator::from_checkpoint(checkpoint, options)?.run(task, texts, &settings).map(json)
    };
    match (case.task.as_str(), case.options.get("labels").and_then(Value::as_array)) {
        ("generate", _) => generate(if case.options.contains_key("chat") { Task::Chat } else { Task::Generate }),
        ("translate", _) => generate(Task::Translate { from: text("from"), to: text("to") }),
        ("summarize", _) => generate(Task::Summarize),
        ("embed", _) => Embedder::from_checkpoint(checkpoint, options)?.embed(texts).map(json),
        ("rerank", _) => Reranker::from_checkpoint(checkpoint, options)?.rerank(text("query"), texts).map(json),
        ("classify", None) => Classifier::from_checkpoint(checkpoint, options)?.classify(texts).map(json),
        ("classify", Some(labels)) => {
            let labels: Vec<_> = labels.iter().filter_map(Value::as_str).collect();
            Classifier::from_checkpoint(checkpoint, options)?.zero_shot(texts, &labels).map(json)
        }
        ("tag", _) => {
            let tagged = Tagger::from_checkpoint(checkpoint, options)?.tag(texts)?;
            Ok(tagged.iter().map(|entities| serde_json::json!({"entities": entities})).collect())
        }
        ("answer", _) => Answerer::from_checkpoint(checkpoint, options)?.answer(text("question"), texts).map(json),
        ("fill-mask", _) => MaskFiller::from_checkpoint(checkpoint, options)?.fill(texts).map(json),
        ("score", _) => Scorer::from_checkpoint(checkpoint, options)?.score(texts).map(json),
        (other, _) => Err(error!(Options, "golden.json: there is no task `{other}`")),
    }
}
