//! The texts in a stream of bytes: one a line, plain or as JSON.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use headwise::MAX_TEXT_BYTES;

pub struct Lines<R> {
    source: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    json: bool,
    /// Of the line that was read last, counting from one.
    pub number: usize,
}

impl<R: Read> Lines<R> {
    pub fn new(source: R, json: bool) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        Self { source: BufReader::new(decoded), json, number: 0 }
    }

    pub fn text(&mut self) -> Result<Option<String>> {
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
        let only_line = bytes.pop_if(|last| *last == b'\n').is_none() && self.number == 1;
        bytes.pop_if(|last| *last == b'\r');
        // Elsewhere a stray CR stays in its line, so that outputs keep in step with `wc -l`.
        ensure!(!(only_line && bytes.contains(&b'\r')), "the lines end in CR alone; save the file with LF or CRLF");
        ensure!(bytes.len() <= limit, "the line is longer than the limit of {limit} bytes");
        let line = String::from_utf8(bytes).ok().filter(|line| !line.contains('\0'));
        line.map(Some).context("this is not UTF-8, nor UTF-16 with a byte-order mark")
    }
}
