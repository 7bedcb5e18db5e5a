//! The Rust half of `python -m benches.python_overhead`: answers each line of JSON with the seconds of its calls.

use std::error::Error;
use std::time::Instant;

use headwise::{Embedder, GenerateOptions, Generator};

#[derive(serde::Deserialize)]
struct Work {
    texts: Vec<String>,
    /// `None` to embed.
    generate: Option<GenerateOptions>,
    calls: usize,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, embedder, generator] = &arguments[..] else {
        return Err("run this through `python -m benches.python_overhead`".into());
    };
    let (embedder, generator) = (Embedder::load(embedder)?, Generator::load(generator)?);
    for line in std::io::stdin().lines() {
        let work: Work = serde_json::from_str(&line?)?;
        let timed = |_| {
            let started = Instant::now();
            match &work.generate {
                Some(options) => drop(generator.generate(&work.texts, options)?),
                None => drop(embedder.embed(&work.texts)?),
            }
            Ok(started.elapsed().as_secs_f64())
        };
        let seconds: Vec<f64> = (0..work.calls).map(timed).collect::<headwise::Result<_>>()?;
        println!("{}", serde_json::to_string(&seconds)?);
    }
    Ok(())
}
