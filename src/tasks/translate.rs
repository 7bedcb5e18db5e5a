//! Telling a model which languages to translate between, and cutting long text into sentences.

use std::sync::OnceLock;

use isolang::Language;
use unicode_segmentation::UnicodeSegmentation;

use crate::checkpoint::{Config, Tokenizer};
use crate::error::{Result, ensure, error};
use crate::families::Languages;

/// Longer texts go sentence by sentence: models were trained on single ones, and drop parts of longer inputs.
const WHOLE_TOKENS: usize = 64;
/// A longer sentence is halved, so that its translation stays within the usual limits on length.
const SENTENCE_TOKENS: usize = 150;

/// What goes around each source text.
#[derive(Default)]
pub struct Direction {
    pub prefix: String,
    /// The tags of the source and of the target language.
    pub tags: Option<[u32; 2]>,
    pub settings: Option<Config>,
}

pub struct Translator {
    languages: Languages,
    /// The language tags of the vocabulary, with the code that each stands for.
    tags: OnceLock<Vec<(String, String)>>,
}

/// `de`, `deu` and `deu_Latn` are all German.
fn language(code: &str) -> Option<Language> {
    let code = code.split(['_', '-']).next()?;
    Language::from_639_1(code).or_else(|| Language::from_639_3(code))
}

impl Translator {
    pub fn new(languages: Languages) -> Self {
        Self { languages, tags: OnceLock::new() }
    }

    /// `tasks` is the checkpoint's `task_specific_params`.
    pub fn direction(&self, tokenizer: &Tokenizer, tasks: Option<&Config>, from: &str, to: &str) -> Result<Direction> {
        match self.languages {
            Languages::TaskPrefix => {
                let settings =
                    tasks.and_then(|tasks| tasks.section(&format!("translation_{from}_to_{to}"))).ok_or_else(|| {
                        let known =
                            tasks.into_iter().flat_map(Config::keys).filter_map(|key| key.strip_prefix("translation_"));
                        let known: Vec<_> = known.map(|pair| pair.replace('_', " ")).collect();
                        error!(Options, "this model has no task for translating {from} to {to}; it has {known:?}")
                    })?;
                Ok(Direction { prefix: settings.text_or("prefix", "")?, tags: None, settings: Some(settings) })
            }
            Languages::TargetTag => {
                check_fixed(&tokenizer.settings, "source_lang", from)?;
                if self.tags(tokenizer).is_empty() {
                    check_fixed(&tokenizer.settings, "target_lang", to)?;
                    return Ok(Direction::default());
                }
                Ok(Direction { prefix: format!("{} ", self.tag(tokenizer, to)?), ..Direction::default() })
            }
            Languages::SourceAndTargetTags => {
                let id = |code| self.tag(tokenizer, code).map(|tag| tokenizer.id(tag).unwrap_or_default());
                Ok(Direction { tags: Some([id(from)?, id(to)?]), ..Direction::default() })
            }
        }
    }

    fn tags(&self, tokenizer: &Tokenizer) -> &[(String, String)] {
        let tagged = |token: String| {
            let between = |open, close| token.strip_prefix(open)?.strip_suffix(close);
            let scripted =
                matches!(token.as_bytes(), [b'a'..=b'z', _, _, b'_', b'A'..=b'Z', _, _, _]).then_some(&*token);
            let code = if self.languages == Languages::TargetTag {
                between(">>", "<<")
            } else {
                between("__", "__").or(scripted)
            };
            Some((code.filter(|code| code.starts_with(char::is_alphabetic))?.to_owned(), token))
        };
        self.tags.get_or_init(|| {
            let mut tags: Vec<_> = tokenizer.vocabulary().filter_map(tagged).collect();
            tags.sort();
            tags
        })
    }

    fn tag(&self, tokenizer: &Tokenizer, wanted: &str) -> Result<&str> {
        let tags = self.tags(tokenizer);
        if let Some((_, tag)) = tags.iter().find(|(code, _)| code == wanted) {
            return Ok(tag);
        }
        // A code that names a script or a region must match exactly.
        let meant = language(wanted).filter(|_| wanted.len() <= 3);
        let alike: Vec<_> = tags.iter().filter(|(code, _)| meant.is_some() && language(code) == meant).collect();
        if let [(_, tag)] = alike[..] {
            return Ok(tag);
        }
        let offered = if alike.is_empty() { tags.iter().collect() } else { alike };
        let offered: Vec<_> = offered.into_iter().map(|(code, _)| code.as_str()).collect();
        Err(error!(Options, "this model has no one language `{wanted}`; choose from {}", offered.join(", ")))
    }
}

/// Refuses another language than the one that a model was made for. Groups of languages cannot be checked.
fn check_fixed(settings: &Config, key: &str, asked: &str) -> Result<()> {
    let fixed = settings.text_or(key, "")?;
    let single = language(&fixed).filter(|language| fixed.len() <= 3 && language.to_639_1().is_some());
    ensure!(single.is_none() || single == language(asked), Options, "this model's `{key}` is {fixed}, not {asked}");
    Ok(())
}

/// Cuts `text` into parts that add up to it, each of at most `limit` tokens.
pub fn parts<'a>(text: &'a str, limit: usize, count: &impl Fn(&str) -> Result<usize>) -> Result<Vec<&'a str>> {
    if !text.trim().contains('\n') && count(text)? <= WHOLE_TOKENS.min(limit) {
        return Ok(vec![text]);
    }
    let mut parts = Vec::new();
    let mut start = 0;
    for (at, sentence) in text.split_sentence_bound_indices() {
        let end = at + sentence.len();
        if end == text.len() || !ends_in_abbreviation(sentence) {
            halve(&text[start..end], SENTENCE_TOKENS.min(limit), count, &mut parts)?;
            start = end;
        }
    }
    Ok(parts)
}

/// Initials and titles, after which Unicode's rules see the end of a sentence.
fn ends_in_abbreviation(sentence: &str) -> bool {
    let word = sentence.strip_suffix(". ").and_then(|start| start.rsplit([' ', '.', '(']).next()).unwrap_or_default();
    let titles = ["Dr", "Mr", "Mrs", "Ms", "Prof", "St", "Mme", "Sr", "Sra", "Hr", "Fr", "Nr", "vs"];
    titles.contains(&word) || (word.chars().count() == 1 && word.starts_with(char::is_alphabetic))
}

fn halve<'a>(
    text: &'a str,
    limit: usize,
    count: &impl Fn(&str) -> Result<usize>,
    parts: &mut Vec<&'a str>,
) -> Result<()> {
    let middle = text.floor_char_boundary(text.len() / 2);
    if middle == 0 || count(text)? <= limit {
        parts.push(text);
        return Ok(());
    }
    // After a comma if there is one near the middle, else after a space.
    let near = |mark: &str| {
        let places = text.match_indices(mark).map(|(at, _)| at + mark.len());
        places.min_by_key(|at| at.abs_diff(middle)).filter(|at| at.abs_diff(middle) < text.len() / 4)
    };
    let (first, second) = text.split_at(near(", ").or_else(|| near(" ")).unwrap_or(middle));
    halve(first, limit, count, parts)?;
    halve(second, limit, count, parts)
}

#[cfg(test)]
mod tests {
    use super::parts;

    fn by_words(text: &str, limit: usize) -> Vec<&str> {
        parts(text, limit, &|text| Ok(text.split_whitespace().count())).unwrap()
    }

    #[test]
    fn a_short_text_stays_whole() {
        assert_eq!(by_words("It rains. We stay in.", 500), ["It rains. We stay in."]);
    }

    #[test]
    fn a_long_text_is_cut_between_sentences_but_not_after_titles() {
        assert_eq!(by_words("Dr. J. Smith came. He left\nsoon.", 5), ["Dr. J. Smith came. ", "He left\n", "soon."]);
    }

    #[test]
    fn an_endless_sentence_is_halved_and_nothing_is_lost() {
        let text = "und wieder, ".repeat(200);
        let cut = by_words(&text, 30);
        assert_eq!(cut.concat(), text);
        assert!(cut.iter().all(|part| part.split_whitespace().count() <= 30));
    }
}
