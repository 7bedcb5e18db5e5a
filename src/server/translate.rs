//! `POST /v1/translate`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::admission::Admitted;
use super::generation::{self, MAX_CHOICES, Running};
use super::refusal::Refusal;
use super::reply::usage;
use super::service::Service;
use crate::{Generation, Task};

/// Every sentence becomes a sequence, and all of them queue ahead of later requests.
const MAX_BYTES: usize = 128 << 10;

pub async fn answer(
    State(service): State<Arc<Service>>,
    Admitted(place, mut fields): Admitted,
) -> Result<Json<Value>, Refusal> {
    let (model, translator) = service.translator.select(&mut fields)?;
    let texts = fields.texts("input", MAX_CHOICES)?;
    if texts.iter().map(String::len).sum::<usize>() > MAX_BYTES {
        return Err(Refusal::invalid("input", format!("the limit is {MAX_BYTES} bytes of text a request")));
    }
    let from = fields.optional("from")?.unwrap_or_else(|| "en".to_owned());
    let to: String = fields.required("to")?;
    let options = generation::options(fields)?;

    let translator = Arc::clone(translator);
    let start = move || translator.start(Task::Translate { from: &from, to: &to }, &texts, &options);
    let generations = Running::start(&service, place, start).await?.finish().await?;
    let item = |(index, Generation { text, finish, truncated, .. }): (usize, &Generation)| json!({"index": index, "text": text, "finish_reason": finish, "truncated": truncated});
    let data: Vec<_> = generations.iter().enumerate().map(item).collect();
    Ok(Json(json!({"object": "list", "data": data, "model": model, "usage": usage(&generations, 1)})))
}
