//! No text is cut silently. The tiny models take 96 tokens.

use headwise::{Answerer, Entity, GenerateOptions, Generator, Model, Scorer, Sequence, Tagger, Task};

use crate::folder::{assert_refused, weights};

/// Words of one letter, so that word `i` is token `i` and starts at character `2 * i`.
fn letters(count: usize) -> String {
    let mut random = fastrand::Rng::with_seed(6);
    (0..count).flat_map(|_| [char::from(random.choice(*b"abdehilnorst").unwrap()), ' ']).collect()
}

/// The windows of `room` tokens that overlap by half, with the first token of each.
fn windows(text: &str, room: usize) -> (Vec<usize>, Vec<&str>) {
    let (step, tokens) = (room - room / 2, text.len() / 2);
    let starts = (0..tokens - room + step).step_by(step);
    starts.map(|start| (start, &text[2 * start..2 * tokens.min(start + room)])).unzip()
}

pub fn new_tokens(count: usize) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    (options.max_new_tokens, options.beams) = (Some(count), Some(1));
    options
}

#[test]
fn each_word_is_tagged_in_the_window_where_it_is_furthest_from_the_edge() {
    let (tagger, text) = (Tagger::load(weights("bert-tag")).unwrap(), letters(180));
    let label = |entities: &[Entity], word: usize| {
        entities.iter().find(|entity| (entity.start..entity.end).contains(&(2 * word))).map(|found| found.label.clone())
    };
    let (starts, parts) = windows(&text, 94);
    assert_eq!(starts, [0, 47, 94]);
    let (whole, parts) = (tagger.tag(&[&text]).unwrap().remove(0), tagger.tag(&parts).unwrap());
    assert!(whole.last().unwrap().end > 300);
    for word in 0..180 {
        let window = usize::from(word >= 70) + usize::from(word >= 117);
        assert_eq!(label(&whole, word), label(&parts[window], word - starts[window]), "word {word}");
    }
}

#[test]
fn the_answer_is_the_best_of_all_windows() {
    let (reader, all) = (Answerer::load(weights("distilbert-answer")).unwrap(), letters(240));
    let mut best_windows = Vec::new();
    for text in [&all[..360], &all[60..420], &all[120..]] {
        let (starts, parts) = windows(text, 91);
        let answers = reader.answer("a b", &parts).unwrap();
        let (window, best) = answers.iter().enumerate().max_by(|a, b| a.1.score.total_cmp(&b.1.score)).unwrap();
        let whole = reader.answer("a b", &[text]).unwrap().remove(0);
        assert_eq!((whole.start, &whole.answer), (2 * starts[window] + best.start, &best.answer));
        best_windows.push(window);
    }
    assert!(best_windows.iter().any(|&window| window > 0));
    assert_refused(reader.answer(&letters(90), &[&all]), "the question leaves only 3");
}

#[test]
fn every_token_of_a_long_text_is_scored_once() {
    let (model, text) =
        (Model::load(weights("gpt2")).unwrap(), "The children wait in the barn for the rain. ".repeat(7));
    let ids = model.tokenize(&text, None).unwrap().ids;
    let rows = ids.len() - 1;
    assert!((145..192).contains(&rows), "{rows}");
    let mut expected = 0.0;
    for scored in [0..96, 96..144, 144..rows] {
        let start = scored.end - 96;
        let logits = model.logits(&[Sequence::new(ids[start..scored.end].to_vec())]).unwrap().remove(0);
        for (row, logits) in (start..).zip(logits.rows()).skip(scored.start - start) {
            let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
            expected += f64::from(logits[ids[row + 1] as usize]) - total.ln();
        }
    }
    let score = Scorer::load(weights("gpt2")).unwrap().score(&[text]).unwrap().remove(0);
    assert_eq!(score.tokens, rows);
    assert!((score.logprob / expected - 1.0).abs() < 1e-4, "{} is not {expected}", score.logprob);
}

#[test]
fn a_long_text_is_translated_sentence_by_sentence() {
    let (t5, task) = (Generator::load(weights("t5")).unwrap(), Task::Translate { from: "en", to: "de" });
    let sentences = ["In the winter the old press stands in the kitchen.", "Marta counted the baskets.", "Rain."];
    let [first, second, third] = sentences;
    let apart = t5.run(task, &sentences, &new_tokens(4)).unwrap();
    let whole = t5.run(task, &[format!("{first} {second}\n\n{third}")], &new_tokens(4)).unwrap().remove(0);
    assert_eq!(whole.text, format!("{} {}\n\n{}", apart[0].text, apart[1].text, apart[2].text));
    assert!(!whole.truncated);
}

#[test]
fn a_long_prompt_is_refused_unless_it_may_lose_its_start() {
    let (llama, mut options) = (Generator::load(weights("llama")).unwrap(), new_tokens(4));
    let end = "The children wait in the barn for the rain. ".repeat(5);
    let prompts = [format!("One start. {end}"), format!("Quite another. {end}")];
    assert_refused(llama.generate(&prompts, &options), "at most 96");
    options.truncate = true;
    let results = llama.generate(&prompts, &options).unwrap();
    assert!(results.iter().all(|result| result.truncated && result.prompt_tokens == 92));
    assert_eq!(results[0].ids, results[1].ids);
}
