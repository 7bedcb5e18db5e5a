//! A checkpoint's own way of writing a conversation as text.

use std::collections::BTreeMap;

use minijinja::value::{Serde, Value};
use minijinja::{Environment, ErrorKind, syntax::SyntaxConfig};

use super::tokenizer_settings::{SPECIAL_TOKENS, special_token};
use super::{Checkpoint, Config};
use crate::error::{Result, error};

/// Each unit buys an instruction or 64 bytes: enough for many thousands of turns, in a fraction of a second.
const FUEL: u64 = 5_000_000;

/// One turn of a conversation.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// `system`, `user`, `assistant`, or whatever else the template knows.
    pub role: String,
    /// What was said.
    pub content: String,
}

impl Message {
    /// A turn of this role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

pub struct ChatTemplate {
    environment: Environment<'static>,
    source: String,
    special_tokens: BTreeMap<&'static str, Value>,
}

impl ChatTemplate {
    pub fn load(checkpoint: &Checkpoint, settings: &Config) -> Result<Option<Self>> {
        let in_settings = match settings.raw("chat_template") {
            Some(serde_json::Value::Array(named)) => {
                named.iter().find(|t| t["name"] == "default").map(|t| &t["template"])
            }
            single => single,
        };
        let in_settings = in_settings.and_then(|source| source.as_str()).map(str::to_owned);
        let Some(source) = checkpoint.text("chat_template.jinja")?.or(in_settings) else { return Ok(None) };

        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.expect("the syntax is valid"));
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> std::result::Result<Value, _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_function("strftime_now", |format: String| {
            jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now())
                .map_err(|error| minijinja::Error::new(ErrorKind::InvalidOperation, error.to_string()))
        });
        let special_tokens =
            SPECIAL_TOKENS.into_iter().filter_map(|name| Some((name, special_token(settings, name)?.into()))).collect();
        Ok(Some(Self { environment, source: without_generation_tags(&source), special_tokens }))
    }

    /// The conversation, up to where the assistant's next turn begins.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let mut context = self.special_tokens.clone();
        context.extend([("messages", Serde(messages).into()), ("add_generation_prompt", true.into())]);
        // Templates test these with `is none`, which an undefined name is not.
        context.extend(["tools", "documents"].map(|name| (name, Value::from(()))));
        self.environment.render_str(&self.source, context).map_err(|error| match error.kind() {
            ErrorKind::OutOfFuel => error!(Checkpoint, "the chat template does not end, or takes too much memory"),
            ErrorKind::SyntaxError => error!(Checkpoint, "the chat template is not valid: {error}"),
            _ => error!(Input, "the chat template failed: {error}"),
        })
    }
}

/// `{% generation %}` marks the assistant's text for training. As an `if`, it trims the same white space.
fn without_generation_tags(source: &str) -> String {
    let plain = |after_opening: &str| {
        let tag = after_opening.split_once("%}").map_or("", |(tag, _)| tag);
        match tag.trim_matches(['-', '+']).trim() {
            "generation" => after_opening.replacen("generation", "if true", 1),
            "endgeneration" => after_opening.replacen("endgeneration", "endif", 1),
            _ => after_opening.to_owned(),
        }
    };
    source.split("{%").map(plain).collect::<Vec<_>>().join("{%")
}
