//! Writing results, notices and whole files.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub fn notice(message: impl Display) {
    // There is nowhere to report that standard error is closed.
    let _ = writeln!(std::io::stderr(), "headwise: {message}");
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
