//! Text to token ids and back.

use serde_json::Value;
use tokenizers::{AddedToken, Encoding, ModelWrapper, PostProcessor, Token, TruncationDirection, TruncationParams};

use super::contained::contained;
use super::tokenizer_files::{self, Cutters};
use super::tokenizer_settings::{self, special_token};
use super::{Checkpoint, Config};
use crate::error::{Error, Result, ensure, error};

/// About two million tokens. Tokenizing needs some hundred times the text's size in memory.
pub const MAX_TEXT_BYTES: usize = 8 << 20;

/// What `clean_up_tokenization_spaces` takes the spaces out of, in transformers' order.
const SPACED: [&str; 10] = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];

pub struct Tokenizer {
    main: tokenizers::Tokenizer,
    cutters: Option<Cutters>,
    cleans_spaces: bool,
    /// `tokenizer_config.json`.
    pub settings: Config,
}

fn failed(cause: tokenizers::Error) -> Error {
    error!(Input, "the tokenizer failed: {cause}")
}

impl Tokenizer {
    pub fn load(checkpoint: &Checkpoint) -> Result<Self> {
        let settings = tokenizer_settings::read(checkpoint)?;
        let (mut main, mut cutters) = tokenizer_files::read(checkpoint, &settings)?;
        tokenizer_settings::apply(checkpoint, &settings, &mut main)?;
        for cutter in cutters.iter_mut().flatten() {
            let added = main.get_added_vocabulary().get_vocab().keys().map(|token| AddedToken::from(token, true));
            contained(|| cutter.add_tokens(added)).map_err(failed)?;
        }
        let cleans_spaces =
            settings.or("clean_up_tokenization_spaces", false)? && !matches!(main.get_model(), ModelWrapper::BPE(_));
        Ok(Self { main, cutters, cleans_spaces, settings })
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
        let text = self.decode_as_is(ids, keep_special)?;
        if keep_special || !self.cleans_spaces {
            return Ok(text);
        }
        Ok(SPACED.iter().fold(text, |text, spaced| text.replace(spaced, spaced.trim())))
    }

    fn decode_as_is(&self, ids: &[u32], keep_special: bool) -> Result<String> {
        contained(|| self.main.decode(ids, !keep_special)).map_err(failed)
    }

    /// Whether a later token can change the end of the text that `ids` make, rather than add to it.
    pub fn may_revise(&self, ids: &[u32]) -> Result<bool> {
        // A run of byte tokens is decoded as one, and all of it turns to U+FFFD if it ends amid a character.
        let last = ids.last().map(|&id| self.token(id)).unwrap_or_default();
        let in_byte_run = matches!(last.as_bytes(), [b'<', b'0', b'x', b'8'..=b'F', _, b'>']);
        if in_byte_run || !self.cleans_spaces {
            return Ok(in_byte_run);
        }
        let text = self.decode_as_is(ids, false)?;
        Ok(text
            .rfind(' ')
            .is_some_and(|at| SPACED.iter().any(|spaced| spaced.starts_with(&text[at..]) && *spaced != &text[at..])))
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.main.token_to_id(token)
    }

    pub fn token(&self, id: u32) -> String {
        self.main.id_to_token(id).unwrap_or_default()
    }

    /// Whether its entries tell where words begin.
    pub fn has_word_pieces(&self) -> bool {
        matches!(self.main.get_model(), ModelWrapper::WordPiece(_))
    }

    pub fn vocabulary(&self) -> impl Iterator<Item = String> {
        self.main.get_vocab(true).into_keys()
    }

    pub fn mask_token(&self) -> Option<(String, u32)> {
        let names = special_token(&self.settings, "mask_token").into_iter().chain(["[MASK]", "<mask>"]);
        names.into_iter().find_map(|name| self.id(name).map(|id| (name.to_owned(), id)))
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
