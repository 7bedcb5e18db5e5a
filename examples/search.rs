//! Semantic search over a folder of text files: `cargo run --release --example search -- FOLDER "a question"`.

use std::error::Error;
use std::fs;

use headwise::{Embedder, Reranker};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, folder, query] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: search FOLDER QUERY".into());
    };
    let (mut files, mut paragraphs) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "txt" || extension == "md") {
            let text = fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))?;
            for paragraph in text.replace('\r', "").split("\n\n").filter(|paragraph| !paragraph.trim().is_empty()) {
                files.push(path.clone());
                paragraphs.push(paragraph.trim().to_owned());
            }
        }
    }

    // Vectors find candidates among all paragraphs.
    let embedder = Embedder::load("sentence-transformers/all-MiniLM-L6-v2")?;
    let wanted = embedder.embed(&[query])?.remove(0);
    let similarities: Vec<_> = embedder.embed(&paragraphs)?.iter().map(|vector| vector.similarity(&wanted)).collect();
    let mut nearest: Vec<_> = (0..paragraphs.len()).collect();
    nearest.sort_by(|&a, &b| similarities[b].total_cmp(&similarities[a]));
    nearest.truncate(20);

    // The reranker reads each of them together with the query.
    let reranker = Reranker::load("cross-encoder/ms-marco-MiniLM-L6-v2")?;
    let mut ranked = reranker.rerank(query, &nearest.iter().map(|&at| &paragraphs[at]).collect::<Vec<_>>())?;
    ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
    for ranking in ranked.iter().take(3) {
        let at = nearest[ranking.index];
        println!("{:.2}  {}\n{}\n", ranking.score, files[at].display(), paragraphs[at]);
    }
    Ok(())
}
