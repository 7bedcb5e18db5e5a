//! The command line's grammar.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use headwise::{EmbedOptions, GenerateOptions, KernelPath, Precision};

/// Run Hugging Face Transformers on any GPU.
#[derive(Parser)]
#[command(name = "headwise", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// A Hugging Face id or a folder. Each command has a default.
    #[arg(short, long, global = true, value_name = "NAME")]
    pub model: Option<PathBuf>,
    /// Writes one JSON object for each input.
    #[arg(long, global = true)]
    pub json: bool,
    /// auto is the fastest that stays right; f32 is f32 throughout.
    #[arg(long, global = true, default_value = "auto", value_name = "auto|f32")]
    pub precision: Precision,
    /// An adapter from `headwise devices`: its index, PCI address or part of its name.
    #[arg(long, global = true, value_name = "NAME|INDEX")]
    pub device: Option<String>,
    /// Forces a kernel path: cooperative, subgroup, baseline or software.
    #[arg(long, global = true, value_name = "PATH")]
    pub kernels: Option<KernelPath>,
    /// Reports the time spent in each kernel.
    #[arg(long, global = true)]
    pub profile: bool,
}

#[derive(Args, Clone)]
#[group(required = true, multiple = false)]
pub struct Inputs {
    /// The inputs.
    #[arg(value_name = "TEXT")]
    pub texts: Vec<String>,
    /// A file with one text a line, or if it ends in .jsonl, one {"text": ...} a line. - is standard input.
    #[arg(short, long, value_name = "FILE")]
    pub input: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Continue a prompt, or respond to it with an encoder-decoder.
    Generate {
        #[command(flatten)]
        inputs: Inputs,
        /// Wraps each text as a user's turn.
        #[arg(long)]
        chat: bool,
        #[command(flatten)]
        options: GenerateOptions,
    },
    /// Translate text.
    Translate {
        #[command(flatten)]
        inputs: Inputs,
        /// The code of the text's language.
        #[arg(long, default_value = "en")]
        from: String,
        /// The code of the language to write.
        #[arg(long)]
        to: String,
        #[command(flatten)]
        options: GenerateOptions,
    },
    /// Summarize text.
    Summarize {
        #[command(flatten)]
        inputs: Inputs,
        #[command(flatten)]
        options: GenerateOptions,
    },
    /// Talk to a model, one line of standard input a turn.
    Chat {
        /// The system prompt.
        #[arg(long)]
        system: Option<String>,
        #[command(flatten)]
        options: GenerateOptions,
    },
    /// Measure the log-probability and perplexity of text.
    Score(Inputs),
    /// Turn texts into vectors.
    Embed {
        #[command(flatten)]
        inputs: Inputs,
        /// Writes the vectors as one NumPy array.
        #[arg(short, long, value_name = "FILE.npy")]
        output: Option<PathBuf>,
        #[command(flatten)]
        options: EmbedOptions,
    },
    /// Score texts against a query.
    Rerank {
        #[command(flatten)]
        inputs: Inputs,
        /// What the texts should answer.
        #[arg(long)]
        query: String,
    },
    /// Label texts.
    Classify {
        #[command(flatten)]
        inputs: Inputs,
        /// Your own labels, for an NLI model to choose from.
        #[arg(long, value_delimiter = ',', value_name = "A,B,C")]
        labels: Vec<String>,
    },
    /// Find named entities.
    Tag(Inputs),
    /// Find the answer to a question in each text.
    Answer {
        #[command(flatten)]
        inputs: Inputs,
        /// The question.
        #[arg(long)]
        question: String,
    },
    /// Predict a masked token.
    FillMask(Inputs),
    /// Show which tokens attend to which.
    Attention {
        #[command(flatten)]
        inputs: Inputs,
        /// The decoder's text, for an encoder-decoder.
        #[arg(long)]
        target: Option<String>,
        /// Writes a page for looking at the maps.
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
    },
    /// Serve OpenAI's HTTP API.
    ///
    /// --model is the one for completions and chat. With no model named, it serves a chat and an embedding model.
    #[cfg(feature = "server")]
    Serve(crate::serve::ServeArguments),
    /// List the adapters.
    Devices,
    /// Check every kernel path of an adapter against stored outputs, offline.
    Verify {
        /// Runs only the cases whose name contains this.
        #[arg(default_value = "", value_name = "FILTER")]
        filter: String,
    },
    /// Print a shell's completion script.
    Completions {
        /// The shell.
        shell: clap_complete::Shell,
    },
}
