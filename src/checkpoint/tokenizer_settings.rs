//! What `tokenizer_config.json` and its older companions change in a tokenizer, as transformers 5 applies it.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::{sequence::Sequence, whitespace::WhitespaceSplit};
use tokenizers::{AddedToken, ModelWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper, Tokenizer};

use super::contained::contained;
use super::{Checkpoint, Config};
use crate::error::{Result, ensure, error};

pub const SPECIAL_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
const SPECIAL_LISTS: [&str; 2] = ["additional_special_tokens", "extra_special_tokens"];

/// Newer checkpoints describe all added tokens under this key, and then their older files do not count.
const ADDED: &str = "added_tokens_decoder";

pub fn read(checkpoint: &Checkpoint) -> Result<Config> {
    let mut settings = checkpoint.optional_config("tokenizer_config.json")?;
    settings.refuse("truncation_side", "right")?;
    settings.refuse("word_tokenizer_type", Value::Null)?;
    settings.refuse("fix_mistral_regex", false)?;
    if settings.raw(ADDED).is_none() {
        let older = checkpoint.optional_config("special_tokens_map.json")?;
        settings.overwrite(&older, &[&SPECIAL_TOKENS[..], &SPECIAL_LISTS].concat());
    }
    Ok(settings)
}

/// A token is stored as a string or as an object.
fn content(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

pub fn special_token<'a>(settings: &'a Config, name: &str) -> Option<&'a str> {
    content(settings.raw(name)?)
}

/// The tokenizer's class, or else the model's: `bert` for `BertTokenizerFast`, `m2m100` for `m2m_100`.
pub fn class(checkpoint: &Checkpoint, settings: &Config) -> Result<String> {
    let name: String = match settings.optional("tokenizer_class")? {
        Some(name) => name,
        None => {
            let model = checkpoint.config("config.json")?;
            model.or("tokenizer_class", model.get("model_type")?)?
        }
    };
    Ok(name.trim_end_matches("Fast").trim_end_matches("Tokenizer").replace(['_', '-'], "").to_lowercase())
}

pub fn apply(checkpoint: &Checkpoint, settings: &Config, tokenizer: &mut Tokenizer) -> Result<()> {
    let random = matches!(tokenizer.get_model(), ModelWrapper::BPE(model) if model.dropout.is_some_and(|p| p > 0.0));
    ensure!(!random, Unsupported, "tokenizer.json: `dropout` is not supported");
    match class(checkpoint, settings)?.as_str() {
        "bert" | "distilbert" | "electra" | "mpnet" => set_casing(settings, tokenizer)?,
        "gpt2" | "roberta" | "bart" => set_prefix_space(settings, tokenizer)?,
        "llama" => set_word_marks(settings, tokenizer)?,
        "t5" => split_at_white_space(tokenizer),
        _ => {}
    }
    // Without a frame of its own, such as from vocab.json, these two would give it one.
    if tokenizer.get_post_processor().is_none() && checkpoint.find("tokenizer.json")?.is_none() {
        settings.refuse("add_bos_token", false)?;
        settings.refuse("add_eos_token", false)?;
    }
    tokenizer.set_encode_special_tokens(settings.or("split_special_tokens", false)?);
    add_tokens(checkpoint, settings, tokenizer)
}

fn changed<T>(change: impl FnOnce() -> tokenizers::Result<T>) -> Result<()> {
    contained(change).map(drop).map_err(|cause| error!(Checkpoint, "the tokenizer's settings do not apply: {cause}"))
}

fn set_casing(settings: &Config, tokenizer: &mut Tokenizer) -> Result<()> {
    let Some(&NormalizerWrapper::BertNormalizer(mut normalizer)) = tokenizer.get_normalizer() else { return Ok(()) };
    normalizer.lowercase = settings.or("do_lower_case", normalizer.lowercase)?;
    normalizer.handle_chinese_chars = settings.or("tokenize_chinese_chars", normalizer.handle_chinese_chars)?;
    normalizer.strip_accents = settings.optional("strip_accents")?.or(normalizer.strip_accents);
    changed(|| tokenizer.with_normalizer(Some(normalizer)))
}

fn set_prefix_space(settings: &Config, tokenizer: &mut Tokenizer) -> Result<()> {
    let Some(space) = settings.optional("add_prefix_space")? else { return Ok(()) };
    if let Some(&PreTokenizerWrapper::ByteLevel(bytes)) = tokenizer.get_pre_tokenizer() {
        tokenizer.with_pre_tokenizer(Some(bytes.add_prefix_space(space)));
    }
    if let Some(PostProcessorWrapper::Roberta(frame)) = tokenizer.get_post_processor().cloned() {
        tokenizer.with_post_processor(Some(frame.add_prefix_space(space)));
    }
    Ok(())
}

/// Llama 2's `tokenizer.json` puts a space after every special token, which only `legacy` checkpoints want.
fn set_word_marks(settings: &Config, tokenizer: &mut Tokenizer) -> Result<()> {
    if !matches!(tokenizer.get_model(), ModelWrapper::BPE(model) if model.byte_fallback) {
        return Ok(());
    }
    let scheme = match (settings.or("add_prefix_space", true)?, settings.or("legacy", false)?) {
        (false, _) => PrependScheme::Never,
        (true, false) => PrependScheme::First,
        (true, true) => PrependScheme::Always,
    };
    let decoder = json!({"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": u8::from(scheme != PrependScheme::Never), "stop": 0},
    ]});
    changed(|| {
        tokenizer.with_decoder(Some(serde_json::from_str::<tokenizers::DecoderWrapper>(&decoder.to_string())?));
        tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
        tokenizer.with_normalizer(None::<NormalizerWrapper>)
    })
}

/// flan-T5's `tokenizer.json` would make a token of a space at the end, or beside a special token.
fn split_at_white_space(tokenizer: &mut Tokenizer) {
    if let Some(marks @ PreTokenizerWrapper::Metaspace(_)) = tokenizer.get_pre_tokenizer().cloned() {
        tokenizer.with_pre_tokenizer(Some(Sequence::new(vec![WhitespaceSplit.into(), marks])));
    }
}

fn added_token(stored: &Value, special: bool) -> Option<AddedToken> {
    let flag = |name: &str, default| stored[name].as_bool().unwrap_or(default);
    let special = special || flag("special", false);
    let token = AddedToken::from(content(stored)?, special).normalized(flag("normalized", !special));
    Some(token.single_word(flag("single_word", false)).lstrip(flag("lstrip", false)).rstrip(flag("rstrip", false)))
}

fn add_tokens(checkpoint: &Checkpoint, settings: &Config, tokenizer: &mut Tokenizer) -> Result<()> {
    let listed = SPECIAL_LISTS.iter().filter_map(|key| settings.raw(key)?.as_array()).flatten();
    let named = SPECIAL_TOKENS.iter().filter_map(|key| settings.raw(key)).chain(listed);
    let named: Vec<_> = named.filter_map(|stored| added_token(stored, true)).collect();
    let names: HashSet<_> = named.iter().map(|token| token.content.as_str()).collect();
    let is_added = |tokenizer: &Tokenizer, text: &str| tokenizer.get_added_vocabulary().get_vocab().contains_key(text);

    let (file, stored): (_, BTreeMap<u32, Value>) = match settings.optional(ADDED)? {
        Some(stored) => ("tokenizer_config.json", stored),
        None => {
            let ids: BTreeMap<String, u32> = checkpoint.optional_config("added_tokens.json")?.whole()?;
            let new = ids.into_iter().filter(|(text, _)| !is_added(tokenizer, text));
            ("added_tokens.json", new.map(|(text, id)| (id, text.into())).collect())
        }
    };
    let mut added = Vec::new();
    for (&id, stored) in &stored {
        let token = added_token(stored, content(stored).is_some_and(|text| names.contains(text)));
        let token = token.ok_or_else(|| error!(Checkpoint, "{file}: the added token {id} has no `content`"))?;
        added.push((tokenizer.token_to_id(&token.content).is_none().then_some(id), token));
    }
    changed(|| tokenizer.add_tokens(added.iter().map(|(_, token)| token.clone())))?;
    for (id, text) in added.iter().filter_map(|(new_id, token)| Some(((*new_id)?, &token.content))) {
        let follows = tokenizer.token_to_id(text) == Some(id);
        ensure!(follows, Checkpoint, "{file}: the added token `{text}` has id {id}, which is not the next free one");
    }

    let plain = |token: &&AddedToken| !is_added(tokenizer, &token.content);
    let known = named.iter().filter(plain).filter(|token| tokenizer.token_to_id(&token.content).is_some());
    let known: Vec<_> = known.cloned().collect();
    changed(|| tokenizer.add_special_tokens(known))
}
