//! Text to token ids and back, from whichever files the checkpoint has.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokenizers::{AddedToken, Encoding, PostProcessor, Token, TruncationDirection, TruncationParams};

use super::{Checkpoint, Config, sentencepiece};
use crate::error::{Error, Result, ensure, error};

/// About two million tokens. Tokenizing needs some hundred times the text's size in memory.
pub const MAX_TEXT_BYTES: usize = 8 << 20;

pub struct Tokenizer {
    main: tokenizers::Tokenizer,
    /// Marian and M2M-100 cut source and target text with SentencePiece, and look the pieces up in `main`.
    cutters: Option<[tokenizers::Tokenizer; 2]>,
    /// `tokenizer_config.json`.
    pub settings: Config,
}

/// A named special token, which is stored as a string or as an object.
pub fn special_token(settings: &Config, name: &str) -> Option<String> {
    let token = settings.raw(name)?;
    token.get("content").unwrap_or(token).as_str().map(str::to_owned)
}

fn failed(cause: tokenizers::Error) -> Error {
    error!(Input, "the tokenizer failed: {cause}")
}

/// Runs the tokenizers crate, which panics on some damaged files.
fn contained<T>(call: impl FnOnce() -> tokenizers::Result<T>) -> tokenizers::Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).unwrap_or_else(|_| Err("its file is damaged".into()))
}

fn parse(name: &str, json: &str, special: &[String]) -> Result<tokenizers::Tokenizer> {
    let parsed = contained(|| {
        let mut tokenizer: tokenizers::Tokenizer = json.parse()?;
        tokenizer.with_padding(None).with_truncation(None)?;
        tokenizer.add_special_tokens(special.iter().map(|token| AddedToken::from(token, true)))?;
        Ok(tokenizer)
    });
    parsed.map_err(|cause| error!(Checkpoint, "{name} is not a valid tokenizer: {cause}"))
}

impl Tokenizer {
    pub fn load(checkpoint: &Checkpoint) -> Result<Self> {
        let settings = checkpoint.optional_config("tokenizer_config.json")?;
        settings.refuse("truncation_side", "right")?;
        let main = if let Some(json) = checkpoint.text("tokenizer.json")? {
            parse("tokenizer.json", &json, &[])?
        } else if let Some(vocabulary) = checkpoint.text("vocab.txt")? {
            word_pieces(&vocabulary, &settings)?
        } else {
            return Self::from_sentencepiece(checkpoint, settings);
        };
        Ok(Self { main, cutters: None, settings })
    }

    fn from_sentencepiece(checkpoint: &Checkpoint, settings: Config) -> Result<Self> {
        let names = if checkpoint.find("source.spm")?.is_some() {
            ["source.spm", "target.spm"]
        } else {
            let name = "sentencepiece.bpe.model";
            let found = checkpoint.find(name)?.is_some();
            ensure!(found, Checkpoint, "the checkpoint has no tokenizer.json, vocab.txt, source.spm or {name}");
            [name; 2]
        };
        settings.refuse("separate_vocabs", false)?;
        let mut vocabulary: HashMap<String, u32> = checkpoint.config("vocab.json")?.whole()?;
        let mut special: Vec<_> = ["<s>", "</s>", "<pad>", "<unk>"].map(String::from).into();
        special.retain(|token| vocabulary.contains_key(token));
        // M2M-100's language tags follow the vocabulary, in the order that they are listed.
        let listed = |key| settings.optional::<Vec<String>>(key).ok().flatten();
        for tag in listed("additional_special_tokens").or_else(|| listed("extra_special_tokens")).unwrap_or_default() {
            let next = vocabulary.len() as u32;
            vocabulary.entry(tag.clone()).or_insert(next);
            special.push(tag);
        }
        let end = *vocabulary.get("</s>").ok_or_else(|| error!(Checkpoint, "vocab.json has no </s>"))?;
        let text = json!({"Sequence": {"id": "A", "type_id": 0}});
        let tag = format!("__{}__", settings.text_or("src_lang", "en")?);
        let start: Vec<_> = vocabulary.get(&tag).into_iter().collect();
        let [before, after] = ["start", "end"].map(|id| json!({"SpecialToken": {"id": id, "type_id": 0}}));
        let main = json!({
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
            "decoder": {"type": "Sequence", "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "Fuse"},
                {"type": "Replace", "pattern": {"Regex": r"\A\s+|\s+\z"}, "content": ""},
            ]},
            "post_processor": {
                "type": "TemplateProcessing",
                "single": [before, text, after],
                "pair": [before, text, {"Sequence": {"id": "B", "type_id": 0}}, after],
                "special_tokens": {
                    "start": {"id": "start", "ids": start, "tokens": vec![tag; start.len()]},
                    "end": {"id": "end", "ids": [end], "tokens": ["</s>"]},
                },
            },
        });
        let cutter = |name| {
            let json = sentencepiece::as_tokenizer_json(name, &checkpoint.require(name)?.bytes()?)?;
            parse(name, &json.to_string(), &special)
        };
        let (source, target) = rayon::join(|| cutter(names[0]), || cutter(names[1]));
        Ok(Self {
            main: parse("vocab.json", &main.to_string(), &special)?,
            cutters: Some([source?, target?]),
            settings,
        })
    }

    /// The tokens of `text`, without the special ones around it.
    pub fn encode(&self, text: &str) -> Result<Encoding> {
        self.encode_side(text, 0)
    }

    /// As [`Self::encode`], for text in the language that the model writes.
    pub fn encode_target(&self, text: &str) -> Result<Encoding> {
        self.encode_side(text, 1)
    }

    /// As [`Self::encode`], with each token's word and its offsets in characters.
    pub fn encode_with_offsets(&self, text: &str) -> Result<Encoding> {
        check_size(text)?;
        contained(|| self.main.encode_char_offsets(text, false)).map_err(failed)
    }

    fn encode_side(&self, text: &str, side: usize) -> Result<Encoding> {
        check_size(text)?;
        let Some(cutters) = &self.cutters else {
            return contained(|| self.main.encode_fast(text, false)).map_err(failed);
        };
        // Marian's target language tag is one token.
        let tag_end = text.find("<<").filter(|_| text.starts_with(">>")).map_or(0, |at| at + 2);
        let (tag, text) = text.split_at(tag_end);
        let cut = contained(|| cutters[side].encode(text, false)).map_err(failed)?;
        let unknown = self.id("<unk>").ok_or_else(|| error!(Checkpoint, "vocab.json has no <unk>"))?;
        let pieces = (!tag.is_empty()).then_some(tag).into_iter().chain(cut.get_tokens().iter().map(String::as_str));
        let tokens = pieces.map(|piece| Token::new(self.id(piece).unwrap_or(unknown), String::new(), (0, 0)));
        Ok(Encoding::from_tokens(tokens.collect(), 0))
    }

    /// Adds the special tokens around a text or a pair.
    pub fn frame(&self, first: Encoding, second: Option<Encoding>) -> Result<Encoding> {
        let second = second.map(|mut second| {
            second.set_type_ids(vec![1; second.len()]);
            second
        });
        contained(|| self.main.post_process(first, second, true)).map_err(failed)
    }

    /// How many tokens [`Self::frame`] adds.
    pub fn frame_size(&self, pair: bool) -> usize {
        self.main.get_post_processor().map_or(0, |processor| processor.added_tokens(pair))
    }

    /// The ids that transformers' tokenizer gives for `text`.
    pub fn ids(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.frame(self.encode(text)?, None)?.get_ids().to_vec())
    }

    /// A framed text of at most `limit` tokens, and whether it was cut.
    pub fn fit(&self, text: &str, limit: usize) -> Result<(Encoding, bool)> {
        // Words past the cut cannot change the tokens well before it, so a long text need not be read to its end.
        let enough = text.bytes().skip(limit.saturating_mul(12)).position(|byte| byte == b' ');
        let start = enough.map(|space| self.encode(&text[..limit * 12 + space])).transpose()?;
        let tokens = start.filter(|start| start.len() > limit + 16).map_or_else(|| self.encode(text), Ok)?;
        self.fit_encoded(tokens, None, limit)
    }

    /// Cuts the longer of a pair first, as transformers does.
    pub fn fit_encoded(&self, first: Encoding, second: Option<Encoding>, limit: usize) -> Result<(Encoding, bool)> {
        let max_length = limit.saturating_sub(self.frame_size(second.is_some()));
        let cut = first.len() + second.as_ref().map_or(0, Encoding::len) > max_length;
        let params = TruncationParams { max_length, direction: TruncationDirection::Right, ..Default::default() };
        let (mut first, mut second) = tokenizers::truncate_encodings(first, second, &params).map_err(failed)?;
        [&mut first].into_iter().chain(&mut second).for_each(|kept| kept.set_overflowing(Vec::new()));
        Ok((self.frame(first, second)?, cut))
    }

    pub fn decode(&self, ids: &[u32], keep_special: bool) -> Result<String> {
        contained(|| self.main.decode(ids, !keep_special)).map_err(failed)
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.main.token_to_id(token)
    }

    pub fn token(&self, id: u32) -> String {
        self.main.id_to_token(id).unwrap_or_default()
    }

    /// Whether its entries tell where words begin.
    pub fn has_word_pieces(&self) -> bool {
        matches!(self.main.get_model(), tokenizers::ModelWrapper::WordPiece(_))
    }

    pub fn vocabulary(&self) -> impl Iterator<Item = String> {
        self.main.get_vocab(true).into_keys()
    }

    pub fn mask_token(&self) -> Option<(String, u32)> {
        let names = special_token(&self.settings, "mask_token").into_iter().chain(["[MASK]".into(), "<mask>".into()]);
        names.into_iter().find_map(|name| self.id(&name).map(|id| (name, id)))
    }

    /// The most tokens that the model was meant to read, of the `positions` that it can.
    pub fn max_length(&self, positions: usize) -> usize {
        // "No limit" is written as 1e30.
        let stated = self.settings.raw("model_max_length").and_then(Value::as_f64).filter(|&length| length >= 1.0);
        stated.map_or(positions, |length| positions.min(length as usize))
    }
}

fn check_size(text: &str) -> Result<()> {
    ensure!(text.len() <= MAX_TEXT_BYTES, Input, "a text has {} bytes; the limit is {MAX_TEXT_BYTES}", text.len());
    Ok(())
}

/// BERT's tokenizer, from its list of tokens.
fn word_pieces(list: &str, settings: &Config) -> Result<tokenizers::Tokenizer> {
    let vocabulary: HashMap<&str, usize> = list.lines().enumerate().map(|(id, token)| (token, id)).collect();
    settings.refuse("do_basic_tokenize", true)?;
    settings.refuse("word_tokenizer_type", Value::Null)?;
    let special = [
        ("cls_token", "[CLS]"),
        ("sep_token", "[SEP]"),
        ("unk_token", "[UNK]"),
        ("pad_token", "[PAD]"),
        ("mask_token", "[MASK]"),
    ];
    let special = special.map(|(name, default)| special_token(settings, name).unwrap_or_else(|| default.into()));
    let with_id = |token: &str| {
        vocabulary.get(token).map(|id| json!([token, id])).ok_or_else(|| error!(Checkpoint, "vocab.txt has no {token}"))
    };
    let json = json!({
        "model": {
            "type": "WordPiece", "vocab": vocabulary, "unk_token": special[2],
            "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        },
        "normalizer": {
            "type": "BertNormalizer", "clean_text": true,
            "handle_chinese_chars": settings.or("tokenize_chinese_chars", true)?,
            "strip_accents": settings.optional::<bool>("strip_accents")?,
            "lowercase": settings.or("do_lower_case", true)?,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": with_id(&special[0])?, "sep": with_id(&special[1])?},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    });
    let present: Vec<_> = special.iter().filter(|token| vocabulary.contains_key(token.as_str())).cloned().collect();
    parse("vocab.txt", &json.to_string(), &present)
}
