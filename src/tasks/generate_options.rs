//! The caller's options over a task's settings over the checkpoint's own, checked and made into [`Rules`].

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::checkpoint::Config;
use crate::decoding::{EarlyStopping, MAX_BEAMS, Rules, Sampling};
use crate::error::{Error, Result, ensure, error};

/// How to generate. Whatever is `None` comes from the checkpoint's `generation_config.json`.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GenerateOptions {
    /// The most tokens to add.
    #[cfg_attr(feature = "cli", arg(long))]
    pub max_new_tokens: Option<usize>,
    /// No end token comes before so many new ones.
    #[cfg_attr(feature = "cli", arg(long))]
    pub min_new_tokens: Option<usize>,
    /// The width of the beam search, from 1 to 32.
    #[cfg_attr(feature = "cli", arg(long))]
    pub beams: Option<usize>,
    /// A finished beam's score is divided by its length to this power.
    #[cfg_attr(feature = "cli", arg(long, allow_negative_numbers = true))]
    pub length_penalty: Option<f32>,
    /// When beam search may end: true, false or never.
    #[cfg_attr(feature = "cli", arg(long))]
    pub early_stopping: Option<EarlyStopping>,
    /// No run of so many tokens comes twice.
    #[cfg_attr(feature = "cli", arg(long))]
    pub no_repeat_ngram_size: Option<u32>,
    /// Above 1, makes tokens that were used already less likely.
    #[cfg_attr(feature = "cli", arg(long))]
    pub repetition_penalty: Option<f32>,
    /// Above 0 turns sampling on; 0 turns it off.
    #[cfg_attr(feature = "cli", arg(long))]
    pub temperature: Option<f32>,
    /// Samples from so many of the likeliest tokens; 0 for all.
    #[cfg_attr(feature = "cli", arg(long))]
    pub top_k: Option<u32>,
    /// Samples from the fewest tokens that have this probability together.
    #[cfg_attr(feature = "cli", arg(long))]
    pub top_p: Option<f32>,
    /// Makes sampling repeatable.
    #[cfg_attr(feature = "cli", arg(long))]
    pub seed: Option<u64>,
    /// Ends the text before the first of these strings.
    #[cfg_attr(feature = "cli", arg(long, allow_hyphen_values = true))]
    pub stop: Vec<String>,
    /// Cuts an input that is too long instead of refusing it: a source at its end, a prompt at its start.
    #[cfg_attr(feature = "cli", arg(long))]
    pub truncate: bool,
}

impl std::str::FromStr for EarlyStopping {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "true" => Ok(Self::Always),
            "false" => Ok(Self::Heuristic),
            "never" => Ok(Self::Never),
            _ => Err(error!(Options, "early stopping is true, false or never, not {name}")),
        }
    }
}

impl<'de> serde::Deserialize<'de> for EarlyStopping {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        Value::deserialize(deserializer)?.to_string().trim_matches('"').parse().map_err(serde::de::Error::custom)
    }
}

/// Settings in order of precedence.
pub struct Settings<'a>(pub Vec<&'a Config>);

/// What a call's requests share.
pub struct Resolved {
    rules: Rules,
    /// These two count the prompt, and apply where no number of new tokens is given.
    min_length: Option<usize>,
    max_length: Option<usize>,
    pub stops: Vec<String>,
}

impl Settings<'_> {
    fn source(&self, key: &str) -> Option<&Config> {
        self.0.iter().copied().find(|config| config.raw(key).is_some())
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.source(key).map(|config| config.get(key)).transpose()
    }

    fn or<T: DeserializeOwned>(&self, given: Option<T>, key: &str, default: T) -> Result<T> {
        given.map_or_else(|| Ok(self.get(key)?.unwrap_or(default)), Ok)
    }

    fn ids(&self, key: &str) -> Result<Vec<u32>> {
        Ok(self.source(key).map(|config| config.ids(key)).transpose()?.flatten().unwrap_or_default())
    }

    fn refuse(&self, keys: &[&str], off: &Value) -> Result<()> {
        keys.iter().try_for_each(|key| self.source(key).map_or(Ok(()), |config| config.refuse(key, off.clone())))
    }

    fn forced(&self, key: &str) -> Result<Option<u32>> {
        let ids = self.ids(key)?;
        ensure!(ids.len() <= 1, Unsupported, "a list of tokens for `{key}` is not supported");
        Ok(ids.first().copied())
    }

    /// `default_new_tokens` applies if nothing else limits the length.
    pub fn resolve(&self, options: &GenerateOptions, default_new_tokens: usize) -> Result<Resolved> {
        self.refuse(
            &["num_beam_groups", "encoder_repetition_penalty", "guidance_scale", "num_return_sequences"],
            &1.into(),
        )?;
        self.refuse(&["encoder_no_repeat_ngram_size", "diversity_penalty", "penalty_alpha"], &0.into())?;
        self.refuse(&["token_healing"], &false.into())?;
        let absent = [
            "sequence_bias",
            "exponential_decay_length_penalty",
            "begin_suppress_tokens",
            "forced_decoder_ids",
            "force_words_ids",
            "constraints",
            "watermarking_config",
            "dola_layers",
            "max_time",
        ];
        self.refuse(&absent, &Value::Null)?;

        let ends = self.ids("eos_token_id")?;
        let mut banned: Vec<Vec<u32>> = self.or(None, "bad_words_ids", Vec::new())?;
        banned.retain(|phrase| !matches!(&phrase[..], [only] if ends.contains(only)) && !phrase.is_empty());
        banned.extend(self.ids("suppress_tokens")?.into_iter().map(|id| vec![id]));
        let sampling = self.sampling(options)?;
        // Asking for samples sets the checkpoint's beams aside, and asking for beams its sampling.
        let beams = self.or(options.beams.or(options.asks_for_sampling().then_some(1)), "num_beams", 1)?;
        let sampling = sampling.filter(|_| options.asks_for_sampling() || options.beams.is_none_or(|beams| beams == 1));
        ensure!((1..=MAX_BEAMS).contains(&beams), Options, "there must be 1 to {MAX_BEAMS} beams, not {beams}");
        ensure!(
            beams == 1 || sampling.is_none(),
            Unsupported,
            "sampling (`do_sample`) within a beam search is not supported"
        );

        let min_new_tokens = options.min_new_tokens.or(self.get("min_new_tokens")?);
        let max_new_tokens = options.max_new_tokens.or(self.get("max_new_tokens")?);
        let rules = Rules {
            beams,
            min_new_tokens: min_new_tokens.unwrap_or(0),
            max_new_tokens: max_new_tokens.unwrap_or(default_new_tokens),
            ends,
            banned,
            forced_first: self.forced("forced_bos_token_id")?,
            forced_last: self.forced("forced_eos_token_id")?,
            no_repeat_ngram_size: self.or(options.no_repeat_ngram_size, "no_repeat_ngram_size", 0)?,
            repetition_penalty: self.or(options.repetition_penalty, "repetition_penalty", 1.0)?,
            length_penalty: self.or(options.length_penalty, "length_penalty", 1.0)?,
            early_stopping: self.or(options.early_stopping, "early_stopping", EarlyStopping::Heuristic)?,
            renormalize: self.or(None, "renormalize_logits", false)?,
            sampling,
        };
        ensure!(rules.max_new_tokens > 0, Options, "`max_new_tokens` must be at least 1");
        let (repetition, length) = (rules.repetition_penalty, rules.length_penalty);
        ensure!(
            (1e-3..=1e3).contains(&repetition),
            Options,
            "the repetition penalty must be 0.001 to 1000, not {repetition}"
        );
        ensure!((-8.0..=8.0).contains(&length), Options, "the length penalty must be -8 to 8, not {length}");
        let stops = match self.get::<Value>("stop_strings")? {
            Some(Value::String(stop)) if options.stop.is_empty() => vec![stop],
            _ => self.or(Some(options.stop.clone()).filter(|given| !given.is_empty()), "stop_strings", Vec::new())?,
        };
        ensure!(!stops.iter().any(String::is_empty), Options, "a stop string is empty");
        let min_length = self.get("min_length")?.filter(|_| min_new_tokens.is_none());
        Ok(Resolved {
            rules,
            min_length,
            max_length: self.get("max_length")?.filter(|_| max_new_tokens.is_none()),
            stops,
        })
    }

    fn sampling(&self, options: &GenerateOptions) -> Result<Option<Sampling>> {
        let sampling = Sampling {
            temperature: self.or(options.temperature, "temperature", 1.0)?,
            top_k: self.or(options.top_k, "top_k", 50)?,
            top_p: self.or(options.top_p, "top_p", 1.0)?,
            min_p: self.or(None, "min_p", 0.0)?,
            seed: options.seed.unwrap_or_else(|| fastrand::u64(..)),
        };
        let Sampling { temperature, top_p, min_p, .. } = sampling;
        ensure!((0.0..=1e6).contains(&temperature), Options, "the temperature must be 0 to 1000000, not {temperature}");
        ensure!((0.0..=1.0).contains(&top_p), Options, "top-p must be 0 to 1, not {top_p}");
        ensure!((0.0..=1.0).contains(&min_p), Options, "`min_p` must be 0 to 1, not {min_p}");
        if temperature == 0.0 || !(options.asks_for_sampling() || self.or(None, "do_sample", false)?) {
            return Ok(None);
        }
        self.refuse(&["typical_p"], &1.into())?;
        self.refuse(&["epsilon_cutoff", "eta_cutoff"], &0.into())?;
        self.refuse(&["top_h"], &Value::Null)?;
        // GPUs flush the smallest numbers to zero.
        Ok(Some(Sampling { temperature: temperature.max(1e-6), ..sampling }))
    }
}

impl GenerateOptions {
    fn asks_for_sampling(&self) -> bool {
        self.temperature.map_or(self.top_k.is_some() || self.top_p.is_some(), |temperature| temperature > 0.0)
    }
}

impl Resolved {
    /// The new tokens that a cut prompt should leave room for.
    pub fn wanted_new_tokens(&self) -> usize {
        self.rules.max_new_tokens
    }

    /// The rules for the call's request number `index`, whose prompt has `prompt` tokens.
    pub fn rules(&self, index: u64, prompt: usize) -> Result<Rules> {
        let mut rules = self.rules.clone();
        if let Some(max_length) = self.max_length {
            ensure!(
                prompt < max_length,
                Input,
                "the prompt's {prompt} tokens fill the checkpoint's `max_length` of {max_length}; set `max_new_tokens`"
            );
            rules.max_new_tokens = max_length - prompt;
        }
        rules.min_new_tokens = self.min_length.map_or(rules.min_new_tokens, |length| length.saturating_sub(prompt));
        if let Some(sampling) = &mut rules.sampling {
            sampling.seed = fastrand::Rng::with_seed(sampling.seed ^ index.wrapping_mul(0x9E37_79B9_7F4A_7C15)).u64(..);
        }
        Ok(rules)
    }
}
