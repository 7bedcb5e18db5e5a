//! `POST /v1/completions`.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde_json::json;

use super::admission::Admitted;
use super::fields::check_repetition;
use super::generation::{MAX_CHOICES, Running, choices_per_prompt, openai_options};
use super::refusal::Refusal;
use super::reply::{Kind, Reply};
use super::service::Service;
use crate::{Error, Task};

/// OpenAI's default.
const MAX_TOKENS: usize = 16;

pub async fn answer(
    State(service): State<Arc<Service>>,
    Admitted(place, mut fields): Admitted,
) -> Result<Response, Refusal> {
    let (model, generator) = service.generator.select(&mut fields)?;
    let prompts = fields.texts("prompt", MAX_CHOICES)?;
    let count = choices_per_prompt(&mut fields, prompts.len())?;
    check_repetition("prompt", prompts.iter().map(String::len).sum(), count)?;
    let reply = Reply::new(Kind::Completion, model, count, &mut fields)?;
    fields.only("best_of", json!(count))?;
    fields.only("echo", json!(false))?;
    fields.only("suffix", json!(""))?;
    let mut options = openai_options(fields)?;
    options.max_new_tokens.get_or_insert(MAX_TOKENS);

    let generator = Arc::clone(generator);
    let start = move || {
        let repeated: Vec<_> = prompts.iter().flat_map(|prompt| std::iter::repeat_n(prompt, count)).collect();
        generator.start(Task::Generate, &repeated, &options).map_err(|error| match error {
            Error::Text { index, message } => Error::Text { index: index / count, message },
            error => error,
        })
    };
    reply.send(Running::start(&service, place, start).await?).await
}
