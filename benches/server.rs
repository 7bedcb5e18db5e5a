//! Clients on loopback against the library's own batches, in one run. Fails if a request is lost or gets another's
//! result.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Parser;
use headwise::server::{Models, Server, ServerOptions};
use headwise::{Device, DeviceOptions, Embedder, GenerateOptions, Generator, LoadOptions};
use serde_json::{Value, json};

/// The texts repeat after so many, which bounds the search for whose result an answer is.
const DISTINCT: usize = 256;
/// A request with no answer after this long is lost.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Parser)]
struct Arguments {
    /// The model for completions.
    #[arg(short, long, default_value = "weights/llama")]
    model: String,
    /// The model for embeddings.
    #[arg(long, default_value = "weights/bert-embed")]
    embedding_model: String,
    /// An adapter from `headwise devices`.
    #[arg(long)]
    device: Option<String>,
    /// Connections, each with one request open at a time.
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=256))]
    clients: u16,
    /// Embedding requests in a round.
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u16).range(1..))]
    embeddings: u16,
    /// Texts in each embedding request.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    texts_per_request: u16,
    /// Completion requests in a round.
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..))]
    completions: u16,
    /// New tokens in each completion.
    #[arg(long, default_value_t = 32)]
    tokens: usize,
    /// Timed rounds, after one that compiles the shaders. The median is reported.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut device = DeviceOptions::default();
    device.adapter = arguments.device.clone();
    let (device, mut loading) = (Device::open(&device)?, LoadOptions::default());
    println!("{}, {} clients", device.info().name, arguments.clients);
    loading.device = Some(device);
    embeddings(&arguments, &loading)?;
    completions(&arguments, &loading)
}

fn embeddings(arguments: &Arguments, loading: &LoadOptions) -> Result<()> {
    let embedder = Embedder::load_with(&arguments.embedding_model, loading)?;
    let per_request = usize::from(arguments.texts_per_request);
    let texts = texts(usize::from(arguments.embeddings) * per_request);
    let library = Baseline::measure(arguments, &texts, per_request, |texts| Ok(embedder.embed(texts)?))?;

    let mut models = Models::default();
    models.embedder = Some((arguments.embedding_model.clone(), embedder));
    let bodies = texts.chunks(per_request).map(|texts| json!({"input": texts, "encoding_format": "base64"}));
    let seconds = serve(arguments, models, "embeddings", bodies, |request, answer| {
        let items = answer["data"].as_array().filter(|items| items.len() == per_request).context("texts are lost")?;
        for (index, item) in (request * per_request..).zip(items) {
            let bytes = STANDARD.decode(item["embedding"].as_str().context("a vector is missing")?)?;
            let vector: Vec<f32> = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
            let distance = |other: &[f32]| other.iter().zip(&vector).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
            let own = &library.results[index % DISTINCT].vector;
            let error = distance(own);
            let nearest = library.results.iter().take(DISTINCT).all(|other| error <= distance(&other.vector) + 1e-8);
            ensure!(vector.len() == own.len() && nearest, "text {index} got another's vector");
        }
        Ok(())
    })?;
    library.report(&format!("embeddings, {}", arguments.embedding_model), texts.len(), "texts", seconds);
    Ok(())
}

fn completions(arguments: &Arguments, loading: &LoadOptions) -> Result<()> {
    let generator = Generator::load_with(&arguments.model, loading)?;
    let (prompts, tokens) = (texts(arguments.completions.into()), arguments.tokens);
    let settings = json!({"temperature": 0, "min_new_tokens": tokens, "max_new_tokens": tokens});
    let options: GenerateOptions = serde_json::from_value(settings.clone())?;
    let library = Baseline::measure(arguments, &prompts, 1, |prompts| Ok(generator.generate(prompts, &options)?))?;

    let mut models = Models::default();
    models.generator = Some((arguments.model.clone(), generator));
    let bodies = prompts.iter().map(|prompt| {
        let mut body = settings.clone();
        body["prompt"] = prompt.as_str().into();
        body
    });
    // Rounding depends on the batch and can tip a close choice, so a text may differ without being another's.
    let (mut answers, mut differing) = (0, 0);
    let seconds = serve(arguments, models, "completions", bodies, |request, answer| {
        let (own, usage) = (&library.results[request], &answer["usage"]);
        let text = answer["choices"][0]["text"].as_str().context("a text is missing")?;
        let counted = usage["prompt_tokens"] == own.prompt_tokens && usage["completion_tokens"] == own.ids.len();
        let equals = |other: &headwise::Generation| other.text == text;
        let is_own = library.results.iter().skip(request % DISTINCT).step_by(DISTINCT).any(equals);
        ensure!(counted && (is_own || !library.results.iter().any(equals)), "prompt {request} got another's text");
        (answers, differing) = (answers + 1, differing + usize::from(!is_own));
        Ok(())
    })?;
    let generated = library.results.iter().map(|generation| generation.ids.len()).sum();
    library.report(&format!("completions, {}", arguments.model), generated, "tokens", seconds);
    println!("  {differing} of {answers} texts differ from the library's");
    Ok(())
}

/// Sentences that differ in their first words, so that a model with few positions tells them apart too.
fn texts(count: usize) -> Vec<String> {
    let who = ["Ana", "Marta", "The baker", "A child", "The driver", "My sister", "The judge", "Nobody"];
    let did = ["counted", "sold", "painted", "lost", "found", "washed", "carried", "wanted"];
    let what = ["pears", "the old press", "a basket of bread", "seven letters"];
    let text = |n: usize| format!("{} {} {} on the road to the market, and", who[n % 8], did[n / 8 % 8], what[n / 64]);
    (0..count).map(|index| text(index % DISTINCT)).collect()
}

/// The median of the seconds that `round` reports, without its first.
fn median(arguments: &Arguments, mut round: impl FnMut() -> Result<f64>) -> Result<f64> {
    round()?;
    let mut seconds = (0..arguments.rounds).map(|_| round()).collect::<Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[seconds.len() / 2])
}

struct Baseline<T> {
    results: Vec<T>,
    /// Seconds with all the inputs in one call,
    at_once: f64,
    /// and with calls of `batch`, the most that the clients have open.
    in_batches: f64,
    batch: usize,
}

impl<T> Baseline<T> {
    fn measure(
        arguments: &Arguments,
        texts: &[String],
        per_request: usize,
        call: impl Fn(&[String]) -> Result<Vec<T>>,
    ) -> Result<Self> {
        let time = |batch: usize| {
            median(arguments, || {
                let start = Instant::now();
                texts.chunks(batch).try_for_each(|texts| call(texts).map(drop))?;
                Ok(start.elapsed().as_secs_f64())
            })
        };
        let batch = usize::from(arguments.clients) * per_request;
        Ok(Self { results: call(texts)?, at_once: time(texts.len())?, in_batches: time(batch)?, batch })
    }

    fn report(&self, title: &str, count: usize, unit: &str, served: f64) {
        println!("{title}\n  {:<28}{:>10.0} {unit}/s", "server", count as f64 / served);
        for (way, seconds) in [(format!("{} a call", self.batch), self.in_batches), ("one call".into(), self.at_once)] {
            let (rate, share) = (count as f64 / seconds, 100.0 * seconds / served);
            println!("  library, {way:<19}{rate:>10.0} {unit}/s; the server reaches {share:.0}%");
        }
    }
}

/// The seconds that a server takes over all of `bodies`. Every answer of every round goes to `check`.
fn serve(
    arguments: &Arguments,
    models: Models,
    endpoint: &str,
    bodies: impl Iterator<Item = Value>,
    mut check: impl FnMut(usize, Value) -> Result<()>,
) -> Result<f64> {
    let server = Server::bind(([127, 0, 0, 1], 0).into(), ServerOptions::default())?;
    let (url, stopper) = (format!("http://{}/v1/{endpoint}", server.address()), server.stopper());
    let bodies: Vec<_> = bodies.map(|body| body.to_string()).collect();
    let client =
        |_| ureq::Agent::config_builder().proxy(None).timeout_recv_response(Some(PATIENCE)).build().new_agent();
    let clients: Vec<_> = (0..arguments.clients).map(client).collect();
    std::thread::scope(|scope| {
        scope.spawn(|| server.run(models));
        let seconds = median(arguments, || {
            let (seconds, answers) = round(&clients, &url, &bodies)?;
            answers.into_iter().try_for_each(|(request, answer)| check(request, serde_json::from_str(&answer)?))?;
            Ok(seconds)
        });
        stopper.stop();
        seconds
    })
}

/// Each client takes the next body as soon as it has its answer. Returns the seconds, and the answers by request.
fn round(clients: &[ureq::Agent], url: &str, bodies: &[String]) -> Result<(f64, Vec<(usize, String)>)> {
    let (next, ready) = (AtomicUsize::new(0), Barrier::new(clients.len() + 1));
    let work = |client: &ureq::Agent| {
        ready.wait();
        let requests = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let ask = |request: usize| {
            let response = client.post(url).content_type("application/json").send(&bodies[request]);
            let answer = response.and_then(|mut response| response.body_mut().read_to_string());
            Ok((request, answer.with_context(|| format!("request {request} is lost"))?))
        };
        requests.take_while(|request| *request < bodies.len()).map(ask).collect::<Result<Vec<_>>>()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = clients.iter().map(|client| scope.spawn(|| work(client))).collect();
        let start = Instant::now();
        ready.wait();
        let answers = threads.into_iter().map(|thread| thread.join().expect("a client panicked"));
        let answers = answers.collect::<Result<Vec<_>>>()?;
        Ok((start.elapsed().as_secs_f64(), answers.into_iter().flatten().collect()))
    })
}
