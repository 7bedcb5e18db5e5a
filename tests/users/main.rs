//! What users bring: their own files, strangers' checkpoints, a Hub that fails, and long texts.
//!
//! Every process compiles its shaders anew, so most runs of the command here stop before the model runs.

mod chat_templates;
mod checkpoints;
mod command;
mod damage;
mod files;
mod folder;
mod hub;
mod long_text;
mod mock_hub;
mod outputs;
#[cfg(target_os = "linux")]
mod scale;
mod streaming;
mod tokenizers;
