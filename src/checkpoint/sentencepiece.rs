//! A SentencePiece model file, as a `tokenizer.json`.

use std::collections::HashMap;

use prost::Message;
use serde_json::{Value, json};
use tokenizers::normalizers::Precompiled;

use super::contained::contained;
use crate::error::{Result, ensure, error};

// The fields of sentencepiece_model.proto that affect encoding.

#[derive(Message)]
struct ModelProto {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<Piece>,
    #[prost(message, optional, tag = "2")]
    trainer: Option<Trainer>,
    #[prost(message, optional, tag = "3")]
    normalizer: Option<Normalizer>,
}

#[derive(Message)]
struct Piece {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    kind: Option<i32>,
}

#[derive(Message)]
struct Trainer {
    #[prost(int32, optional, tag = "3", default = "1")]
    algorithm: Option<i32>,
    #[prost(bool, tag = "24")]
    whitespace_as_suffix: bool,
    #[prost(bool, tag = "35")]
    byte_fallback: bool,
}

#[derive(Message)]
struct Normalizer {
    #[prost(bytes = "vec", tag = "2")]
    character_map: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    remove_extra_whitespace: Option<bool>,
}

const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const USER_DEFINED: i32 = 4;
const UNIGRAM: i32 = 1;
const BPE: i32 = 2;
/// SentencePiece trains at most 512 characters. Merges take time by the square of this, and tries a stack frame a byte.
const MAX_PIECE_BYTES: usize = 2048;

pub fn as_tokenizer_json(name: &str, bytes: &[u8]) -> Result<Value> {
    let corrupt = |cause: &dyn std::fmt::Display| error!(Checkpoint, "{name} is not a SentencePiece model: {cause}");
    let ModelProto { pieces, trainer, normalizer } = ModelProto::decode(bytes).map_err(|error| corrupt(&error))?;
    let (trainer, normalizer) = (trainer.unwrap_or_default(), normalizer.unwrap_or_default());
    ensure!(!trainer.whitespace_as_suffix, Unsupported, "{name}: `treat_whitespace_as_suffix` is not supported");
    if pieces.iter().any(|piece| !(1..=MAX_PIECE_BYTES).contains(&piece.text.len())) {
        return Err(corrupt(&format_args!("a piece is empty, or longer than {MAX_PIECE_BYTES} bytes")));
    }
    let unknown =
        pieces.iter().position(|piece| piece.kind() == UNKNOWN).ok_or_else(|| corrupt(&"no unknown piece"))?;

    let model = match trainer.algorithm() {
        UNIGRAM => {
            let vocabulary: Vec<_> = pieces.iter().map(|piece| json!([piece.text, piece.score])).collect();
            json!({"type": "Unigram", "vocab": vocabulary, "unk_id": unknown, "byte_fallback": trainer.byte_fallback})
        }
        BPE => {
            let ids: HashMap<_, _> = pieces.iter().enumerate().map(|(id, piece)| (piece.text.as_str(), id)).collect();
            json!({
                "type": "BPE", "merges": merges(&pieces, &ids), "vocab": ids,
                "unk_token": pieces[unknown].text, "fuse_unk": true, "byte_fallback": trainer.byte_fallback,
            })
        }
        other => return Err(error!(Unsupported, "{name}: SentencePiece's model type {other} is not supported")),
    };

    let replace =
        |pattern: &str, with: &str| json!({"type": "Replace", "pattern": {"Regex": pattern}, "content": with});
    let mut steps = Vec::new();
    if !normalizer.character_map.is_empty() {
        let map = &normalizer.character_map;
        // The parser allocates whatever size the first word claims.
        let fits = map.first_chunk().is_some_and(|size| (u32::from_le_bytes(*size) as usize) < map.len());
        let map = fits.then(|| contained(|| Ok(Precompiled::from(map)?)).ok()).flatten();
        let map = map.ok_or_else(|| corrupt(&"bad character map"))?;
        steps.push(json!(map));
    }
    if normalizer.remove_extra_whitespace() {
        steps.extend([replace(r"\A +| +\z", ""), replace(" {2,}", " ")]);
    }
    let prepend = if normalizer.add_dummy_prefix() { "always" } else { "never" };
    let metaspace = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": prepend, "split": true});
    let user_defined = pieces.iter().any(|piece| piece.kind() == USER_DEFINED);
    ensure!(
        !user_defined || trainer.algorithm() == UNIGRAM,
        Unsupported,
        "{name}: user-defined BPE pieces are not supported"
    );
    Ok(json!({
        "model": model,
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": metaspace,
        "decoder": metaspace,
    }))
}

/// SentencePiece joins the pair whose result scores best, so every way to split a piece is a merge of that rank.
fn merges<'a>(pieces: &'a [Piece], ids: &HashMap<&str, usize>) -> Vec<[&'a str; 2]> {
    let mut ranked: Vec<_> = pieces.iter().filter(|piece| piece.kind() == NORMAL).collect();
    ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
    let splits = |piece: &'a Piece| piece.text.char_indices().skip(1).map(|(at, _)| piece.text.split_at(at).into());
    ranked
        .into_iter()
        .flat_map(splits)
        .filter(|pair: &[&str; 2]| pair.iter().all(|half| ids.contains_key(half)))
        .collect()
}
