//! The suites that call the library as users do.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Bench;
use crate::checkpoint::Checkpoint;
use crate::harness::shapes::{self, BERT_BASE, LLAMA_1B, MINILM, SMOLLM2_135M};
use crate::{Answerer, Classifier, Embedder, GenerateOptions, Generator, MaskFiller, Reranker, Scorer, Tagger};

struct Timing {
    /// With compiling and allocating.
    first: Duration,
    median: Duration,
    dispatches: u64,
    host: Duration,
}

fn time<T>(bench: &Bench<'_>, call: impl Fn() -> crate::Result<T>) -> Result<(T, Timing)> {
    let timed = || {
        let started = Instant::now();
        call().map(|result| (result, started.elapsed()))
    };
    let (result, first) = timed()?;
    let (before, started, mut times) = (bench.device.statistics(), Instant::now(), Vec::new());
    while times.is_empty() || (times.len() < 50 && started.elapsed() < Duration::from_secs(2)) {
        times.push(timed()?.1);
    }
    times.sort();
    let (after, calls) = (bench.device.statistics(), times.len() as u32);
    let (dispatches, host) =
        ((after.dispatches - before.dispatches) / u64::from(calls), (after.host_time - before.host_time) / calls);
    if bench.arguments.profile {
        for kernel in bench.device.profile(&call)?.1 {
            bench.report(
                &format!("  {}", kernel.kernel),
                &[
                    ("milliseconds", milliseconds(kernel.time), "ms"),
                    ("dispatches", kernel.dispatches as f64, "dispatches"),
                ],
            )?;
        }
    }
    Ok((result, Timing { first, median: times[times.len() / 2], dispatches, host }))
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Loads a model and times `call`, which returns the tokens that it read or wrote, and how many are expected.
fn model<M>(
    bench: &Bench<'_>,
    name: &str,
    load: impl FnOnce() -> crate::Result<M>,
    call: impl Fn(&M) -> crate::Result<[usize; 2]>,
) -> Result<()> {
    if !bench.wants(name) {
        return Ok(());
    }
    let (idle, started) = (bench.device.statistics().bytes, Instant::now());
    let model = load()?;
    let (loading, weights) = (started.elapsed(), bench.device.statistics().bytes - idle);
    let ([tokens, expected], timing) = time(bench, || call(&model))?;
    ensure!(tokens == expected, "{name} ran {tokens} tokens, not {expected}");
    let figures = [
        ("milliseconds", milliseconds(timing.median), "ms"),
        ("tokens_per_second", tokens as f64 / timing.median.as_secs_f64(), "tokens/s"),
        ("dispatches", timing.dispatches as f64, "dispatches"),
        ("host_microseconds_per_dispatch", timing.host.as_secs_f64() * 1e6 / timing.dispatches as f64, "µs host each"),
        ("first_result_milliseconds", milliseconds(loading + timing.first), "ms to load and answer"),
        ("weight_megabytes", weights as f64 / 1e6, "MB weights"),
        ("megabytes", (bench.device.statistics().bytes - idle) as f64 / 1e6, "MB in all"),
    ];
    bench.report(name, &figures)
}

fn encoder(bench: &Bench<'_>, name: &str, shape: [usize; 2], [texts, length]: [usize; 2]) -> Result<()> {
    let batch = vec![shapes::text(length - 2); texts];
    let load = || Embedder::from_checkpoint(&shapes::bert(shape, 2)?, &bench.load_options());
    model(bench, &format!("{name} {texts}x{length}"), load, |embedder| {
        Ok([embedder.embed(&batch)?.iter().map(|embedding| embedding.tokens).sum(), texts * length])
    })
}

/// `special` is the tokens that the tokenizer adds.
fn generator(
    bench: &Bench<'_>,
    name: &str,
    checkpoint: crate::Result<Checkpoint>,
    [texts, length, new, beams]: [usize; 4],
    special: usize,
) -> Result<()> {
    let batch = vec![shapes::text(length - special); texts];
    let options = GenerateOptions {
        min_new_tokens: Some(new),
        max_new_tokens: Some(new),
        beams: Some(beams),
        ..Default::default()
    };
    let load = || Generator::from_checkpoint(&checkpoint?, &bench.load_options());
    let name = format!(
        "{name} {texts}x{length} -> {new}{}",
        if beams > 1 { format!(", {beams} beams") } else { String::new() }
    );
    model(bench, &name, load, |generator| {
        let results = generator.generate(&batch, &options)?;
        let (read, written) =
            results.iter().fold((0, 0), |sum, result| (sum.0 + result.prompt_tokens, sum.1 + result.ids.len()));
        Ok(if new == 1 || read != texts * length { [read, texts * length] } else { [written, texts * new] })
    })
}

pub(super) fn models(bench: &Bench<'_>) -> Result<()> {
    generator(bench, "marian-base", shapes::marian_base(), [1, 32, 32, 4], 1)?;
    generator(bench, "marian-base", shapes::marian_base(), [bench.size(32, 8), 32, 32, 4], 1)?;
    generator(bench, "t5-small", shapes::t5_small(), [1, 32, 32, 1], 1)?;
    let new = bench.size(128, 32);
    generator(bench, "gpt2", shapes::gpt2(), [1, 1, new, 1], 0)?;
    generator(bench, "gpt2", shapes::gpt2(), [1, bench.size(512, 128), 1, 1], 0)?;
    generator(bench, "smollm2-135m", shapes::llama(SMOLLM2_135M), [1, 1, new, 1], 0)?;
    if bench.size(true, false) {
        generator(bench, "llama-1b", shapes::llama(LLAMA_1B), [1, 1, new, 1], 0)?;
    }
    encoder(bench, "minilm", MINILM, [1, 16])?;
    bench
        .size(&[[1, 128], [1, 512], [32, 128]][..], &[[1, 128]])
        .iter()
        .try_for_each(|&size| encoder(bench, "bert-base", BERT_BASE, size))
}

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
        let (results, timing) = time(bench, || call(&model, &texts))?;
        ensure!(results.len() == count, "{name} gave {} results for {count} texts", results.len());
        let mut figures = vec![
            ("milliseconds", milliseconds(timing.median), "ms"),
            ("texts_per_second", count as f64 / timing.median.as_secs_f64(), "texts/s"),
        ];
        if let Ok((_, kernels)) = bench.device.profile(|| call(&model, &texts)) {
            figures.push((
                "kernel_milliseconds",
                milliseconds(kernels.iter().map(|kernel| kernel.time).sum()),
                "ms in kernels",
            ));
        }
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
