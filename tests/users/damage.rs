//! Checkpoints with random damage give an error or a sound result: never a panic, a hang or a huge allocation.

use headwise::{Embedder, GenerateOptions, Generator, Model};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::folder::{Folder, files_under, weights};

const TEXT: &str = "René's bees 🍐 wait.";

#[derive(Debug, Clone)]
enum Damage {
    /// Replaces any value in a JSON file or in a safetensors header.
    Replace(Index, Value),
    /// Sets a byte. Half of these fall near the ends, where the structure is.
    Byte(Index, bool, u8),
    Cut(Index),
}

fn damage() -> impl Strategy<Value = Damage> {
    let values = json!([
        null, true, false, 0, 1, 2, 3, 7, 95, 97, 1024, 65_536, 1 << 21, u32::MAX, u64::MAX, -1, 0.5, 1e-40, 1e300,
        "", "x", "../x", "F32", [], [0], [[]], {}, {"type": "x"},
    ]);
    let values = select(values.as_array().unwrap().clone());
    prop_oneof![
        8 => (any::<Index>(), values).prop_map(|(at, value)| Damage::Replace(at, value)),
        2 => any::<(Index, bool, u8)>().prop_map(|(at, near_ends, byte)| Damage::Byte(at, near_ends, byte)),
        1 => any::<Index>().prop_map(Damage::Cut),
    ]
}

/// Where the values are, taking only the first few of a vocabulary.
fn pointers(value: &Value, at: String) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(object) => object.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(array) => array.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect(),
        _ => Vec::new(),
    };
    let kept = if children.len() > 80 { 4 } else { children.len() };
    let escaped = |key: String| format!("{at}/{}", key.replace('~', "~0").replace('/', "~1"));
    let inner = children.into_iter().take(kept).flat_map(|(key, child)| pointers(child, escaped(key)));
    inner.chain([at.clone()]).collect()
}

fn replaced(json: &[u8], at: Index, value: &Value) -> Vec<u8> {
    let mut whole: Value = serde_json::from_slice(json).unwrap();
    let pointer = at.get(&pointers(&whole, String::new())).clone();
    *whole.pointer_mut(&pointer).unwrap() = value.clone();
    whole.to_string().into()
}

fn damaged(name: &str, mut bytes: Vec<u8>, damage: &Damage) -> Vec<u8> {
    let size = bytes.len();
    match damage {
        Damage::Replace(at, value) if name.ends_with(".json") => return replaced(&bytes, *at, value),
        Damage::Replace(at, value) if name.ends_with(".safetensors") => {
            let (length, rest) = bytes.split_first_chunk().unwrap();
            let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
            let header = replaced(header, *at, value);
            return [&(header.len() as u64).to_le_bytes(), &header[..], data].concat();
        }
        Damage::Replace(at, value) => drop(bytes.splice(at.index(size)..at.index(size), value.to_string().bytes())),
        Damage::Byte(at, true, byte) => bytes[(size * 4096 - 2048 + at.index(4096)) % size] = *byte,
        Damage::Byte(at, false, byte) => bytes[at.index(size)] = *byte,
        Damage::Cut(at) => bytes.truncate(at.index(size)),
    }
    bytes
}

fn check(models: &[impl AsRef<str>], cases: u32, try_out: fn(&Folder) -> headwise::Result<()>) {
    let files = models
        .iter()
        .map(AsRef::as_ref)
        .flat_map(|model| files_under(&weights(model)).into_iter().map(move |file| (model, file)));
    let files = files.filter(|(_, file)| !file.starts_with("golden"));
    // The configuration reaches the most code.
    let files = files.flat_map(|file| vec![file.clone(); if file.1 == "config.json" { 3 } else { 1 }]);
    let files: Vec<_> = files.map(|(model, file)| (model.to_owned(), file)).collect();
    let config = Config { cases, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&(select(files), damage()), |((model, file), damage)| {
        let folder = Folder::copy_of(&model);
        let bytes = damaged(&file, folder.read(&file), &damage);
        let result = try_out(&folder.with(&file, bytes));
        // These two would mean that the damage got past the host.
        let unchecked = matches!(result, Err(headwise::Error::Gpu(_) | headwise::Error::DeviceLost(_)));
        prop_assert!(!unchecked, "{result:?}");
        Ok(())
    });
    outcome.unwrap();
}

fn all_models() -> Vec<String> {
    let configs = files_under(&weights("")).into_iter();
    configs
        .filter_map(|file| Some(file.strip_suffix("/config.json")?.to_owned()))
        .filter(|name| !name.contains('/'))
        .collect()
}

fn load(folder: &Folder) -> headwise::Result<()> {
    let model = Model::load(folder)?;
    model.tokens(&model.tokenize(TEXT, None)?.ids).map(drop)
}

fn embed(folder: &Folder) -> headwise::Result<()> {
    let embedder = Embedder::load(folder)?;
    let vector = &embedder.embed(&[TEXT])?[0].vector;
    assert!(vector.len() == embedder.dimensions() && vector.iter().all(|value| value.is_finite()));
    Ok(())
}

fn generate(folder: &Folder) -> headwise::Result<()> {
    let mut options = GenerateOptions::default();
    options.max_new_tokens = Some(3);
    assert!((1..=3).contains(&Generator::load(folder)?.generate(&[TEXT], &options)?[0].ids.len()));
    Ok(())
}

#[test]
fn any_family_loads_or_is_refused() {
    check(&all_models(), 600, load);
}

#[test]
fn an_embedder_runs_or_is_refused() {
    check(&["bert-embed"], 100, embed);
}

#[test]
#[ignore = "takes minutes"]
fn any_family_loads_or_is_refused_at_length() {
    check(&all_models(), 5000, load);
}

#[test]
#[ignore = "compiles hundreds of shaders"]
fn any_family_embeds_or_is_refused() {
    check(&all_models(), 600, embed);
}

#[test]
#[ignore = "compiles hundreds of shaders"]
fn a_generator_runs_or_is_refused() {
    check(&["gpt2", "qwen2", "t5", "marian", "own-window"], 600, generate);
}
