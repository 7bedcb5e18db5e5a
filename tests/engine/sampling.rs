//! Sampling's distribution, against one computed by sorting.

use headwise::harness::hooks;
use headwise::{GenerateOptions, KernelPath, LoadOptions, Precision};

use crate::{exact, lasting, on, open, wide_decoder};

fn sampling(temperature: f32, top_k: u32, top_p: f32) -> GenerateOptions {
    let mut options = lasting(1);
    (options.temperature, options.top_k, options.top_p, options.seed) =
        (Some(temperature), Some(top_k), Some(top_p), Some(5));
    options
}

/// The tokens that survive and their probabilities, likeliest first.
fn distribution(logits: &[f32], options: &GenerateOptions) -> Vec<(u32, f64)> {
    let odds = logits.iter().map(|logit| f64::from(logit / options.temperature.unwrap()).exp());
    let mut kept: Vec<_> = (0..).zip(odds).collect();
    kept.sort_by(|a, b| b.1.total_cmp(&a.1));
    kept.truncate(options.top_k.filter(|&k| k > 0).unwrap_or(u32::MAX) as usize);
    let total = |kept: &[(u32, f64)]| kept.iter().map(|(_, odds)| odds).sum::<f64>();
    let (mut before, wanted) = (0.0, total(&kept) * f64::from(options.top_p.unwrap()));
    kept.retain(|(_, odds)| {
        before += odds;
        before - odds < wanted
    });
    let total = total(&kept);
    kept.into_iter().map(|(token, odds)| (token, odds / total)).collect()
}

/// Returns how many tokens were possible, and how many of them came up.
fn assert_distributed(load: &LoadOptions, draws: usize, options: &GenerateOptions) -> (usize, usize) {
    let (generator, model) =
        (hooks::generator(&wide_decoder(1), load).unwrap(), hooks::model(&wide_decoder(1), load).unwrap());
    let logits = model.logits(&[model.tokenize("a", None).unwrap()]).unwrap().remove(0);
    let expected = distribution(&logits.values, options);
    let mut counts = vec![0.0; logits.columns];
    generator
        .generate(&vec!["a"; draws], options)
        .unwrap()
        .iter()
        .for_each(|result| counts[result.ids[0] as usize] += 1.0);
    assert_eq!(
        expected.iter().map(|(token, _)| counts[*token as usize]).sum::<f64>(),
        draws as f64,
        "a filtered token was drawn"
    );

    // Pearson's test, over runs of tokens that each expect at least 20 draws.
    let (mut statistic, mut bins, mut seen, mut wanted) = (0.0, 0.0f64, 0.0, 0.0);
    for &(token, probability) in &expected {
        (seen, wanted) = (seen + counts[token as usize], wanted + probability * draws as f64);
        if wanted >= 20.0 {
            statistic += (seen - wanted).powi(2) / wanted;
            (bins, seen, wanted) = (bins + 1.0, 0.0, 0.0);
        }
    }
    assert!(bins >= 3.0 && statistic < bins + 4.0 * (2.0 * bins).sqrt(), "chi-square is {statistic} over {bins} bins");
    (expected.len(), counts.iter().filter(|&&count| count > 0.0).count())
}

#[test]
fn temperature_alone_follows_the_softmax() {
    assert_eq!(assert_distributed(&exact(), 2000, &sampling(0.15, 0, 1.0)).0, 2501);
}

#[test]
fn top_k_keeps_exactly_k_tokens() {
    assert_eq!(assert_distributed(&exact(), 1000, &sampling(0.5, 17, 1.0)), (17, 17));
}

#[test]
fn top_p_is_exact_over_the_whole_vocabulary() {
    let (possible, _) = assert_distributed(&exact(), 2000, &sampling(1.0, 0, 0.7));
    assert!(possible > 1500);
    let (possible, drawn) = assert_distributed(&exact(), 1000, &sampling(2.0, 0, 0.01));
    assert_eq!(possible, drawn);
}

#[test]
fn top_p_applies_to_what_top_k_left_in_a_workgroup_of_a_gpu() {
    let load = on(&open(|options| options.kernels = Some(KernelPath::Baseline)), Precision::F32);
    let (possible, drawn) = assert_distributed(&load, 256, &sampling(1.0, 12, 0.5));
    assert!(possible < 12 && possible == drawn);
}

#[test]
fn a_seed_repeats_its_samples_and_equal_inputs_differ() {
    let generator = hooks::generator(&wide_decoder(1), &exact()).unwrap();
    let draw = |seed| {
        let mut options = sampling(1.0, 0, 0.9);
        (options.seed, options.max_new_tokens) = (seed, Some(12));
        generator.generate(&["a", "a"], &options).unwrap().into_iter().map(|result| result.ids).collect::<Vec<_>>()
    };
    let first = draw(Some(1));
    assert_eq!(first, draw(Some(1)));
    assert_ne!(first[0], first[1]);
    assert!(first[0].windows(2).filter(|pair| pair[0] == pair[1]).count() < 3, "each step needs new noise");
    assert!(draw(Some(2)).iter().all(|other| !first.contains(other)));
    assert_ne!(draw(None), draw(None));
}
