//! The suite that times each task from text to result.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Bench;
use super::calls::{milliseconds, time};
use crate::harness::shapes::{self, MINILM};
use crate::{Answerer, Classifier, Embedder, GenerateOptions, Generator, MaskFiller, Reranker, Scorer, Tagger};

/// Times a task on one text and on many, and the share of that time which its kernels take.
fn task<M, T>(
    bench: &Bench<'_>,
    name: &str,
    load: impl FnOnce() -> crate::Result<M>,
    call: impl Fn(&M, &[String]) -> crate::Result<Vec<T>>,
) -> Result<()> {
    if !bench.wants(name) {
        return Ok(());
    }
    let model = load()?;
    let mut random = fastrand::Rng::with_seed(3);
    // Mostly short, with a long tail, as sentences are.
    let mut text = || format!("[MASK] {}", shapes::text((4.0 * 32f64.powf(random.f64() * random.f64())) as usize + 8));
    for count in [1, bench.size(10_000, 16)] {
        let texts: Vec<_> = (0..count).map(|_| text()).collect();
        let run = || {
            let results = call(&model, &texts)?.len();
            ensure!(results == count, "{name} gave {results} results for {count} texts");
            Ok(())
        };
        let timing = time(bench, run)?;
        let mut figures = vec![
            ("milliseconds", milliseconds(timing.median), "ms"),
            ("texts_per_second", count as f64 / timing.median.as_secs_f64(), "texts/s"),
        ];
        let profiles = (0..3).map_while(|_| bench.device.profile(run).ok());
        let mut in_kernels: Vec<Duration> =
            profiles.map(|(_, kernels)| kernels.iter().map(|kernel| kernel.time).sum()).collect();
        in_kernels.sort();
        figures.extend(in_kernels.get(1).map(|median| ("kernel_milliseconds", milliseconds(*median), "ms in kernels")));
        bench.report(&format!("{name}, {count} text(s)"), &figures)?;
    }
    Ok(())
}

pub(super) fn tasks(bench: &Bench<'_>) -> Result<()> {
    let options = &bench.load_options();
    let minilm = |labels| shapes::bert(MINILM, labels);
    task(bench, "embed", || Embedder::from_checkpoint(&minilm(1)?, options), |model, texts| model.embed(texts))?;
    task(
        bench,
        "rerank",
        || Reranker::from_checkpoint(&minilm(1)?, options),
        |model, texts| model.rerank("a a a", texts),
    )?;
    task(
        bench,
        "classify",
        || Classifier::from_checkpoint(&minilm(3)?, options),
        |model, texts| model.classify(texts),
    )?;
    task(bench, "tag", || Tagger::from_checkpoint(&minilm(9)?, options), |model, texts| model.tag(texts))?;
    task(
        bench,
        "answer",
        || Answerer::from_checkpoint(&minilm(2)?, options),
        |model, texts| model.answer("a a a", texts),
    )?;
    task(bench, "fill-mask", || MaskFiller::from_checkpoint(&minilm(2)?, options), |model, texts| model.fill(texts))?;
    task(bench, "score", || Scorer::from_checkpoint(&shapes::gpt2()?, options), |model, texts| model.score(texts))?;
    for (name, beams, temperature) in
        [("generate greedy", 1, 0.0), ("generate beams", 4, 0.0), ("generate top-p", 1, 1.0)]
    {
        let settings = GenerateOptions {
            max_new_tokens: Some(bench.size(32, 8)),
            beams: Some(beams),
            temperature: Some(temperature),
            top_k: Some(0),
            top_p: Some(0.9),
            seed: Some(1),
            ..Default::default()
        };
        task(
            bench,
            name,
            || Generator::from_checkpoint(&shapes::t5_small()?, options),
            |model, texts| model.generate(texts, &settings),
        )?;
    }
    Ok(())
}
