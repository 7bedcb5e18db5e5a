//! Texts from arguments, files or standard input, in chunks, so that memory stays flat.

use std::io::{BufRead, BufReader, IsTerminal, Read};
use std::sync::mpsc;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use headwise::MAX_TEXT_BYTES;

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
    /// Says which line a failure is about.
    pub fn locate(&self, error: headwise::Error) -> anyhow::Error {
        match (error, &self.origin) {
            (headwise::Error::Text { index, message }, Some(origin)) => {
                anyhow!("{origin}, line {}: {message}", self.lines[index])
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
        let (name, source, size): (_, Box<dyn Read + Send>, _) = if path.as_os_str() == "-" {
            ("standard input".into(), Box::new(std::io::stdin()), if std::io::stdin().is_terminal() { 1 } else { size })
        } else {
            let name = path.display().to_string();
            (name.clone(), Box::new(std::fs::File::open(&path).context(name)?), size)
        };
        let json =
            path.extension().is_some_and(|end| end.eq_ignore_ascii_case("jsonl") || end.eq_ignore_ascii_case("ndjson"));
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let mut lines = Lines { source: BufReader::new(decoded), name, json, number: 0 };
        std::thread::spawn(move || {
            while let Some(chunk) = lines.chunk(size).transpose() {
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

struct Lines<R> {
    source: R,
    name: String,
    json: bool,
    number: usize,
}

impl<R: BufRead> Lines<R> {
    fn chunk(&mut self, size: usize) -> Result<Option<Chunk>> {
        let (mut chunk, mut bytes) = (Chunk { origin: Some(self.name.clone()), ..Chunk::default() }, 0);
        while chunk.texts.len() < size && bytes < CHUNK_BYTES {
            let Some(text) = self.text().with_context(|| format!("{}, line {}", self.name, self.number))? else {
                break;
            };
            bytes += text.len();
            chunk.texts.push(text);
            chunk.lines.push(self.number);
        }
        Ok((!chunk.texts.is_empty()).then_some(chunk))
    }

    fn text(&mut self) -> Result<Option<String>> {
        #[derive(serde::Deserialize)]
        #[serde(expecting = "an object with a field `text`")]
        struct Record {
            text: String,
        }
        while let Some(line) = self.line()? {
            if !self.json {
                return Ok(Some(line));
            }
            if !line.trim().is_empty() {
                // serde_json sees each line as line 1.
                let parsed = serde_json::from_str::<Record>(&line)
                    .map_err(|error| anyhow!(error.to_string().replace("line 1 ", "")));
                return Ok(Some(parsed?.text));
            }
        }
        Ok(None)
    }

    fn line(&mut self) -> Result<Option<String>> {
        self.number += 1;
        // JSON can spell a byte with six.
        let limit = MAX_TEXT_BYTES * if self.json { 6 } else { 1 };
        let mut bytes = Vec::new();
        if (&mut self.source).take(limit as u64 + 2).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(None);
        }
        bytes.pop_if(|last| *last == b'\n');
        bytes.pop_if(|last| *last == b'\r');
        ensure!(bytes.len() <= limit, "the line is longer than the limit of {limit} bytes");
        let line = String::from_utf8(bytes).ok().filter(|line| !line.contains('\0'));
        line.map(Some).context("this is not UTF-8, nor UTF-16 with a byte-order mark")
    }
}
