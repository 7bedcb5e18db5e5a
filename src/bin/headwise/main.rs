//! The `headwise` command: arguments in, a call into the library, results out.

mod arguments;
mod attention;
mod embed;
mod generate;
mod input;
mod output;
mod predict;
#[cfg(feature = "server")]
mod serve;
mod session;
mod system;

use std::io::ErrorKind;
use std::process::ExitCode;

use arguments::{Arguments, Command};
use clap::Parser;
use headwise::Task;
use session::Session;

fn main() -> ExitCode {
    let Arguments { command, common } = Arguments::parse();
    let Err(error) = Session::run(common, |session| dispatch(session, command)) else { return ExitCode::SUCCESS };
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    output::notice(format_args!("error: {error:#}"));
    ExitCode::from(if matches!(error.downcast_ref(), Some(headwise::Error::Options(_))) { 2 } else { 1 })
}

fn dispatch(session: &Session, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Generate { inputs, chat, options } => {
            generate::generate(session, inputs, if chat { Task::Chat } else { Task::Generate }, options)
        }
        Command::Translate { inputs, from, to, options } => {
            generate::generate(session, inputs, Task::Translate { from: &from, to: &to }, options)
        }
        Command::Summarize { inputs, options } => generate::generate(session, inputs, Task::Summarize, options),
        Command::Chat { system, options } => generate::chat(session, system, &options),
        Command::Score(inputs) => predict::score(session, inputs),
        Command::Embed { inputs, output, options } => embed::embed(session, inputs, output.as_deref(), &options),
        Command::Rerank { inputs, query } => predict::rerank(session, inputs, &query),
        Command::Classify { inputs, labels } => predict::classify(session, inputs, &labels),
        Command::Tag(inputs) => predict::tag(session, inputs),
        Command::Answer { inputs, question } => predict::answer(session, inputs, &question),
        Command::FillMask(inputs) => predict::fill_mask(session, inputs),
        Command::Attention { inputs, target, html } => {
            attention::attention(session, inputs, target.as_deref(), html.as_deref())
        }
        #[cfg(feature = "server")]
        Command::Serve(arguments) => serve::serve(session, arguments),
        Command::Devices => system::devices(session),
        Command::Verify { filter } => system::verify(session, &filter),
        Command::Completions { shell } => system::completions(shell),
    }
}
