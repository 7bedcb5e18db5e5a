//! Generating, translating, summarizing and chatting: each is a way to make requests of the one decoding loop.

use std::sync::Arc;

use rayon::prelude::*;
use tokenizers::TruncationDirection;

use super::generate_options::{GenerateOptions, Resolved, Settings};
use super::loading::{Opened, loadable};
use super::translate::{self, Direction, Translator};
use super::{Generation, LoadOptions, Stream};
use crate::checkpoint::{ChatTemplate, Checkpoint, Config, Message, Tokenizer};
use crate::decoding::{Request, Worker};
use crate::error::{Result, ensure, error};
use crate::transformer::Transformer;

/// New tokens where neither the caller nor the checkpoint gives a limit: transformers' own for a bare prompt,
const CONTINUATION_TOKENS: usize = 20;
/// and enough to finish for the tasks that have an end.
const TASK_TOKENS: usize = 512;

/// Writes text with a decoder or an encoder-decoder.
///
/// Calls from several threads join one batch on the GPU.
///
/// ```no_run
/// let t5 = headwise::Generator::load("google-t5/t5-small")?;
/// let german = t5.translate(&["The house is wonderful."], "en", "de")?;
/// assert_eq!(german[0].text, "Das Haus ist wunderbar.");
/// # Ok::<(), headwise::Error>(())
/// ```
pub struct Generator {
    model: Arc<Transformer>,
    tokenizer: Arc<Tokenizer>,
    worker: Arc<Worker>,
    defaults: Config,
    tasks: Option<Config>,
    /// An encoder-decoder's first token, and a decoder's when its prompt is empty.
    start_token: Option<u32>,
    template: Option<ChatTemplate>,
    translator: Translator,
}

/// What to do with a text.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Task<'a> {
    /// Continue it, or with an encoder-decoder, respond to it.
    Generate,
    /// Answer it as a user's turn, through the checkpoint's chat template.
    Chat,
    /// Summarize it, with the checkpoint's own prefix and settings.
    Summarize,
    /// Translate it. Long text goes sentence by sentence.
    Translate {
        /// The code of its language, such as `en` or `eng_Latn`.
        from: &'a str,
        /// The code of the language to write.
        to: &'a str,
    },
}

/// One call's inputs, on their way to becoming requests.
struct Call<'a> {
    generator: &'a Generator,
    resolved: Resolved,
    direction: Direction,
    truncate: bool,
}

loadable!(Generator);

impl Generator {
    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Self> {
        let opened = Opened::new(checkpoint)?;
        let head = opened.family.language_head.clone().filter(|_| opened.family.architecture.decoder.is_some());
        let head = opened.head(&head, &["CausalLM", "LMHead", "ConditionalGeneration", "MTModel"], "generate")?;
        let own_file = checkpoint.find("generation_config.json")?.is_some();
        let mut defaults =
            if own_file { checkpoint.config("generation_config.json")?.object()? } else { opened.config.clone() };
        defaults.inherit(&opened.config, &["decoder_start_token_id", "bos_token_id", "eos_token_id"]);
        let (model, tokenizer) = opened.upload(&head, options)?;
        let start_token = defaults.optional("decoder_start_token_id")?.or(defaults.optional("bos_token_id")?);
        let model = Arc::new(model);
        Ok(Self {
            worker: Arc::new(Worker::start(Arc::clone(&model))?),
            template: ChatTemplate::load(checkpoint, &tokenizer.settings)?,
            tokenizer: Arc::new(tokenizer),
            tasks: opened.config.section("task_specific_params"),
            translator: Translator::new(opened.family.languages),
            model,
            defaults,
            start_token,
        })
    }

    /// Continues each prompt, or with an encoder-decoder, responds to each text.
    pub fn generate(&self, texts: &[impl AsRef<str> + Sync], options: &GenerateOptions) -> Result<Vec<Generation>> {
        self.run(Task::Generate, texts, options)
    }

    /// Translates with the checkpoint's own settings.
    pub fn translate(&self, texts: &[impl AsRef<str> + Sync], from: &str, to: &str) -> Result<Vec<Generation>> {
        self.run(Task::Translate { from, to }, texts, &GenerateOptions::default())
    }

    /// Summarizes with the checkpoint's own settings.
    pub fn summarize(&self, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Generation>> {
        self.run(Task::Summarize, texts, &GenerateOptions::default())
    }

    /// Any task, with any options.
    pub fn run(
        &self,
        task: Task<'_>,
        texts: &[impl AsRef<str> + Sync],
        options: &GenerateOptions,
    ) -> Result<Vec<Generation>> {
        self.start(task, texts, options)?.into_iter().map(Stream::finish).collect()
    }

    /// One text's result, piece by piece.
    ///
    /// ```
    /// let model = headwise::Generator::load("weights/gpt2")?;
    /// let mut options = headwise::GenerateOptions::default();
    /// options.max_new_tokens = Some(8);
    /// for piece in model.stream(headwise::Task::Generate, "The tide", &options)? {
    ///     print!("{}", piece?);
    /// }
    /// # Ok::<(), headwise::Error>(())
    /// ```
    pub fn stream(&self, task: Task<'_>, text: &str, options: &GenerateOptions) -> Result<Stream> {
        Ok(self.start(task, &[text], options)?.swap_remove(0))
    }

    /// Starts all texts at once, and returns a stream for each. They may be read in any order.
    pub fn start(
        &self,
        task: Task<'_>,
        texts: &[impl AsRef<str> + Sync],
        options: &GenerateOptions,
    ) -> Result<Vec<Stream>> {
        let call = self.call(task, options)?;
        let prepare = |index: usize, text: &str| {
            let mut stream = Stream::new(&self.tokenizer, &self.worker);
            let index = (index as u64) << 24;
            let requests = match task {
                Task::Chat => vec![call.turn(&mut stream, index, &[Message::new("user", text)])?],
                Task::Translate { .. } => call.sentences(&mut stream, index, text)?,
                Task::Generate | Task::Summarize => vec![call.request(&mut stream, index, text, true)?],
            };
            Ok((stream, requests))
        };
        let prepared = texts
            .par_iter()
            .enumerate()
            .map(|(index, text)| prepare(index, text.as_ref()).map_err(|error: crate::Error| error.in_text(index)));
        let (streams, requests): (_, Vec<_>) =
            prepared.collect::<Vec<_>>().into_iter().collect::<Result<(Vec<_>, Vec<_>)>>()?;
        self.worker.send(requests.into_iter().flatten().collect());
        Ok(streams)
    }

    /// The assistant's next turn. What an earlier call read of the same conversation is not read again.
    ///
    /// ```no_run
    /// use headwise::{GenerateOptions, Generator, Message};
    /// let smol = Generator::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    /// let mut messages = vec![Message::new("user", "What is the capital of Portugal?")];
    /// let reply = smol.chat(&messages, &GenerateOptions::default())?.finish()?;
    /// messages.push(Message::new("assistant", reply.text));
    /// # Ok::<(), headwise::Error>(())
    /// ```
    pub fn chat(&self, messages: &[Message], options: &GenerateOptions) -> Result<Stream> {
        let mut stream = Stream::new(&self.tokenizer, &self.worker);
        let request = self.call(Task::Chat, options)?.turn(&mut stream, 0, messages)?;
        self.worker.send(vec![Request { keep_cache: self.model.encoder.is_none(), ..request }]);
        Ok(stream)
    }

    fn call(&self, task: Task<'_>, options: &GenerateOptions) -> Result<Call<'_>> {
        let direction = match task {
            Task::Generate | Task::Chat => Direction::default(),
            Task::Translate { from, to } => {
                self.translator.direction(&self.tokenizer, self.tasks.as_ref(), from, to)?
            }
            Task::Summarize => {
                ensure!(
                    self.model.encoder.is_some(),
                    Unsupported,
                    "summarizing needs an encoder-decoder; ask a decoder through chat"
                );
                let settings = self.tasks.as_ref().and_then(|tasks| tasks.section("summarization"));
                let prefix = settings.as_ref().map(|settings| settings.text_or("prefix", "")).transpose()?;
                Direction { prefix: prefix.unwrap_or_default(), tags: None, settings }
            }
        };
        let default_tokens = if matches!(task, Task::Generate) { CONTINUATION_TOKENS } else { TASK_TOKENS };
        let resolved =
            Settings(direction.settings.iter().chain([&self.defaults]).collect()).resolve(options, default_tokens)?;
        Ok(Call { generator: self, resolved, direction, truncate: options.truncate })
    }

    fn max_length(&self) -> usize {
        self.model.max_length(self.model.first_stack())
    }
}

impl Call<'_> {
    fn turn(&self, stream: &mut Stream, index: u64, messages: &[Message]) -> Result<Request> {
        let template = self
            .generator
            .template
            .as_ref()
            .ok_or_else(|| error!(Unsupported, "this checkpoint has no chat template"))?;
        // The template writes the special tokens itself.
        self.request(stream, index, &template.render(messages)?, false)
    }

    fn sentences(&self, stream: &mut Stream, index: u64, text: &str) -> Result<Vec<Request>> {
        let count = |text: &str| Ok(self.generator.tokenizer.encode(text)?.len());
        // Room for the prefix, two special tokens, and a word that is cut differently after the prefix.
        let limit = self.generator.max_length().saturating_sub(count(&self.direction.prefix)? + 4).max(1);
        let mut requests = Vec::new();
        let parts = translate::parts(text, limit, &count)?;
        for (number, part) in parts.iter().enumerate() {
            let sentence = part.trim();
            if !sentence.is_empty() {
                requests.push(self.request(stream, index + number as u64, sentence, true)?);
            }
            if number + 1 < parts.len() {
                let space = &part[part.trim_end().len()..];
                stream.add_literal(if space.is_empty() { " " } else { space });
            }
        }
        Ok(requests)
    }

    fn request(&self, stream: &mut Stream, index: u64, text: &str, framed: bool) -> Result<Request> {
        let Generator { model, start_token, .. } = self.generator;
        let (ids, truncated) = self.ids(text, framed)?;
        let (wanted, listener) = stream.add_generated(ids.len(), truncated, &self.resolved.stops);
        let start = || {
            start_token.map(|id| vec![id]).ok_or_else(|| error!(Input, "the checkpoint names no token to start from"))
        };
        let (source, prompt) = match (&model.encoder, ids.is_empty()) {
            (Some(_), _) => (ids, start()?),
            (None, true) => (Vec::new(), start()?),
            (None, false) => (Vec::new(), ids),
        };
        model.check_ids(model.first_stack(), if model.encoder.is_some() { &source } else { &prompt })?;
        let mut rules = self.resolved.rules(index, prompt.len())?;
        rules.forced_first = self.direction.tags.map(|[_, target]| target).or(rules.forced_first);
        Ok(Request { source, prompt, rules, keep_cache: false, wanted, listener })
    }

    /// The input's ids, and whether it was cut.
    fn ids(&self, text: &str, framed: bool) -> Result<(Vec<u32>, bool)> {
        let Generator { model, tokenizer, .. } = self.generator;
        let mut tokens = tokenizer.encode(&[&self.direction.prefix, text].concat())?;
        let (limit, frame) = (self.generator.max_length(), if framed { tokenizer.frame_size(false) } else { 0 });
        let truncated = self.truncate && tokens.len() + frame > limit;
        if truncated {
            let (kept, side) = match model.encoder {
                Some(_) => (limit, TruncationDirection::Right),
                None => (limit - self.resolved.wanted_new_tokens().min(limit / 2), TruncationDirection::Left),
            };
            tokens.truncate(kept.saturating_sub(frame), 0, side);
            tokens.set_overflowing(Vec::new());
        }
        let ids = match (self.direction.tags, tokenizer.id("</s>")) {
            (Some([source, _]), Some(end)) if tokenizer.settings.or("legacy_behaviour", false)? => {
                [tokens.get_ids(), &[end, source]].concat()
            }
            (Some([source, _]), Some(end)) => [&[source], tokens.get_ids(), &[end]].concat(),
            _ if framed => tokenizer.frame(tokens, None)?.get_ids().to_vec(),
            _ => tokens.get_ids().to_vec(),
        };
        Ok((ids, truncated))
    }
}
