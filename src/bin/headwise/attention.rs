//! `attention`: maps as JSON, as a page, or as a summary.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use headwise::{AttentionMaps, Matrix, Model};

use crate::arguments::Inputs;
use crate::embed::EMBEDDING_MODEL;
use crate::input::Reader;
use crate::output::{Destination, Outlet, json_line, notice, printable};
use crate::session::Session;

const PAGE: &str = include_str!("attention.html");
/// At up to seven characters a weight, a page with more would pass the longest string that browsers hold.
const PAGE_WEIGHTS: usize = 64 << 20;

#[derive(serde::Serialize)]
struct Inspected {
    tokens: Vec<String>,
    pieces: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    target_tokens: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    target_pieces: Vec<String>,
    /// A Linformer's keys.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    key_labels: Vec<String>,
    #[serde(flatten)]
    maps: AttentionMaps,
}

fn inspect(model: &Model, text: &str, target: Option<&str>) -> headwise::Result<Inspected> {
    let sequence = model.tokenize(text, target)?;
    let maps = model.attention(&sequence)?;
    let split =
        |ids| Ok::<_, headwise::Error>(model.tokens(ids)?.into_iter().map(|token| (token.entry, token.text)).unzip());
    let ((tokens, pieces), (target_tokens, target_pieces)) = (split(&sequence.ids)?, split(&sequence.target)?);
    let key_labels = (0..model.projected_keys().unwrap_or(0)).map(|slot| format!("slot {slot}")).collect();
    Ok(Inspected { tokens, pieces, target_tokens, target_pieces, key_labels, maps })
}

pub fn attention(session: &Session, inputs: Inputs, target: Option<&str>, html: Option<&Path>) -> Result<()> {
    let destination = html.map(|html| Destination::new(html, inputs.input.as_deref())).transpose()?;
    let reader = Reader::open(inputs, 1)?;
    let default = if target.is_some() { "google-t5/t5-small" } else { EMBEDDING_MODEL };
    let model = session.load(default, Model::load_with)?;
    let (json, mut kept, mut weights) = (session.common.json, Vec::new(), 0);
    let task = |texts: &[String]| texts.iter().map(|text| inspect(&model, text, target)).collect();
    session.each(reader, Outlet::new(html, json), task, |out, _, mut inspected| {
        match (json, html) {
            (true, _) => json_line(out, &inspected)?,
            (false, None) => summarize(out, &inspected)?,
            (false, Some(_)) => {}
        }
        if html.is_some() {
            let AttentionMaps { encoder, decoder, cross, .. } = &mut inspected.maps;
            for weight in [encoder, decoder, cross].into_iter().flatten().flatten().flat_map(|map| &mut map.values) {
                *weight = (*weight * 1e4).round() / 1e4;
                weights += 1;
            }
            ensure!(weights <= PAGE_WEIGHTS, "the page would hold {weights} weights; the limit is {PAGE_WEIGHTS}");
            kept.push(inspected);
        }
        Ok(())
    })?;
    let Some(destination) = destination else { return Ok(()) };
    let name = session.model(default).to_string_lossy();
    let data = format!(r#"{{"model":{},"inputs":{}}}"#, serde_json::to_string(&name)?, serde_json::to_string(&kept)?);
    // With no `<` in it, no token can end the script element.
    destination
        .write(|out| Ok(out.write_all(PAGE.replacen("__DATA__", &data.replace('<', r"\u003c"), 1).as_bytes())?))?;
    notice(format_args!("wrote {}", destination.name()));
    Ok(())
}

/// For each query, the key that gets the most weight over all layers and heads.
fn summarize(out: &mut dyn Write, inspected: &Inspected) -> Result<()> {
    let Inspected { tokens, target_tokens, key_labels, maps, .. } = inspected;
    let encoder_keys = if key_labels.is_empty() { tokens } else { key_labels };
    let target = if target_tokens.is_empty() { tokens } else { target_tokens };
    let kinds = [
        ("encoder", &maps.encoder, tokens, encoder_keys),
        ("decoder", &maps.decoder, target, target),
        ("cross", &maps.cross, target, tokens),
    ];
    for (kind, layers, queries, keys) in kinds.into_iter().filter(|(_, layers, ..)| !layers.is_empty()) {
        writeln!(
            out,
            "{kind}: the strongest key, on average over {} layers of {} heads",
            layers.len(),
            layers[0].len()
        )?;
        let heads: Vec<&Matrix> = layers.iter().flatten().collect();
        for (row, query) in queries.iter().enumerate() {
            let mean =
                |key| heads.iter().map(|head| head.values[row * keys.len() + key]).sum::<f32>() / heads.len() as f32;
            let (weight, key) = (0..keys.len())
                .map(|key| (mean(key), key))
                .fold((0.0, 0), |best, next| if next.0 > best.0 { next } else { best });
            writeln!(out, "  {:>16} → {:<16} {weight:.2}", printable(query), printable(&keys[key]))?;
        }
    }
    Ok(())
}
