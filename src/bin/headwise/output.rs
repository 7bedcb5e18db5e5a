//! Writing results, notices and whole files.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub fn notice(message: impl Display) {
    // There is nowhere to report that standard error is closed.
    let _ = writeln!(std::io::stderr(), "headwise: {}", printable(&message.to_string()));
}

pub fn report_truncated(count: usize) {
    if count > 0 {
        notice(format_args!("{count} input(s) were longer than the model's limit, and were cut"));
    }
}

pub fn json_line(out: &mut dyn Write, value: &impl serde::Serialize) -> Result<()> {
    serde_json::to_writer(&mut *out, value).map_err(std::io::Error::from)?;
    Ok(writeln!(out)?)
}

/// Text for a terminal, which must not take any of it as a command.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && !['\n', '\t'].contains(&character), "\u{fffd}")
}

/// Where a command's results go.
#[derive(Clone, Copy, PartialEq)]
pub enum Outlet {
    Stdout,
    File,
    Both,
}

impl Outlet {
    pub fn new(file: Option<&Path>, json: bool) -> Self {
        match (file, json) {
            (None, _) => Self::Stdout,
            (Some(_), false) => Self::File,
            (Some(_), true) => Self::Both,
        }
    }

    fn forgive<T>(self, result: std::io::Result<T>, done: T) -> std::io::Result<T> {
        match result {
            Err(error) if error.kind() == ErrorKind::BrokenPipe && self == Self::Both => Ok(done),
            result => result,
        }
    }
}

/// Standard output. A closed pipe ends the command, unless there is a file to finish.
impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.forgive(std::io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.forgive(std::io::stdout().flush(), ())
    }
}

/// A file that appears whole or not at all.
pub struct Destination(PathBuf);

impl Destination {
    /// Fails now, before the work, if the file cannot be written.
    pub fn new(path: &Path, input: Option<&Path>) -> Result<Self> {
        // Through a link, so that the link stays.
        let destination = Self(std::fs::canonicalize(path).or_else(|_| std::path::absolute(path))?);
        ensure!(!destination.0.exists() || destination.0.is_file(), "{} is not a regular file", path.display());
        let is_input = input.and_then(|input| input.canonicalize().ok()).is_some_and(|input| input == destination.0);
        ensure!(!is_input, "{} is the input too", path.display());
        destination.spool()?;
        Ok(destination)
    }

    fn folder(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    pub fn name(&self) -> String {
        self.0.display().to_string()
    }

    /// A nameless file on the same disk, which vanishes however the process ends.
    pub fn spool(&self) -> Result<File> {
        tempfile::tempfile_in(self.folder()).with_context(|| self.name())
    }

    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let replace = || {
            let partial =
                tempfile::Builder::new().prefix(".headwise").make_in(self.folder(), |path| File::create_new(path))?;
            if let Ok(existing) = self.0.metadata() {
                partial.as_file().set_permissions(existing.permissions())?;
            }
            let mut out = BufWriter::new(partial.as_file());
            write(&mut out)?;
            out.into_inner().map_err(std::io::IntoInnerError::into_error)?.sync_all()?;
            partial.persist(&self.0)?;
            anyhow::Ok(())
        };
        replace().with_context(|| self.name())
    }
}
