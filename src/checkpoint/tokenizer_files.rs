//! Building a tokenizer from whichever files a checkpoint has: `tokenizer.json`, or the formats before it.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokenizers::AddedToken;

use super::contained::contained;
use super::tokenizer_settings::{class, special_token};
use super::{Checkpoint, Config, sentencepiece};
use crate::error::{Result, ensure, error};

/// In the order of their ids, which follow the vocabulary's. The files need not list them.
const M2M_100_LANGUAGES: &str = "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd \
    gl gu ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns \
    oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu";
const WMT_21_LANGUAGES: &str = "en ha is ja cs ru zh de";

/// Marian and M2M-100 cut source and target text with SentencePiece, and look the pieces up in the main tokenizer.
pub type Cutters = [tokenizers::Tokenizer; 2];

pub fn read(checkpoint: &Checkpoint, settings: &Config) -> Result<(tokenizers::Tokenizer, Option<Cutters>)> {
    if let Some(json) = checkpoint.text("tokenizer.json")? {
        return Ok((parse("tokenizer.json", &json, &[])?, None));
    }
    let main = match class(checkpoint, settings)?.as_str() {
        "bert" | "distilbert" | "electra" => word_pieces(&required_text(checkpoint, "vocab.txt")?, settings)?,
        "gpt2" => byte_pairs(checkpoint, false)?,
        "roberta" | "bart" => byte_pairs(checkpoint, true)?,
        "t5" => t5_pieces(checkpoint, settings)?,
        "marian" => return looked_up(checkpoint, settings, ["source.spm", "target.spm"], ""),
        "m2m100" => {
            let wmt = settings.raw("language_codes").is_some_and(|codes| codes == "wmt21");
            let languages = if wmt { WMT_21_LANGUAGES } else { M2M_100_LANGUAGES };
            return looked_up(checkpoint, settings, ["sentencepiece.bpe.model"; 2], languages);
        }
        other => {
            return Err(error!(
                Unsupported,
                "the checkpoint has no tokenizer.json, which a `{other}` tokenizer needs; `save_pretrained` writes one"
            ));
        }
    };
    Ok((main, None))
}

fn required_text(checkpoint: &Checkpoint, name: &str) -> Result<String> {
    checkpoint.text(name)?.ok_or_else(|| error!(Checkpoint, "the checkpoint has neither tokenizer.json nor {name}"))
}

/// Those of `special` that are in the vocabulary become special tokens.
pub fn parse(name: &str, json: &str, special: &[&str]) -> Result<tokenizers::Tokenizer> {
    let parsed = contained(|| {
        let mut tokenizer: tokenizers::Tokenizer = json.parse()?;
        tokenizer.with_padding(None).with_truncation(None)?;
        let known = special.iter().filter(|token| tokenizer.token_to_id(token).is_some());
        let known: Vec<_> = known.map(|&token| AddedToken::from(token, true)).collect();
        tokenizer.add_special_tokens(known)?;
        Ok(tokenizer)
    });
    parsed.map_err(|cause| error!(Checkpoint, "{name} is not a valid tokenizer: {cause}"))
}

/// BERT's tokenizer, from its list of tokens.
pub fn word_pieces(list: &str, settings: &Config) -> Result<tokenizers::Tokenizer> {
    let vocabulary: HashMap<&str, usize> = list.lines().enumerate().map(|(id, token)| (token, id)).collect();
    settings.refuse("do_basic_tokenize", true)?;
    let special = [
        ("cls_token", "[CLS]"),
        ("sep_token", "[SEP]"),
        ("unk_token", "[UNK]"),
        ("pad_token", "[PAD]"),
        ("mask_token", "[MASK]"),
    ];
    let special = special.map(|(name, default)| special_token(settings, name).unwrap_or(default));
    let with_id = |token: &str| {
        vocabulary.get(token).map(|id| json!([token, id])).ok_or_else(|| error!(Checkpoint, "vocab.txt has no {token}"))
    };
    with_id(special[2])?;
    let json = json!({
        "model": {
            "type": "WordPiece", "vocab": vocabulary, "unk_token": special[2],
            "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        },
        "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": with_id(special[0])?, "sep": with_id(special[1])?},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    });
    parse("vocab.txt", &json.to_string(), &special)
}

/// GPT-2's tokenizer. RoBERTa's is the same, but `framed` by `<s>` and `</s>`.
fn byte_pairs(checkpoint: &Checkpoint, framed: bool) -> Result<tokenizers::Tokenizer> {
    let vocabulary = Config::parse("vocab.json", &required_text(checkpoint, "vocab.json")?)?;
    let merges = required_text(checkpoint, "merges.txt")?;
    let merges: Vec<_> = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version")).collect();
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
    let mut json = json!({
        "model": {"type": "BPE", "vocab": vocabulary.whole::<Value>()?, "merges": merges},
        "pre_tokenizer": bytes,
        "decoder": bytes,
    });
    if framed {
        json["post_processor"] = json!({
            "type": "RobertaProcessing", "add_prefix_space": false, "trim_offsets": true,
            "cls": ["<s>", vocabulary.get::<u32>("<s>")?], "sep": ["</s>", vocabulary.get::<u32>("</s>")?],
        });
        // A mask stands for a word and the space before it.
        let mask = |id: u32| {
            json!({
                "id": id, "content": "<mask>", "special": true, "lstrip": true,
                "rstrip": false, "single_word": false, "normalized": false,
            })
        };
        json["added_tokens"] = vocabulary.optional("<mask>")?.into_iter().map(mask).collect();
    }
    let special: &[_] = if framed { &["<s>", "</s>", "<pad>", "<unk>"] } else { &["<|endoftext|>"] };
    parse("vocab.json with merges.txt", &json.to_string(), special)
}

fn t5_pieces(checkpoint: &Checkpoint, settings: &Config) -> Result<tokenizers::Tokenizer> {
    let name = "spiece.model";
    let mut json = sentencepiece::as_tokenizer_json(name, &checkpoint.require(name)?.bytes()?)?;
    let sentinels: Vec<_> = (0..settings.or("extra_ids", 100u16)?).rev().map(|id| format!("<extra_id_{id}>")).collect();
    let pieces = json["model"]["vocab"].as_array_mut();
    let pieces = pieces.ok_or_else(|| error!(Unsupported, "{name}: a T5 tokenizer must be a unigram model"))?;
    pieces.extend(sentinels.iter().map(|sentinel| json!([sentinel, 0.0])));
    let end = pieces.iter().position(|piece| piece[0] == "</s>");
    let end = end.ok_or_else(|| error!(Checkpoint, "{name} has no </s>"))?;
    json["post_processor"] = frame(None, end as u32);
    let special: Vec<_> = sentinels.iter().map(String::as_str).chain(["<pad>", "</s>", "<unk>"]).collect();
    parse(name, &json.to_string(), &special)
}

/// Puts `</s>` after a text, and perhaps a tag before it.
fn frame(tag: Option<(&String, &u32)>, end: u32) -> Value {
    let [first, second] = ["A", "B"].map(|id| json!({"Sequence": {"id": id, "type_id": 0}}));
    let [before, after] = ["start", "end"].map(|id| json!({"SpecialToken": {"id": id, "type_id": 0}}));
    let (tags, ids): (Vec<_>, Vec<&u32>) = tag.into_iter().unzip::<&String, _, _, _>();
    json!({
        "type": "TemplateProcessing",
        "single": [before, first, after],
        "pair": [before, first, second, after],
        "special_tokens": {
            "start": {"id": "start", "ids": ids, "tokens": tags},
            "end": {"id": "end", "ids": [end], "tokens": ["</s>"]},
        },
    })
}

fn looked_up(
    checkpoint: &Checkpoint,
    settings: &Config,
    cutters: [&str; 2],
    languages: &str,
) -> Result<(tokenizers::Tokenizer, Option<Cutters>)> {
    settings.refuse("separate_vocabs", false)?;
    settings.refuse("sp_model_kwargs", json!({}))?;
    let mut vocabulary: HashMap<String, u32> = checkpoint.config("vocab.json")?.whole()?;
    let tags: Vec<_> = languages.split_whitespace().map(|code| format!("__{code}__")).collect();
    let after_vocabulary = vocabulary.len() as u32..;
    vocabulary.extend(tags.iter().cloned().zip(after_vocabulary));
    ensure!(vocabulary.contains_key("<unk>"), Checkpoint, "vocab.json has no <unk>");
    let end = *vocabulary.get("</s>").ok_or_else(|| error!(Checkpoint, "vocab.json has no </s>"))?;
    let source_tag = vocabulary.get_key_value(&format!("__{}__", settings.text_or("src_lang", "en")?));
    let main = json!({
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Replace", "pattern": {"Regex": r"\A\s+|\s+\z"}, "content": ""},
        ]},
        "post_processor": frame(source_tag, end),
    });
    let cutter = |name| {
        let json = sentencepiece::as_tokenizer_json(name, &checkpoint.require(name)?.bytes()?)?;
        parse(name, &json.to_string(), &[])
    };
    let (source, target) = rayon::join(|| cutter(cutters[0]), || cutter(cutters[1]));
    let special: Vec<_> = tags.iter().map(String::as_str).chain(["<s>", "</s>", "<pad>", "<unk>"]).collect();
    Ok((parse("vocab.json", &main.to_string(), &special)?, Some([source?, target?])))
}
