//! Ways into the parsers, for the targets in `fuzz/`. Each may fail, but none may panic, hang or eat memory.

use super::contained::contained;
use super::{Config, Tensors, sentencepiece, tokenizer_files};
use crate::error::Result;

const SAMPLE: &str = " René's [MASK] café,\t사과 🍐 </s>";

/// From `config.json` to an architecture.
pub fn family(text: &str) -> Result<()> {
    let config = Config::parse("config.json", text)?;
    crate::families::find(&config)?(&config, &Tensors::default()).map(drop)
}

/// From a SentencePiece model to tokens.
pub fn sentence_pieces(bytes: &[u8]) -> Result<()> {
    let json = sentencepiece::as_tokenizer_json("spiece.model", bytes)?;
    tokenizer_files::parse("spiece.model", &json.to_string(), &[]).map(|tokenizer| round_trip(&tokenizer))
}

/// From `vocab.txt` to tokens.
pub fn word_pieces(list: &str) -> Result<()> {
    tokenizer_files::word_pieces(list, &Config::parse("settings", "{}")?).map(|tokenizer| round_trip(&tokenizer))
}

fn round_trip(tokenizer: &tokenizers::Tokenizer) {
    drop(contained(|| tokenizer.decode(tokenizer.encode(SAMPLE, true)?.get_ids(), false)));
}
