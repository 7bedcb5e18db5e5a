//! Tokenizers in their older formats, and the settings beside them. Expected ids are transformers 5.27's.

use headwise::Model;
use serde_json::{Value, json};

use crate::command::{fails, headwise};
use crate::folder::{Folder, assert_refused, weights};

const SETTINGS: &str = "tokenizer_config.json";

fn ids(folder: impl AsRef<std::path::Path>, text: &str) -> Vec<u32> {
    Model::load(folder).unwrap().tokenize(text, None).unwrap().ids
}

#[test]
fn added_tokens_join_a_plain_vocabulary() {
    let older = |id: u32| Folder::copy_of("bert-embed").set("added_tokens.json", "beehive", id);
    assert_eq!(ids(older(211), "The Beehive is"), [2, 88, 211, 103, 3]);
    assert_refused(Model::load(older(215)), "`beehive` has id 215");

    let added = json!({"211": {"content": "<ent>", "special": true, "normalized": false}});
    let newer = Folder::copy_of("bert-embed").set(SETTINGS, "added_tokens_decoder", added);
    assert_eq!(ids(newer, "a<ent> <ENT>"), [2, 17, 211, 1, 21, 187, 1, 3]);
}

#[test]
fn the_map_of_special_tokens_counts() {
    let map = json!({"cls_token": {"content": "[MASK]"}, "additional_special_tokens": ["the"]});
    let folder = Folder::copy_of("bert-embed").with("special_tokens_map.json", map.to_string());
    assert_eq!(ids(folder, "other"), [4, 31, 88, 34, 3]);
}

#[test]
fn settings_win_over_tokenizer_json_where_they_do_in_transformers() {
    let with = |model, key, text| ids(Folder::copy_of(model).set(SETTINGS, key, true), text);
    assert_eq!(with("bert-tag", "do_lower_case", "The Bees"), [2, 99, 157, 111, 3]);
    assert_eq!(with("gpt2", "add_prefix_space", "the bees"), [258, 267, 68, 278]);
    assert_eq!(with("gpt2", "add_bos_token", "the bees"), [83, 256, 267, 68, 278]);
    let split = [64, 27, 91, 68, 264, 78, 69, 83, 68, 87, 83, 91, 29];
    assert_eq!(with("gpt2", "split_special_tokens", "a<|endoftext|>"), split);
}

#[test]
fn llama_2_marks_a_word_after_a_special_token_only_if_it_is_legacy() {
    let tokenizer = json!({
        "normalizer": {"type": "Sequence", "normalizers": [
            {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ]},
        "model": {
            "type": "BPE", "merges": ["▁ a"], "byte_fallback": true,
            "vocab": {"<unk>": 0, "<s>": 1, "</s>": 2, "▁": 3, "a": 4, "▁a": 5, "<0xC3>": 6, "<0xA9>": 7},
        },
    });
    for (legacy, expected) in [(false, [5, 2, 4, 6, 7]), (true, [5, 2, 5, 6, 7])] {
        let settings = json!({"tokenizer_class": "LlamaTokenizer", "eos_token": "</s>", "legacy": legacy});
        let folder = Folder::copy_of("llama").with("tokenizer.json", tokenizer.to_string());
        assert_eq!(ids(folder.with(SETTINGS, settings.to_string()), " a</s>aé"), expected);
    }
}

fn with_merges_txt(model: &str) -> Folder {
    let folder = Folder::copy_of(model);
    let pairs = folder.json("tokenizer.json")["model"].take();
    let line = |merge: &Value| match merge.as_str() {
        Some(line) => format!("{line}\n"),
        None => format!("{} {}\n", merge[0].as_str().unwrap(), merge[1].as_str().unwrap()),
    };
    let merges: String = pairs["merges"].as_array().unwrap().iter().map(line).collect();
    let mut vocabulary = pairs["vocab"].clone();
    for added in folder.json("tokenizer.json")["added_tokens"].as_array().unwrap() {
        vocabulary[added["content"].as_str().unwrap()] = added["id"].clone();
    }
    let folder = folder.without("tokenizer.json").with("vocab.json", vocabulary.to_string());
    folder.with("merges.txt", format!("#version: 0.2\n{merges}"))
}

#[test]
fn vocab_json_and_merges_txt_stand_in_for_tokenizer_json() {
    let text = "René's  bees 🍐</s> in <mask><|endoftext|>";
    for model in ["gpt2", "roberta-mask", "bart"] {
        assert_eq!(ids(with_merges_txt(model), text), ids(weights(model), text));
        assert_eq!(ids(with_merges_txt(model).without(SETTINGS), text), ids(weights(model), text));
    }
    assert_refused(Model::load(with_merges_txt("gpt2").set(SETTINGS, "add_bos_token", true)), "add_bos_token");
    assert_refused(Model::load(with_merges_txt("gpt2").without("merges.txt")), "merges.txt");
}

#[test]
fn spiece_model_stands_in_for_tokenizer_json() {
    let pieces = Folder::copy_of("marian").read("source.spm");
    let folder = Folder::copy_of("t5").without("tokenizer.json").with("spiece.model", pieces);
    assert_eq!(ids(folder, "The  bees <extra_id_1> in Zürich"), [15, 86, 34, 165, 3, 13, 3, 138, 144, 45, 24, 2]);
}

#[test]
fn t5_makes_no_token_of_a_trailing_space() {
    let folder = Folder::copy_of("t5").set("tokenizer.json", "normalizer", Value::Null);
    let folder = folder.set("tokenizer.json", "pre_tokenizer", json!({"type": "Metaspace", "replacement": "▁"}));
    assert_eq!(ids(folder, "a . b "), [17, 3, 5, 141, 1]);
}

#[test]
fn m2m_100_need_not_list_its_languages() {
    let folder = Folder::copy_of("m2m100").set(SETTINGS, "additional_special_tokens", Value::Null);
    assert_eq!(ids(folder, "The bees"), [143, 94, 97, 45, 45, 71, 2]);
}

#[test]
fn other_tokenizers_and_settings_are_refused() {
    for (model, key, value, cause) in [
        ("bert-embed", "tokenizer_class", json!("BertweetTokenizer"), "`bertweet` tokenizer"),
        ("bert-embed", "word_tokenizer_type", json!("mecab"), "word_tokenizer_type"),
        ("bert-embed", "do_basic_tokenize", json!(false), "do_basic_tokenize"),
        ("bert-embed", "truncation_side", json!("left"), "truncation_side"),
        ("bert-embed", "unk_token", json!("<unk>"), "vocab.txt has no <unk>"),
        ("bert-embed", "model_max_length", json!(2), "takes 2 tokens"),
        ("marian", "separate_vocabs", json!(true), "separate_vocabs"),
        ("marian", "sp_model_kwargs", json!({"enable_sampling": true}), "sp_model_kwargs"),
        ("gpt2", "fix_mistral_regex", json!(true), "fix_mistral_regex"),
    ] {
        assert_refused(Model::load(Folder::copy_of(model).set(SETTINGS, key, value)), cause);
    }
    assert_refused(Model::load(Folder::copy_of("xlm-roberta-embed").without("tokenizer.json")), "no tokenizer.json");
    let random = Folder::copy_of("gpt2").edit("tokenizer.json", |file| file["model"]["dropout"] = 0.1.into());
    assert_refused(Model::load(random), "dropout");
}

#[test]
fn a_panic_of_the_tokenizers_crate_shows_as_an_error_alone() {
    let damaged = json!({"type": "Precompiled", "precompiled_charsmap": "AAAA"});
    let folder = Folder::copy_of("bert-tag").set("tokenizer.json", "normalizer", damaged);
    fails(&mut headwise("tag text", &folder), 1, "tokenizer.json is not a valid tokenizer");
}
