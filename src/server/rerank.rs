//! `POST /v1/rerank`, in the shape that Cohere and Jina use.

use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::admission::Admitted;
use super::fields::{MAX_TEXTS, check_repetition};
use super::refusal::Refusal;
use super::service::Service;
use crate::Ranking;

pub async fn answer(
    State(service): State<Arc<Service>>,
    Admitted(place, mut fields): Admitted,
) -> Result<Json<Value>, Refusal> {
    let (model, reranker) = service.reranker.select(&mut fields)?;
    let query: Arc<str> = fields.required::<String>("query")?.into();
    let documents = fields.texts("documents", MAX_TEXTS)?;
    check_repetition("query", query.len(), documents.len())?;
    let top_n = fields.optional("top_n")?.map_or(usize::MAX, NonZeroUsize::get);
    let returned = fields.optional("return_documents")?.unwrap_or(false).then(|| documents.clone());
    fields.ignore(&["user"]);
    fields.finish()?;

    let pairs = documents.into_iter().map(|document| (Arc::clone(&query), document)).collect();
    // A ranking's own index counts through all the requests that shared the call.
    let mut ranked: Vec<_> = reranker.submit(place, (), pairs).await?.into_iter().enumerate().collect();
    ranked.sort_by(|(_, a), (_, b)| b.score.total_cmp(&a.score));
    let result = |(index, Ranking { score, truncated, .. }): (usize, Ranking)| {
        let relevance = 1.0 / (1.0 + f64::from(-score).exp());
        let mut result = json!({"index": index, "relevance_score": relevance, "score": score, "truncated": truncated});
        if let Some(documents) = &returned {
            result["document"] = json!({"text": documents[index]});
        }
        result
    };
    let results: Vec<_> = ranked.into_iter().take(top_n).map(result).collect();
    Ok(Json(json!({"model": model, "results": results})))
}
