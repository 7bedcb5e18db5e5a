//! Who may ask.

use std::net::{IpAddr, SocketAddr};

use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;

use super::refusal::Refusal;
use crate::Error;

/// Whom a server answers.
#[derive(Clone)]
#[non_exhaustive]
pub enum Access {
    /// Programs on this machine. The address must be a loopback one, and so must each request's `Host`.
    Local,
    /// Whoever sends this bearer token.
    Key(String),
    /// Whoever can reach the address.
    Open,
}

impl Access {
    pub(super) fn check_address(&self, address: SocketAddr) -> crate::Result<()> {
        match self {
            Self::Local if !is_loopback(address.ip()) => Err(Error::Options(format!(
                "other machines can reach {}: set an API key (--api-key), or choose to have none (--no-api-key)",
                address.ip()
            ))),
            Self::Key(key) if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err(Error::Options("the API key must be one or more ASCII characters, with no spaces".into()))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_request(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        match self {
            // A web page can point its own name at 127.0.0.1, but the browser then sends that name.
            Self::Local if !headers.get_all(HOST).iter().all(|host| names_loopback(host.as_bytes())) => {
                let message = "without an API key, the `Host` header must be localhost or a loopback address";
                Err(Refusal::new(StatusCode::FORBIDDEN, "host_not_allowed", message))
            }
            Self::Key(key) if !bearer(headers).is_some_and(|given| given.as_bytes().ct_eq(key.as_bytes()).into()) => {
                let message = "the API key is missing or wrong; send `Authorization: Bearer KEY`";
                Err(Refusal::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message))
            }
            _ => Ok(()),
        }
    }
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

fn names_loopback(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
    })
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
