//! Texts from arguments, files or standard input, in chunks, so that memory stays flat.

mod lines;

use std::io::{IsTerminal, Read};
use std::sync::mpsc;

use anyhow::{Context, Result, anyhow, ensure};

use self::lines::Lines;
use crate::arguments::Inputs;

const CHUNK_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Chunk {
    pub texts: Vec<String>,
    /// The file that they come from, and the line of each.
    origin: Option<String>,
    lines: Vec<usize>,
}

impl Chunk {
    fn read(lines: &mut Lines<impl Read>, name: &str, size: usize) -> Result<Option<Self>> {
        let (mut chunk, mut bytes) = (Self { origin: Some(name.to_owned()), ..Self::default() }, 0);
        while chunk.texts.len() < size && bytes < CHUNK_BYTES {
            let Some(text) = lines.text().with_context(|| format!("{name}, line {}", lines.number))? else { break };
            bytes += text.len();
            chunk.texts.push(text);
            chunk.lines.push(lines.number);
        }
        Ok((!chunk.texts.is_empty()).then_some(chunk))
    }

    /// Says which line a failure is about.
    pub fn locate(&self, error: headwise::Error) -> anyhow::Error {
        match (error, &self.origin) {
            (headwise::Error::Text { index, message }, Some(origin)) => {
                anyhow!("{origin}, line {}: {message}", self.lines[index])
            }
            (headwise::Error::Input(message), Some(origin)) if self.lines.len() == 1 => {
                anyhow!("{origin}, line {}: {message}", self.lines[0])
            }
            (error, _) => error.into(),
        }
    }
}

pub struct Reader(mpsc::Receiver<Result<Chunk>>);

impl Reader {
    /// Starts reading chunks of at most `size` texts. A file that cannot be opened fails here, before any download.
    pub fn open(inputs: Inputs, size: usize) -> Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let path = inputs.input.or_else(|| (inputs.texts == ["-"]).then(|| "-".into()));
        let Some(path) = path else {
            sender.send(Ok(Chunk { texts: inputs.texts, ..Chunk::default() }))?;
            return Ok(Self(receiver));
        };
        let (name, source, size): (_, Box<dyn Read + Send>, _) = if path.as_os_str() != "-" {
            let name = path.display().to_string();
            ensure!(!path.is_dir(), "{name} is a folder, not a file of inputs");
            (name.clone(), Box::new(std::fs::File::open(&path).context(name)?), size)
        } else if std::io::stdin().is_terminal() {
            // The decoder waits for three bytes, in case they are a mark; a first line may have fewer.
            ("standard input".into(), Box::new("\u{feff}".as_bytes().chain(std::io::stdin())), 1)
        } else {
            ("standard input".into(), Box::new(std::io::stdin()), size)
        };
        let json =
            path.extension().is_some_and(|end| end.eq_ignore_ascii_case("jsonl") || end.eq_ignore_ascii_case("ndjson"));
        let mut lines = Lines::new(source, json);
        std::thread::spawn(move || {
            while let Some(chunk) = Chunk::read(&mut lines, &name, size).transpose() {
                let failed = chunk.is_err();
                if sender.send(chunk).is_err() || failed {
                    break;
                }
            }
        });
        Ok(Self(receiver))
    }

    pub fn try_each(self, mut handle: impl FnMut(Chunk) -> Result<()>) -> Result<()> {
        self.0.into_iter().try_for_each(|chunk| handle(chunk?))
    }
}
