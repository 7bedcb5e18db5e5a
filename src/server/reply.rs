//! Completions and chat completions as OpenAI writes them, whole or as server-sent events.

use std::convert::Infallible;

use axum::Json;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fields::Fields;
use super::generation::{Running, Update};
use super::refusal::Refusal;
use crate::Generation;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Completion,
    Chat,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct StreamOptions {
    include_usage: Option<bool>,
    /// Padding that hides the length of a chunk. It does not change the text.
    #[serde(rename = "include_obfuscation")]
    _include_obfuscation: Option<bool>,
}

pub struct Reply {
    kind: Kind,
    streamed: bool,
    include_usage: bool,
    choices_per_prompt: usize,
    /// The fields that every chunk repeats.
    head: Value,
}

impl Reply {
    pub fn new(kind: Kind, model: &str, choices_per_prompt: usize, fields: &mut Fields) -> Result<Self, Refusal> {
        let streamed = fields.optional("stream")?.unwrap_or(false);
        let StreamOptions { include_usage, .. } = fields.optional("stream_options")?.unwrap_or_default();
        let (prefix, object) = match kind {
            Kind::Completion => ("cmpl", "text_completion"),
            Kind::Chat => ("chatcmpl", if streamed { "chat.completion.chunk" } else { "chat.completion" }),
        };
        let id = format!("{prefix}-{:032x}", fastrand::u128(..));
        let head = json!({"id": id, "object": object, "created": jiff::Timestamp::now().as_second(), "model": model});
        Ok(Self { kind, streamed, include_usage: include_usage.unwrap_or(false), choices_per_prompt, head })
    }

    pub async fn send(self, running: Running) -> Result<Response, Refusal> {
        if self.streamed {
            return Ok(self.stream(running));
        }
        let generations = running.finish().await?;
        let choices = generations.iter().enumerate().map(|(index, generation)| {
            let message = json!({"role": "assistant", "content": generation.text, "refusal": null});
            self.choice(index, &generation.text, message, Some(generation))
        });
        Ok(Json(self.body(choices.collect(), usage(&generations, self.choices_per_prompt))).into_response())
    }

    fn stream(self, running: Running) -> Response {
        let roles = (0..running.choices()).filter(|_| self.kind == Kind::Chat);
        let roles: Vec<_> =
            roles.map(|index| self.chunk(index, "", json!({"role": "assistant", "content": ""}), None)).collect();
        let finished = vec![None; running.choices()];
        let rest = stream::unfold(Some((self, running.updates(), finished)), |state| async {
            let (reply, mut updates, mut finished) = state?;
            let event = match updates.next().await {
                Some(Update::Text(index, text)) => reply.chunk(index, &text, json!({"content": text}), None),
                Some(Update::Finished(index, generation)) => {
                    reply.chunk(index, "", json!({}), Some(finished[index].insert(generation)))
                }
                Some(Update::Failed(refusal)) => return Some((vec![event(&refusal.body())], None)),
                None => return Some((reply.closing(finished), None)),
            };
            Some((vec![event], Some((reply, updates, finished))))
        });
        let events = stream::iter(roles).chain(rest.flat_map(stream::iter));
        Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default()).into_response()
    }

    fn closing(&self, finished: Vec<Option<Generation>>) -> Vec<Event> {
        let Some(generations) = finished.into_iter().collect::<Option<Vec<_>>>() else {
            return vec![event(&Refusal::broken_off().body())];
        };
        let counts = || event(&self.body(Vec::new(), usage(&generations, self.choices_per_prompt)));
        self.include_usage.then(counts).into_iter().chain([Event::default().data("[DONE]")]).collect()
    }

    fn chunk(&self, index: usize, text: &str, delta: Value, end: Option<&Generation>) -> Event {
        event(&self.body(vec![self.choice(index, text, delta, end)], Value::Null))
    }

    /// A completion's choice holds `text`, and a chat's `message`.
    fn choice(&self, index: usize, text: &str, message: Value, end: Option<&Generation>) -> Value {
        let mut choice = json!({"index": index, "logprobs": null, "finish_reason": end.map(|end| end.finish)});
        match self.kind {
            Kind::Completion => choice["text"] = text.into(),
            Kind::Chat => choice[if self.streamed { "delta" } else { "message" }] = message,
        }
        if end.is_some_and(|end| end.truncated) {
            choice["truncated"] = true.into();
        }
        choice
    }

    fn body(&self, choices: Vec<Value>, usage: Value) -> Value {
        let mut body = self.head.clone();
        (body["choices"], body["usage"]) = (choices.into(), usage);
        body
    }
}

fn event(data: &Value) -> Event {
    Event::default().data(data.to_string())
}

/// A prompt counts once, however many choices were made for it.
pub fn usage(generations: &[Generation], choices_per_prompt: usize) -> Value {
    let prompts = generations.iter().step_by(choices_per_prompt);
    let prompt: usize = prompts.clone().map(|generation| generation.prompt_tokens).sum();
    let cached: usize = prompts.map(|generation| generation.cached_tokens).sum();
    let completion: usize = generations.iter().map(|generation| generation.ids.len()).sum();
    json!({
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": cached},
    })
}
