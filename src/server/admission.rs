//! From an HTTP request to a place in the queue and a JSON object.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use futures_util::StreamExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::fields::Fields;
use super::refusal::Refusal;
use super::service::Service;

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// A place in the queue. It goes with the work, not the connection, so that hanging up cannot overfill the queue.
pub type Place = OwnedSemaphorePermit;

pub struct Admitted(pub Place, pub Fields);

impl FromRequest<Arc<Service>> for Admitted {
    type Rejection = Refusal;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self, Refusal> {
        let media_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        // A page of another site can post a form or plain text without the browser asking first, but not JSON.
        let is_json = media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json"));
        let mut body = request.into_body();
        let admitted = admit(service, is_json, &mut body).await;
        if admitted.is_err() {
            discard(body).await;
        }
        admitted
    }
}

async fn admit(service: &Service, is_json: bool, body: &mut Body) -> Result<Admitted, Refusal> {
    if !is_json {
        let message = "the body must have `Content-Type: application/json`";
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type", message));
    }
    // Taken before the body is read, so that the queue bounds the memory of bodies too.
    let place = Arc::clone(&service.places).try_acquire_owned().map_err(|_| {
        let message = format!("the queue of {} requests is full", service.options.max_requests);
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", message)
    })?;
    let too_slow = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "body_timeout", "the body took too long to arrive");
    let bytes = timeout(BODY_TIMEOUT, read(body, service.options.max_body_bytes)).await.map_err(too_slow)??;
    Ok(Admitted(place, Fields::parse(&bytes)?))
}

async fn read(body: &mut Body, limit: usize) -> Result<Vec<u8>, Refusal> {
    let (mut chunks, mut bytes) = (std::mem::take(body).into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, "invalid_body", error.to_string()))?;
        if bytes.len() + chunk.len() > limit {
            *body = Body::from_stream(chunks);
            let message = format!("the body is larger than the limit of {limit} bytes");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// Closing a connection with unread bytes resets it, and the client might never see why it was refused.
pub async fn discard(body: Body) {
    let mut chunks = body.into_data_stream();
    let _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = chunks.next().await {} }).await;
}
