//! A request's parameters. Each is taken out as it is read, so that whatever nobody read can be refused.

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::refusal::Refusal;

/// OpenAI's limit on the texts of one request.
pub const MAX_TEXTS: usize = 2048;
/// Bounds the text that a small body can ask to have tokenized over and over.
const MAX_REPEATED_BYTES: usize = 16 << 20;

pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self, Refusal> {
        let mut fields: Map<_, _> = serde_json::from_slice(body).map_err(|error| {
            Refusal::new(StatusCode::BAD_REQUEST, "invalid_json", format!("the body is not a JSON object: {error}"))
        })?;
        // Clients send null for what they leave unset.
        fields.retain(|_, value| !value.is_null());
        Ok(Self(fields))
    }

    pub fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Refusal> {
        let value = self.0.shift_remove(name);
        value.map(serde_json::from_value).transpose().map_err(|error| Refusal::invalid(name, error))
    }

    pub fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, Refusal> {
        self.optional(name)?.ok_or_else(|| Refusal::invalid(name, "this parameter is required"))
    }

    /// A string or a list of them.
    pub fn strings(&mut self, name: &str) -> Result<Vec<String>, Refusal> {
        let values = match self.optional(name)? {
            Some(Value::Array(values)) => values,
            single => Vec::from_iter(single),
        };
        let string = |value| match value {
            Value::String(text) => Ok(text),
            _ => Err(Refusal::invalid(name, "expected a string or a list of strings; token ids are not accepted")),
        };
        values.into_iter().map(string).collect()
    }

    /// From one to `limit` strings.
    pub fn texts(&mut self, name: &str, limit: usize) -> Result<Vec<String>, Refusal> {
        let texts = self.strings(name)?;
        if !(1..=limit).contains(&texts.len()) {
            return Err(Refusal::invalid(name, format!("expected 1 to {limit} texts, not {}", texts.len())));
        }
        Ok(texts)
    }

    /// Accepts parameters that say nothing about the result.
    pub fn ignore(&mut self, names: &[&str]) {
        self.0.retain(|name, _| !names.contains(&name.as_str()));
    }

    /// Accepts a feature that is not implemented, if it is set to the value that turns it off.
    pub fn only(&mut self, name: &str, off: Value) -> Result<(), Refusal> {
        let is_off = |value: &Value| *value == off || (off.is_number() && value.as_f64() == off.as_f64());
        match self.0.shift_remove(name) {
            Some(value) if !is_off(&value) => {
                Err(Refusal::unsupported(name, format!("`{name}` is supported only as {off}")))
            }
            _ => Ok(()),
        }
    }

    /// Reads all that is left as the library's own options, which refuse what they do not know.
    pub fn into_options<T: DeserializeOwned>(self) -> Result<T, Refusal> {
        // One at a time first, to name the one at fault.
        for (name, value) in &self.0 {
            let alone = Map::from_iter([(name.clone(), value.clone())]);
            serde_json::from_value::<T>(alone.into()).map_err(|error| match error.to_string() {
                message if message.starts_with("unknown field") => unknown(name),
                message => Refusal::invalid(name, message),
            })?;
        }
        serde_json::from_value(self.0.into())
            .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, "invalid_value", error.to_string()))
    }

    /// Refuses whatever is left.
    pub fn finish(self) -> Result<(), Refusal> {
        self.0.keys().next().map_or(Ok(()), |name| Err(unknown(name)))
    }
}

fn unknown(name: &str) -> Refusal {
    Refusal::unsupported(name, format!("the parameter `{name}` is not supported"))
}

pub fn check_repetition(name: &str, bytes: usize, times: usize) -> Result<(), Refusal> {
    if times > 1 && bytes.saturating_mul(times) > MAX_REPEATED_BYTES {
        let reason = format!("{times} times {bytes} bytes is more than the limit of {MAX_REPEATED_BYTES}");
        return Err(Refusal::invalid(name, reason));
    }
    Ok(())
}
