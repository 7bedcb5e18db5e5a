//! `POST /v1/chat/completions`.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::admission::Admitted;
use super::fields::check_repetition;
use super::generation::{Running, choices_per_prompt, openai_options};
use super::refusal::Refusal;
use super::reply::{Kind, Reply};
use super::service::Service;
use crate::Message;

#[derive(Deserialize)]
struct Turn {
    role: Role,
    content: Content,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`content` must be a string or a list of text parts")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Part {
    Text { text: String },
}

pub async fn answer(
    State(service): State<Arc<Service>>,
    Admitted(place, mut fields): Admitted,
) -> Result<Response, Refusal> {
    let (model, generator) = service.generator.select(&mut fields)?;
    let messages = fields.required::<Vec<Turn>>("messages")?.into_iter().map(message).collect::<Result<Vec<_>, _>>()?;
    if messages.is_empty() {
        return Err(Refusal::invalid("messages", "there must be at least one"));
    }
    let count = choices_per_prompt(&mut fields, 1)?;
    check_repetition("messages", messages.iter().map(|message| message.content.len()).sum(), count)?;
    let reply = Reply::new(Kind::Chat, model, count, &mut fields)?;
    fields.only("modalities", json!(["text"]))?;
    fields.only("response_format", json!({"type": "text"}))?;
    fields.only("store", json!(false))?;
    fields.only("tools", json!([]))?;
    fields.only("top_logprobs", json!(0))?;
    if fields.optional::<Value>("tool_choice")?.is_some_and(|choice| choice != "none" && choice != "auto") {
        return Err(Refusal::unsupported("tool_choice", "calling tools is not supported"));
    }
    fields.ignore(&["metadata", "parallel_tool_calls", "prompt_cache_key", "safety_identifier", "service_tier"]);
    let mut options = openai_options(fields)?;

    let generator = Arc::clone(generator);
    let choice = move |_| {
        let stream = generator.chat(&messages, &options);
        // Each choice is a call of its own, and equal seeds would make them all the same.
        options.seed = options.seed.map(|seed| seed.wrapping_add(1 << 32));
        stream
    };
    reply.send(Running::start(&service, place, move || (0..count).map(choice).collect()).await?).await
}

fn message(Turn { role, content, rest }: Turn) -> Result<Message, Refusal> {
    // Clients send an earlier answer back with its empty fields, such as `tool_calls`.
    if let Some((name, _)) = rest.iter().find(|(_, value)| !value.is_null() && **value != json!([])) {
        return Err(Refusal::unsupported("messages", format!("`{name}` in a message is not supported")));
    }
    let role = match role {
        Role::System => "system",
        Role::User => "user",
        Role::Assistant => "assistant",
    };
    let content = match content {
        Content::Text(text) => text,
        Content::Parts(parts) => parts.into_iter().map(|Part::Text { text }| text).collect::<Vec<_>>().join("\n"),
    };
    Ok(Message::new(role, content))
}
