//! `generate`, `translate`, `summarize` and `chat`.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use headwise::{Finish, GenerateOptions, Generation, Generator, Message, Stream, Task};

use crate::arguments::Inputs;
use crate::input::Reader;
use crate::output::{json_line, notice, printable, report_truncated};
use crate::session::{Session, text_counter};

pub const CHAT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

pub fn generate(session: &Session, inputs: Inputs, task: Task<'_>, mut options: GenerateOptions) -> Result<()> {
    let reader = Reader::open(inputs, 1024)?;
    let default = if matches!(task, Task::Generate | Task::Chat) { CHAT_MODEL } else { "google-t5/t5-small" };
    let generator = session.load(default, Generator::load_with)?;
    let progress = text_counter(false);
    let (mut truncated, mut unfinished) = (0, 0);
    reader.try_each(|chunk| {
        for stream in generator.start(task, &chunk.texts, &options).map_err(|error| chunk.locate(error))? {
            let generation = show(session, stream)?;
            truncated += usize::from(generation.truncated);
            unfinished += usize::from(generation.finish == Finish::Length);
            progress.inc(1);
        }
        // Equal texts in the same place of two chunks must be sampled independently too.
        options.seed = options.seed.map(|seed| seed.wrapping_add(1 << 32));
        Ok(())
    })?;
    drop(progress);
    report_truncated(truncated);
    if unfinished > 0 && options.max_new_tokens.is_none() {
        notice(format_args!("{unfinished} result(s) reached the limit on length; --max-new-tokens sets it"));
    }
    Ok(())
}

pub fn chat(session: &Session, system: Option<String>, options: &GenerateOptions) -> Result<()> {
    let generator = session.load(CHAT_MODEL, Generator::load_with)?;
    let mut messages: Vec<_> = system.into_iter().map(|text| Message::new("system", text)).collect();
    let prompt = || if std::io::stdin().is_terminal() { write!(std::io::stderr(), "> ") } else { Ok(()) };
    prompt()?;
    Reader::open(Inputs { texts: vec!["-".into()], input: None }, 1)?.try_each(|chunk| {
        messages.push(Message::new("user", chunk.texts.concat()));
        let reply = show(session, generator.chat(&messages, options).map_err(|error| chunk.locate(error))?)?;
        report_truncated(reply.truncated.into());
        messages.push(Message::new("assistant", reply.text));
        Ok(prompt()?)
    })
}

fn show(session: &Session, mut stream: Stream) -> Result<Generation> {
    let mut out = std::io::stdout().lock();
    if session.common.json {
        let generation = stream.finish()?;
        json_line(&mut out, &generation)?;
        return Ok(generation);
    }
    for piece in &mut stream {
        write!(out, "{}", printable(&piece?))?;
        out.flush()?;
    }
    writeln!(out)?;
    Ok(stream.finish()?)
}
