//! The commands that give one small result for each text.

use std::io::Write;

use anyhow::Result;
use headwise::{Answerer, Candidate, Classifier, Entity, MaskFiller, Reranker, Scorer, Tagger};

use crate::arguments::Inputs;
use crate::generate::CHAT_MODEL;
use crate::input::Reader;
use crate::output::{Outlet, json_line, printable, report_truncated};
use crate::session::Session;

/// Texts to a call: enough for many batches, so that the GPU seldom waits between calls.
pub const CHUNK: usize = 4096;

/// Writes a line for each result: its JSON, or what `describe` makes of it.
fn lines<T: Send + serde::Serialize>(
    session: &Session,
    reader: Reader,
    task: impl Fn(&[String]) -> headwise::Result<Vec<T>>,
    mut describe: impl FnMut(&T) -> String + Send,
) -> Result<()> {
    let json = session.common.json;
    session.each(reader, Outlet::Stdout, task, |out, _, result| {
        let description = describe(&result);
        if json {
            json_line(out, &result)
        } else {
            Ok(writeln!(out, "{}", printable(&description).replace('\n', " "))?)
        }
    })
}

fn joined<T>(items: &[T], describe: impl Fn(&T) -> String) -> String {
    items.iter().map(describe).collect::<Vec<_>>().join(", ")
}

pub fn score(session: &Session, inputs: Inputs) -> Result<()> {
    let reader = Reader::open(inputs, CHUNK)?;
    let scorer = session.load(CHAT_MODEL, Scorer::load_with)?;
    lines(
        session,
        reader,
        |texts| scorer.score(texts),
        |score| match score.perplexity {
            Some(perplexity) => {
                format!("perplexity {perplexity:.2}, log-probability {:.2} over {} tokens", score.logprob, score.tokens)
            }
            None => "no tokens to score".into(),
        },
    )
}

pub fn classify(session: &Session, inputs: Inputs, labels: &[String]) -> Result<()> {
    let reader = Reader::open(inputs, CHUNK)?;
    let default = if labels.is_empty() {
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    } else {
        "facebook/bart-large-mnli"
    };
    let classifier = session.load(default, Classifier::load_with)?;
    let labels: Vec<_> = labels.iter().map(|label| label.trim()).collect();
    let task = |texts: &[String]| {
        if labels.is_empty() { classifier.classify(texts) } else { classifier.zero_shot(texts, &labels) }
    };
    let mut truncated = 0;
    lines(session, reader, task, |result| {
        truncated += usize::from(result.truncated);
        joined(&result.scores, |(label, score)| format!("{label} {score:.3}"))
    })?;
    report_truncated(truncated);
    Ok(())
}

pub fn tag(session: &Session, inputs: Inputs) -> Result<()> {
    #[derive(serde::Serialize)]
    struct Tagged {
        entities: Vec<Entity>,
    }
    let reader = Reader::open(inputs, CHUNK)?;
    let tagger = session.load("dslim/bert-base-NER", Tagger::load_with)?;
    let task = |texts: &[String]| Ok(tagger.tag(texts)?.into_iter().map(|entities| Tagged { entities }).collect());
    lines(session, reader, task, |tagged| {
        joined(&tagged.entities, |entity| format!("{} ({})", entity.text, entity.label))
    })
}

pub fn answer(session: &Session, inputs: Inputs, question: &str) -> Result<()> {
    let reader = Reader::open(inputs, CHUNK)?;
    let answerer = session.load("distilbert/distilbert-base-cased-distilled-squad", Answerer::load_with)?;
    lines(session, reader, |texts| answerer.answer(question, texts), |answer| answer.answer.clone())
}

pub fn fill_mask(session: &Session, inputs: Inputs) -> Result<()> {
    let reader = Reader::open(inputs, CHUNK)?;
    let filler = session.load("google-bert/bert-base-uncased", MaskFiller::load_with)?;
    let describe =
        |candidates: &Vec<Candidate>| joined(candidates, |one| format!("{} {:.3}", one.token.trim(), one.score));
    lines(
        session,
        reader,
        |texts| filler.fill(texts),
        |filling| {
            [&filling.candidates].into_iter().chain(&filling.later_masks).map(describe).collect::<Vec<_>>().join(" | ")
        },
    )
}

pub fn rerank(session: &Session, inputs: Inputs, query: &str) -> Result<()> {
    let reader = Reader::open(inputs, CHUNK)?;
    let reranker = session.load("cross-encoder/ms-marco-MiniLM-L6-v2", Reranker::load_with)?;
    let (json, mut count, mut truncated, mut ranked) = (session.common.json, 0, 0, Vec::new());
    session.each(
        reader,
        Outlet::Stdout,
        |texts| reranker.rerank(query, texts),
        |out, text, mut ranking| {
            ranking.index = count;
            count += 1;
            truncated += usize::from(ranking.truncated);
            if json {
                return json_line(out, &ranking);
            }
            ranked.push((ranking.score, printable(text).replace('\n', " ")));
            Ok(())
        },
    )?;
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut out = std::io::stdout().lock();
    ranked.iter().try_for_each(|(score, text)| writeln!(out, "{score:8.3}  {text}"))?;
    report_truncated(truncated);
    Ok(())
}
