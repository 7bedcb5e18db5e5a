//! Each task on its published model, through the library and through the command line, on one text and on many.

use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use headwise::{
    Answerer, Classifier, Device, DeviceOptions, Embedder, GenerateOptions, Generator, LoadOptions, MaskFiller,
    Reranker, Scorer, Tagger, Task,
};

const QUESTION: &str = "When does the ferry leave?";
const NEW_TOKENS: usize = 8;

/// Downloads the models that the Hugging Face cache lacks, 2.7 GB in all.
#[derive(Parser)]
struct Arguments {
    /// Runs only the tasks whose name contains this.
    #[arg(long, default_value = "")]
    only: String,
    /// The texts of the large input. The default is 10,000, and 32 on a software adapter.
    #[arg(long)]
    texts: Option<usize>,
    /// An adapter from `headwise devices`.
    #[arg(long)]
    device: Option<String>,
    /// The best of so many is reported, which leaves out a round that compiles the shaders.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(2..))]
    rounds: u16,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Returns the number of results.
type Call = Box<dyn Fn(&[String]) -> headwise::Result<usize>>;
type Load = Box<dyn Fn(&LoadOptions) -> headwise::Result<Call>>;

struct Case {
    /// The subcommand and its options.
    command: Vec<String>,
    model: &'static str,
    load: Load,
}

fn case<M: 'static, T: 'static>(
    command: &[&str],
    model: &'static str,
    load: fn(&'static str, &LoadOptions) -> headwise::Result<M>,
    call: impl Fn(&M, &[String]) -> headwise::Result<Vec<T>> + Copy + 'static,
) -> Case {
    let load = move |options: &LoadOptions| {
        let loaded = load(model, options)?;
        Ok(Box::new(move |texts: &[String]| Ok(call(&loaded, texts)?.len())) as Call)
    };
    Case { command: command.iter().map(ToString::to_string).collect(), model, load: Box::new(load) }
}

fn generation(command: &[&str], model: &'static str, task: Task<'static>) -> Case {
    let limit = format!("--max-new-tokens={NEW_TOKENS}");
    case(&[command, &[&limit]].concat(), model, Generator::load_with, move |generator, texts| {
        let mut options = GenerateOptions::default();
        options.max_new_tokens = Some(NEW_TOKENS);
        generator.run(task, texts, &options)
    })
}

fn cases() -> Vec<Case> {
    let (t5, smol) = ("google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct");
    let sentiment = "distilbert/distilbert-base-uncased-finetuned-sst-2-english";
    let squad = "distilbert/distilbert-base-cased-distilled-squad";
    let reranker = "cross-encoder/ms-marco-MiniLM-L6-v2";
    vec![
        case(&["embed"], "sentence-transformers/all-MiniLM-L6-v2", Embedder::load_with, |model, texts| {
            model.embed(texts)
        }),
        case(&["rerank", "--query", QUESTION], reranker, Reranker::load_with, |model, texts| {
            model.rerank(QUESTION, texts)
        }),
        case(&["classify"], sentiment, Classifier::load_with, |model, texts| model.classify(texts)),
        case(&["tag"], "dslim/bert-base-NER", Tagger::load_with, |model, texts| model.tag(texts)),
        case(&["answer", "--question", QUESTION], squad, Answerer::load_with, |model, texts| {
            model.answer(QUESTION, texts)
        }),
        case(&["fill-mask"], "google-bert/bert-base-uncased", MaskFiller::load_with, |model, texts| model.fill(texts)),
        case(&["score"], "openai-community/gpt2", Scorer::load_with, |model, texts| model.score(texts)),
        generation(&["translate", "--to", "de"], t5, Task::Translate { from: "en", to: "de" }),
        generation(&["summarize"], t5, Task::Summarize),
        generation(&["generate"], smol, Task::Generate),
    ]
}

/// Mostly short, with a long tail, as sentences are.
fn texts(count: usize, masked: bool) -> Vec<String> {
    let words: Vec<_> = "the ferry to Bergen leaves at seven with two goats and a piano on deck while Maria \
        counts tickets in heavy rain before every unscheduled inspection"
        .split(' ')
        .collect();
    let mut random = fastrand::Rng::with_seed(5);
    let mut text = || {
        let length = (6.0 * 16f64.powf(random.f64() * random.f64())) as usize;
        let sentence: Vec<_> = (0..length).map(|_| words[random.usize(..words.len())]).collect();
        format!("{}{}.", sentence.join(" "), if masked { " [MASK]" } else { "" })
    };
    (0..count).map(|_| text()).collect()
}

/// Opening the device; loading and the first call; a warm call; the whole command.
fn round(case: &Case, device: &DeviceOptions, texts: &[String]) -> Result<[Duration; 4]> {
    let mut input = tempfile::NamedTempFile::new()?;
    writeln!(input, "{}", texts.join("\n"))?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_headwise"));
    command.args(&case.command).args(["--json", "--model", case.model, "--input"]).arg(input.path());
    command.args(device.adapter.iter().flat_map(|adapter| ["--device", adapter]));

    let mut last = Instant::now();
    let mut lap = || std::mem::replace(&mut last, Instant::now()).elapsed();
    let mut options = LoadOptions::default();
    options.device = Some(Device::open(device)?);
    let opening = lap();
    let call = (case.load)(&options)?;
    let (cold, first) = (call(texts)?, lap());
    let (warm, again) = (call(texts)?, lap());
    drop((call, options));
    lap();
    let (output, whole) = (command.output()?, lap());
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout)?.lines().count();
    ensure!([cold, warm, printed] == [texts.len(); 3], "{} lost results", case.command[0]);
    Ok([opening, first, again, whole])
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut device = DeviceOptions::default();
    device.adapter = arguments.device.clone();
    let info = Device::open(&device)?.info().clone();
    let many = arguments.texts.unwrap_or(if info.kind == "software" { 32 } else { 10_000 });
    println!("{}, {} kernels; milliseconds\n", info.name, info.kernels);
    println!("| Task | Model | Texts | Open the device | Load and first call | Warm call | Command line |");
    println!("| --- | --- | ---: | ---: | ---: | ---: | ---: |");
    for case in cases().iter().filter(|case| case.command[0].contains(&arguments.only)) {
        for count in [1, many] {
            let (texts, mut best) = (texts(count, case.command[0] == "fill-mask"), [Duration::MAX; 4]);
            for _ in 0..arguments.rounds {
                let times = round(case, &device, &texts)?;
                best = std::array::from_fn(|stage| best[stage].min(times[stage]));
            }
            let cells = best.map(|time| format!("{:.1}", time.as_secs_f64() * 1e3)).join(" | ");
            println!("| {} | {} | {count} | {cells} |", case.command[0], case.model);
        }
    }
    Ok(())
}
