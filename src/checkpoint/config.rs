//! A JSON file of settings, whose errors name the file and the key.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Result, ensure, error};

/// No real dimension comes near this, and products of two or three of them cannot overflow.
const MAX_SIZE: usize = 1 << 21;

#[derive(Debug, Clone)]
pub struct Config {
    /// The file, and the keys that lead here.
    pub name: String,
    value: Value,
}

impl Config {
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let value =
            serde_json::from_str(text).map_err(|error| error!(Checkpoint, "{name} is not valid JSON: {error}"))?;
        Ok(Self { name: name.to_owned(), value })
    }

    /// Refuses anything but an object, in which every setting would seem absent.
    pub fn object(self) -> Result<Self> {
        ensure!(self.value.is_object(), Checkpoint, "{} is not a JSON object", self.name);
        Ok(self)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.value.as_object().into_iter().flat_map(|object| object.keys().map(String::as_str))
    }

    /// The value, unless it is absent or null.
    pub fn raw(&self, key: &str) -> Option<&Value> {
        self.value.get(key).filter(|value| !value.is_null())
    }

    pub fn whole<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.value).map_err(|error| error!(Checkpoint, "{}: {error}", self.name))
    }

    pub fn section(&self, key: &str) -> Option<Self> {
        self.raw(key).map(|value| Self { name: format!("{}: {key}", self.name), value: value.clone() })
    }

    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.section(key).map(|section| section.whole()).transpose()
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| error!(Checkpoint, "{} has no `{key}`", self.name))
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    pub fn text_or(&self, key: &str, default: &str) -> Result<String> {
        self.or(key, default.to_owned())
    }

    /// A dimension or a count.
    pub fn size(&self, key: &str) -> Result<usize> {
        let size = self.get(key)?;
        ensure!((1..=MAX_SIZE).contains(&size), Checkpoint, "{}: `{key}` is {size}, not 1 to {MAX_SIZE}", self.name);
        Ok(size)
    }

    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        if self.raw(key).is_some() { self.size(key) } else { Ok(default) }
    }

    /// One token id, or a list of them.
    pub fn ids(&self, key: &str) -> Result<Option<Vec<u32>>> {
        match self.raw(key) {
            Some(Value::Array(_)) => self.optional(key),
            _ => Ok(self.optional(key)?.map(|id| vec![id])),
        }
    }

    /// Takes those of `keys` that are not set here from `other`.
    pub fn inherit(&mut self, other: &Self, keys: &[&str]) {
        let Some(object) = self.value.as_object_mut() else { return };
        for (key, value) in keys.iter().filter_map(|&key| Some((key, other.raw(key)?))) {
            if object.get(key).is_none_or(Value::is_null) {
                object.insert(key.to_owned(), value.clone());
            }
        }
    }

    /// Takes those of `keys` that are set in `other`.
    pub fn overwrite(&mut self, other: &Self, keys: &[&str]) {
        let Some(object) = self.value.as_object_mut() else { return };
        object.extend(keys.iter().filter_map(|&key| Some((key.to_owned(), other.raw(key)?.clone()))));
    }

    /// Refuses a setting that headwise does not implement, unless it has the value that turns it off.
    pub fn refuse(&self, key: &str, off: impl Into<Value>) -> Result<()> {
        let (Some(value), off) = (self.raw(key), off.into()) else { return Ok(()) };
        let is_off = *value == off
            || (value.is_number() && value.as_f64() == off.as_f64())
            || (off.is_null() && value.as_array().is_some_and(Vec::is_empty));
        ensure!(is_off, Unsupported, "{}: `{key}` = {value} is not supported", self.name);
        Ok(())
    }

    /// Refuses any key but these.
    pub fn only(&self, known: &[&str]) -> Result<()> {
        match self.keys().find(|key| !known.contains(key)) {
            Some(key) => Err(error!(Unsupported, "{}: `{key}` is not one of {}", self.name, known.join(", "))),
            None => Ok(()),
        }
    }
}
