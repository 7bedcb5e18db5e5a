//! `embed`, to standard output or to a NumPy file.

use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result};
use headwise::{EmbedOptions, Embedder};
use npyz::WriterBuilder;

use crate::arguments::Inputs;
use crate::input::Reader;
use crate::output::{Destination, Outlet, json_line, notice, report_truncated};
use crate::predict::CHUNK;
use crate::session::Session;

pub const EMBEDDING_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

pub fn embed(session: &Session, inputs: Inputs, output: Option<&Path>, options: &EmbedOptions) -> Result<()> {
    let destination = output.map(|output| Destination::new(output, inputs.input.as_deref())).transpose()?;
    let reader = Reader::open(inputs, CHUNK)?;
    let embedder = session.load(EMBEDDING_MODEL, Embedder::load_with)?;
    // Checks the options, even if no input follows.
    embedder.embed_with(&[""; 0], options)?;
    // The file's header needs the number of vectors, so they wait here.
    let mut spool = destination.as_ref().map(Destination::spool).transpose()?.map(BufWriter::new);
    let name = || destination.as_ref().map(Destination::name).unwrap_or_default();
    let (json, mut count, mut truncated) = (session.common.json, 0, 0);
    session.each(
        reader,
        Outlet::new(output, json),
        |texts| embedder.embed_with(texts, options),
        |out, _, embedding| {
            count += 1;
            truncated += usize::from(embedding.truncated);
            match &mut spool {
                Some(spool) => spool.write_all(bytemuck::cast_slice(&embedding.vector)).with_context(name)?,
                None if !json => {
                    writeln!(out, "{}", embedding.vector.iter().map(f32::to_string).collect::<Vec<_>>().join(" "))?
                }
                None => {}
            }
            if json { json_line(out, &embedding) } else { Ok(()) }
        },
    )?;
    report_truncated(truncated);
    let Some((destination, mut spool)) = destination.zip(spool) else { return Ok(()) };

    let dimensions = options.truncate_dim.unwrap_or(embedder.dimensions());
    destination.write(|out| {
        spool.rewind()?;
        let (mut spooled, mut vector) = (BufReader::new(spool.get_ref()), vec![0.0f32; dimensions]);
        let mut array =
            npyz::WriteOptions::new().default_dtype().shape(&[count, dimensions as u64]).writer(out).begin_nd()?;
        for _ in 0..count {
            spooled.read_exact(bytemuck::cast_slice_mut(&mut vector))?;
            array.extend(vector.iter().copied())?;
        }
        Ok(array.finish()?)
    })?;
    notice(format_args!("wrote {count} × {dimensions} to {}", destination.name()));
    Ok(())
}
