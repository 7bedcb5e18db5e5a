//! The suite that calls whole models as users do.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::calls::{milliseconds, time};
use super::{Bench, memory};
use crate::checkpoint::Checkpoint;
use crate::harness::shapes::{self, BERT_BASE, LLAMA_1B, MINILM, SMOLLM2_135M};
use crate::tasks::Opened;
use crate::{Embedder, GenerateOptions, Generator};

#[derive(Clone, Copy)]
pub struct Work {
    pub texts: usize,
    /// The tokens of each text, with its special ones.
    pub length: usize,
    /// The tokens to write for each, or none for an embedding.
    pub new: usize,
    pub beams: usize,
}

impl Work {
    pub fn embedding(texts: usize, length: usize) -> Self {
        Self::greedy(texts, length, 0)
    }

    pub fn greedy(texts: usize, length: usize, new: usize) -> Self {
        Self { texts, length, new, beams: 1 }
    }

    fn name(self, model: &str) -> String {
        let written = if self.new > 0 { format!(" -> {}", self.new) } else { String::new() };
        let search = if self.beams > 1 { format!(", {} beams", self.beams) } else { String::new() };
        format!("{model} {}x{}{written}{search}", self.texts, self.length)
    }
}

pub enum Loaded {
    Embedder(Box<Embedder>),
    /// With the number of tokens that its tokenizer adds.
    Generator(Box<Generator>, usize),
}

impl Loaded {
    pub fn new(bench: &Bench<'_>, checkpoint: &Checkpoint) -> Result<Self> {
        let (model, options) = (Opened::new(checkpoint)?.family.architecture, bench.load_options());
        Ok(match model.decoder {
            Some(_) => {
                Self::Generator(Generator::from_checkpoint(checkpoint, &options)?.into(), model.encoder.iter().len())
            }
            None => Self::Embedder(Embedder::from_checkpoint(checkpoint, &options)?.into()),
        })
    }

    /// Fails unless it read and wrote exactly the tokens of `work`.
    pub fn run(&self, work: Work) -> Result<()> {
        let texts = |special: usize| vec![shapes::text(work.length - special); work.texts];
        let tokens: Vec<_> = match self {
            Self::Embedder(embedder) => embedder.embed(&texts(2))?.iter().map(|result| (result.tokens, 0)).collect(),
            Self::Generator(generator, special) => {
                let (new, beams) = (Some(work.new), Some(work.beams));
                let options = GenerateOptions { min_new_tokens: new, max_new_tokens: new, beams, ..Default::default() };
                let results = generator.generate(&texts(*special), &options)?;
                results.iter().map(|result| (result.prompt_tokens, result.ids.len())).collect()
            }
        };
        ensure!(tokens == vec![(work.length, work.new); work.texts], "{} ran other tokens", work.name("the work"));
        Ok(())
    }
}

fn measure(bench: &Bench<'_>, model: &str, checkpoint: &Checkpoint, work: Work) -> Result<()> {
    let name = work.name(model);
    if !bench.wants(&name) {
        return Ok(());
    }
    let bench = &bench.afresh()?;
    let (idle, started) = (bench.device.statistics().bytes, Instant::now());
    let held = || (bench.device.statistics().bytes - idle) as f64;
    let loaded = Loaded::new(bench, checkpoint)?;
    let (loading, weights) = (started.elapsed(), held());
    let timing = time(bench, || loaded.run(work))?;
    let architecture = Opened::new(checkpoint)?.family.architecture;
    let needed = weights + memory::working_bytes(&architecture, work, bench.arguments.precision) as f64;
    let tokens = work.texts * if work.new > 1 { work.new } else { work.length };
    let tokens_per_second = tokens as f64 / timing.median.as_secs_f64();
    let mut figures = vec![
        ("milliseconds", milliseconds(timing.median), "ms"),
        ("tokens_per_second", tokens_per_second, "tokens/s"),
        ("dispatches", timing.dispatches as f64, "dispatches"),
        ("host_microseconds_per_dispatch", timing.host.as_secs_f64() * 1e6 / timing.dispatches as f64, "µs host each"),
        ("first_result_milliseconds", milliseconds(loading + timing.first), "ms to load and answer"),
        ("weight_megabytes", weights / 1e6, "MB weights"),
        ("megabytes", held() / 1e6, "MB in all"),
        ("memory_over_needed", held() / needed, "× weights, cache and activations"),
    ];
    // Each step of a lone decoder reads all its weights once.
    if architecture.encoder.is_none() && work.texts == 1 && work.new > 1 {
        let share = weights * tokens_per_second / memory::copy_bandwidth(bench)?;
        figures.push(("percent_of_copy_bandwidth", share * 100.0, "% of copy bandwidth"));
    }
    bench.report(&name, &figures)
}

pub(super) fn models(bench: &Bench<'_>) -> Result<()> {
    let (translation, new) = (|texts| Work { beams: 4, ..Work::greedy(texts, 32, 32) }, bench.size(128, 32));
    let encodings = bench.size(vec![(1, 128), (1, 512), (32, 128)], vec![(1, 128)]);
    let rows = [
        ("marian-base", shapes::marian_base()?, vec![translation(1), translation(bench.size(32, 8))]),
        ("t5-small", shapes::t5_small()?, vec![Work::greedy(1, 32, 32)]),
        ("gpt2", shapes::gpt2()?, vec![Work::greedy(1, 1, new), Work::greedy(1, bench.size(512, 128), 1)]),
        ("smollm2-135m", shapes::llama(SMOLLM2_135M)?, vec![Work::greedy(1, 1, new)]),
        ("llama-1b", shapes::llama(LLAMA_1B)?, vec![Work::greedy(1, 1, bench.size(128, 8))]),
        // So narrow that on a CPU its kernels leave the host's caches alone, as a GPU's do.
        ("narrow", shapes::llama([30, 32, 32, 1, 1, 512])?, vec![Work::greedy(1, 1, 128)]),
        // The second is nearly a full batch, in which activations outweigh a small model.
        ("minilm", shapes::bert(MINILM, 2)?, vec![Work::embedding(1, 16), Work::embedding(bench.size(150, 9), 100)]),
        (
            "bert-base",
            shapes::bert(BERT_BASE, 2)?,
            encodings.iter().map(|&(texts, length)| Work::embedding(texts, length)).collect(),
        ),
    ];
    for (model, checkpoint, works) in rows {
        works.into_iter().try_for_each(|work| measure(bench, model, &checkpoint, work))?;
    }
    Ok(())
}
