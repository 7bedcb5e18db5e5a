//! `POST /v1/embeddings`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::admission::Admitted;
use super::fields::{MAX_TEXTS, check_repetition};
use super::refusal::Refusal;
use super::service::Service;
use crate::{EmbedOptions, Embedding};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Float,
    Base64,
}

/// Not a [`Value`], which would widen each number to f64 and double its digits.
#[derive(Serialize)]
struct List<'a> {
    object: &'static str,
    data: Vec<Item>,
    model: &'a str,
    usage: Value,
}

#[derive(Serialize)]
struct Item {
    object: &'static str,
    index: usize,
    embedding: Vector,
    truncated: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector {
    Float(Vec<f32>),
    Base64(String),
}

pub async fn answer(
    State(service): State<Arc<Service>>,
    Admitted(place, mut fields): Admitted,
) -> Result<Response, Refusal> {
    let (model, embedder) = service.embedder.select(&mut fields)?;
    let texts = fields.texts("input", MAX_TEXTS)?;
    let format = fields.optional("encoding_format")?.unwrap_or(Format::Float);
    let mut options = EmbedOptions::default();
    options.truncate_dim = fields.optional("dimensions")?;
    // OpenAI's shortened vectors have length one.
    options.normalize = fields.optional("normalize")?.unwrap_or(options.truncate_dim.is_some());
    (options.prompt, options.prompt_name) = (fields.optional("prompt")?, fields.optional("prompt_name")?);
    if options.prompt.is_some() && options.prompt_name.is_some() {
        return Err(Refusal::invalid("prompt_name", "it cannot be given with `prompt`"));
    }
    check_repetition("prompt", options.prompt.as_ref().map_or(0, String::len), texts.len())?;
    fields.ignore(&["user"]);
    fields.finish()?;

    let embeddings = embedder.submit(place, options, texts).await?;
    let tokens = embeddings.iter().map(|embedding| embedding.tokens).sum();
    service.metrics.count_tokens(tokens, 0);
    let data = embeddings.into_iter().enumerate().map(|(index, embedding)| item(index, embedding, format)).collect();
    let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
    Ok(Json(List { object: "list", data, model, usage }).into_response())
}

fn item(index: usize, Embedding { vector, truncated, .. }: Embedding, format: Format) -> Item {
    let embedding = match format {
        Format::Float => Vector::Float(vector),
        Format::Base64 => {
            Vector::Base64(STANDARD.encode(vector.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>()))
        }
    };
    Item { object: "embedding", index, embedding, truncated }
}
