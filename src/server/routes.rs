//! Which path does what, and the endpoints that run no model.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::rejection::PathRejection;
use axum::extract::{MatchedPath, Path, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::refusal::Refusal;
use super::service::{Service, no_such_model};
use super::{admission, chat, completions, embeddings, rerank, translate};
use crate::{Device, Error};

/// The one path that anyone may ask for, since probes carry no key.
const HEALTH: &str = "/health";

pub fn router(service: &Arc<Service>) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(chat::answer))
        .route("/v1/completions", post(completions::answer))
        .route("/v1/embeddings", post(embeddings::answer))
        .route("/v1/rerank", post(rerank::answer))
        .route("/v1/translate", post(translate::answer))
        .route("/v1/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .route(HEALTH, get(health))
        .route("/metrics", get(metrics))
        .fallback(unknown_path)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(Arc::clone(service), guard_and_count))
        .with_state(Arc::clone(service))
}

async fn guard_and_count(State(service): State<Arc<Service>>, request: Request, next: Next) -> Response {
    let (start, matched) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let route = matched.as_ref().map_or("other", MatchedPath::as_str);
    let response = match service.options.access.check_request(request.headers()) {
        Err(refusal) if route != HEALTH => {
            admission::discard(request.into_body()).await;
            refusal.into_response()
        }
        _ => next.run(request).await,
    };
    service.metrics.count_response(route, response.status().as_u16(), start.elapsed());
    response
}

fn describe(service: &Service, name: &str) -> Value {
    json!({"id": name, "object": "model", "created": service.started, "owned_by": "headwise"})
}

async fn models(State(service): State<Arc<Service>>) -> Json<Value> {
    let models: Vec<_> = service.model_names().into_iter().map(|name| describe(&service, name)).collect();
    Json(json!({"object": "list", "data": models}))
}

async fn model(
    State(service): State<Arc<Service>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, Refusal> {
    match name {
        Ok(Path(name)) if service.model_names().contains(&name.as_str()) => Ok(Json(describe(&service, &name))),
        _ => Err(no_such_model("this server has no such model; /v1/models lists those it has".into())),
    }
}

async fn health(State(service): State<Arc<Service>>) -> Result<Json<Value>, Refusal> {
    if service.metrics.device_lost() {
        return Err(Error::DeviceLost("restart the server".into()).into());
    }
    Ok(Json(json!({"status": "ok"})))
}

async fn metrics(State(service): State<Arc<Service>>) -> impl IntoResponse {
    let page = service.metrics.render(service.requests_in_progress(), service.device.as_ref().map(Device::statistics));
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page)
}

async fn unknown_path(uri: Uri) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "unknown_url", format!("there is no endpoint {}", uri.path()))
}

async fn wrong_method(method: Method, uri: Uri) -> Refusal {
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", format!("{} takes no {method}", uri.path()))
}
