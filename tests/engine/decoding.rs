//! The token loop: beam search against a plain reference, and sequences that come and go.

use headwise::harness::hooks;
use headwise::{
    EarlyStopping, Finish, GenerateOptions, Generator, KernelPath, Message, Model, Precision, Sequence, Task,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use crate::{exact, lasting, on, open, options, seeded, wide_decoder};

const PROMPTS: [&str; 4] = ["The", "A cold wind", "We walked to the", "Nobody knew where the road"];

/// A beam's log-probabilities after the penalties. `logits` follow `tokens`, of which `new` are generated.
fn scores(logits: &[f32], tokens: &[u32], new: usize, ends: &[u32], options: &GenerateOptions) -> Vec<f64> {
    let log_sum = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
    let size = options.no_repeat_ngram_size.unwrap() as usize;
    let score = |(token, &logit): (u32, &f32)| {
        let extended = [tokens, &[token]].concat();
        let repeats = size > 0 && tokens.windows(size).any(|run| extended.ends_with(run));
        if repeats || (new < options.min_new_tokens.unwrap() && ends.contains(&token)) {
            return f64::NEG_INFINITY;
        }
        (f64::from(logit) - log_sum)
            * if tokens.contains(&token) { options.repetition_penalty.unwrap().into() } else { 1.0 }
    };
    (0..).zip(logits).map(score).collect()
}

/// Beam search with no cache, no chunks and no GPU bookkeeping: every candidate is sorted.
fn reference(model: &Model, prompt: &[u32], ends: &[u32], options: &GenerateOptions) -> Vec<u32> {
    let (beams, limit) = (options.beams.unwrap(), options.max_new_tokens.unwrap());
    let penalty = f64::from(options.length_penalty.unwrap());
    let mut running = vec![(0.0, prompt.to_vec())];
    let mut finished: Vec<(f64, Vec<u32>)> = Vec::new();
    for length in 1..=limit {
        let sequences: Vec<_> = running.iter().map(|(_, tokens)| Sequence::new(tokens.clone())).collect();
        let mut candidates = Vec::new();
        for ((sum, tokens), logits) in running.iter().zip(model.logits(&sequences).unwrap()) {
            let scores = scores(logits.rows().last().unwrap(), tokens, length - 1, ends, options);
            candidates.extend((0..).zip(scores).map(|(token, score)| (sum + score, [tokens, &[token][..]].concat())));
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        let stops = |tokens: &[u32]| length == limit || ends.contains(tokens.last().unwrap());
        let stopped = candidates[..beams].iter().filter(|(_, tokens)| stops(tokens));
        finished.extend(stopped.map(|(sum, tokens)| (sum / (length as f64).powf(penalty), tokens.clone())));
        finished.sort_by(|a, b| b.0.total_cmp(&a.0));
        running = candidates.into_iter().filter(|(_, tokens)| !stops(tokens)).take(beams).collect();

        let rule = options.early_stopping.unwrap();
        let hoped = if rule == EarlyStopping::Never && penalty > 0.0 { limit } else { length } as f64;
        let hopeless =
            |(worst, _): &(f64, _)| running.first().is_none_or(|(best, _)| best / hoped.powf(penalty) <= *worst);
        if finished.get(beams - 1).is_some_and(|worst| rule == EarlyStopping::Always || hopeless(worst)) {
            break;
        }
    }
    finished[0].1[prompt.len()..].to_vec()
}

/// Returns how many results ended on an end token.
fn compare_beam_search(generator: &Generator, model: &Model, ends: &[u32], cases: u32) -> usize {
    let stopping = select(vec![EarlyStopping::Heuristic, EarlyStopping::Always, EarlyStopping::Never]);
    let penalties = (select(vec![-1.0f32, 0.0, 1.0, 2.0]), select(vec![1.0f32, 1.4]), 0..4u32);
    let ended = std::cell::Cell::new(0);
    let result =
        TestRunner::new(seeded(cases)).run(&(2..7usize, 0..4usize, 1..20usize, stopping, penalties), |drawn| {
            let (beams, least, most, stopping, (length, repetition, ngram)) = drawn;
            let options = options(|options| {
                (options.beams, options.min_new_tokens, options.max_new_tokens) =
                    (Some(beams), Some(least), Some(most));
                (options.early_stopping, options.length_penalty) = (Some(stopping), Some(length));
                (options.repetition_penalty, options.no_repeat_ngram_size) = (Some(repetition), Some(ngram));
            });
            for (prompt, result) in PROMPTS.iter().zip(generator.generate(&PROMPTS[..2], &options).unwrap()) {
                prop_assert_eq!(
                    &result.ids,
                    &reference(model, &model.tokenize(prompt, None).unwrap().ids, ends, &options)
                );
                ended.set(ended.get() + usize::from(result.finish == Finish::Stop));
            }
            Ok(())
        });
    result.unwrap();
    ended.get()
}

fn llama() -> Generator {
    Generator::load_with("weights/llama", &exact()).unwrap()
}

#[test]
fn beam_search_equals_a_plain_reference() {
    let settings: serde_json::Value =
        serde_json::from_str(include_str!("../../weights/llama/generation_config.json")).unwrap();
    let ends: Vec<u32> = serde_json::from_value(settings["eos_token_id"].clone()).unwrap();
    let ended = compare_beam_search(&llama(), &Model::load_with("weights/llama", &exact()).unwrap(), &ends, 30);
    assert!((8..52).contains(&ended), "both endings must be common, but {ended} of 60 met an end token");
}

#[test]
fn beam_search_finds_candidates_in_every_chunk_of_a_large_vocabulary() {
    let (checkpoint, options) = (wide_decoder(1), exact());
    let (generator, model) =
        (hooks::generator(&checkpoint, &options).unwrap(), hooks::model(&checkpoint, &options).unwrap());
    assert_eq!(compare_beam_search(&generator, &model, &[], 4), 0);
}

#[test]
fn searches_that_join_or_are_cancelled_in_mid_decode_leave_the_others_unchanged() {
    let generator = llama();
    let (long, beams) = (lasting(80), options(|options| (options.beams, options.max_new_tokens) = (Some(3), Some(9))));
    let alone = |prompt, options| generator.generate(&[prompt], options).unwrap().remove(0);
    let expected = [alone(PROMPTS[0], &long), alone(PROMPTS[2], &beams), alone(PROMPTS[3], &long)];

    let mut streams = generator.start(Task::Generate, &PROMPTS[..2], &long).unwrap();
    let (mut cancelled, first) = (streams.remove(1), streams.remove(0));
    cancelled.advance().unwrap().unwrap();
    let joined = generator.stream(Task::Generate, PROMPTS[2], &beams).unwrap();
    drop(cancelled);
    // Takes over the slots and the state of the cancelled one.
    let late = generator.stream(Task::Generate, PROMPTS[3], &long).unwrap();
    for (stream, expected) in [first, joined, late].into_iter().zip(expected) {
        assert_eq!(stream.finish().unwrap().ids, expected.ids);
    }
}

#[test]
fn a_cancelled_search_stops_and_a_joining_one_shares_steps() {
    let device = open(|_| ());
    let generator = hooks::generator(&wide_decoder(1), &on(&device, Precision::F32)).unwrap();
    let mut endless = generator.stream(Task::Generate, "a", &lasting(8000)).unwrap();
    endless.advance().unwrap().unwrap();
    assert_eq!(generator.generate(&["b"], &lasting(5)).unwrap()[0].ids.len(), 5);
    drop((endless, generator));
    assert!(device.statistics().submissions < 4000, "the second waited for the first, or the first ran on");
}

#[test]
fn more_requests_than_rows_take_turns() {
    let generator = llama();
    let options = options(|options| (options.beams, options.max_new_tokens) = (Some(4), Some(18)));
    let expected = generator.generate(&PROMPTS, &options).unwrap();
    for (index, result) in generator.generate(&PROMPTS.repeat(25), &options).unwrap().iter().enumerate() {
        assert_eq!(result.ids, expected[index % 4].ids, "request {index}");
    }
}

#[test]
fn a_conversation_keeps_its_cache_between_turns() {
    let (generator, options) = (llama(), lasting(4));
    let mut messages = vec![Message::new("user", "Hi")];
    let first = generator.chat(&messages, &options).unwrap().finish().unwrap();
    messages.extend([Message::new("assistant", first.text), Message::new("user", "Why?")]);
    let second = generator.chat(&messages, &options).unwrap().finish().unwrap();
    let fresh = llama().chat(&messages, &options).unwrap().finish().unwrap();
    assert_eq!((first.cached_tokens, fresh.cached_tokens), (0, 0));
    assert!(second.cached_tokens + 1 >= first.prompt_tokens);
    assert_eq!(second.ids, fresh.ids);
}

/// This checkpoint's hidden values reach five million once its fourth token is fed back, and not before.
#[test]
fn an_overflow_of_f16_in_mid_stream_changes_nothing() {
    let golden: serde_json::Value =
        serde_json::from_str(include_str!("../../weights/t5-overflow/golden.json")).unwrap();
    let (case, overflow) = (&golden["cases"][0], &golden["overflow"]);
    let device = open(|options| options.kernels = Some(KernelPath::Baseline));
    let generator = Generator::load_with("weights/t5-overflow", &on(&device, Precision::Auto)).unwrap();
    let options = options(|options| options.max_new_tokens = Some(12));
    let mut stream = generator.stream(Task::Generate, case["texts"][0].as_str().unwrap(), &options).unwrap();
    let streamed: String = stream.by_ref().collect::<Result<_, _>>().unwrap();
    let (ids, step) = (stream.finish().unwrap().ids, overflow["step"].as_u64().unwrap() as usize);
    assert!(overflow["peak"].as_f64().unwrap() > 65504.0 && overflow["token"] == ids[step] && step + 1 < ids.len());
    assert_eq!(
        serde_json::json!([streamed, ids]),
        serde_json::json!([case["expect"][0]["text"], case["expect"][0]["ids"]])
    );
}
