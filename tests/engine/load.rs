//! Batches, threads and many calls.

use headwise::harness::shapes;
use headwise::{Device, Embedder, Generator, Precision};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use crate::{assert_close, exact, lasting, on, open, seeded};

#[test]
fn a_result_does_not_depend_on_its_neighbours_or_their_order() {
    // Bucketed bias, padding-aware positions, sparse blocks and projected keys each have their own offsets.
    for name in ["mpnet-embed", "own-blocks", "linformer-headwise", "qwen2"] {
        let embedder = Embedder::load_with(format!("weights/{name}"), &exact()).unwrap();
        let texts = prop::collection::vec("[a-z]{1,5}( [a-zé]{1,7}){0,9}", 2..9);
        let result = TestRunner::new(seeded(5)).run(&texts, |mut texts| {
            let together = embedder.embed(&texts).unwrap();
            texts.reverse();
            for ((text, reversed), together) in
                texts.iter().zip(embedder.embed(&texts).unwrap()).zip(together.iter().rev())
            {
                assert_close(&together.vector, &embedder.embed(&[text]).unwrap()[0].vector, 2e-5);
                assert_close(&together.vector, &reversed.vector, 2e-5);
            }
            Ok(())
        });
        result.unwrap();
    }
}

#[test]
fn eight_threads_share_a_model_and_get_a_single_threads_results() {
    let (embedder, generator) = (
        Embedder::load_with("weights/bert-embed", &exact()).unwrap(),
        Generator::load_with("weights/llama", &exact()).unwrap(),
    );
    let work = |index: usize| {
        let text = [shapes::text(1 + index % 16)];
        (
            embedder.embed(&text).unwrap().remove(0).vector,
            generator.generate(&text, &lasting(3 + index % 16)).unwrap().remove(0).ids,
        )
    };
    let expected: Vec<_> = (0..16).map(work).collect();
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let expected = &expected;
            scope.spawn(move || {
                for index in thread..thread + 16 {
                    let (vector, ids) = work(index);
                    assert_close(&vector, &expected[index % 16].0, 1e-5);
                    assert_eq!(ids, expected[index % 16].1);
                }
            });
        }
    });
}

#[test]
fn the_same_call_gives_the_same_bits() {
    let texts: Vec<_> = (0..300).map(|index| shapes::text(index % 20)).collect();
    let run = || {
        let vectors = Embedder::load_with("weights/bert-embed", &exact()).unwrap().embed(&texts).unwrap();
        vectors.into_iter().flat_map(|embedding| embedding.vector).map(f32::to_bits).collect::<Vec<_>>()
    };
    assert_eq!(run(), run());
}

/// Calls of varying length; `observe` runs after each tenth of them.
fn many_calls(calls: usize, mut observe: impl FnMut(&Device)) {
    let device = open(|_| ());
    let options = on(&device, Precision::Auto);
    let (embedder, generator) = (
        Embedder::load_with("weights/bert-embed", &options).unwrap(),
        Generator::load_with("weights/gpt2", &options).unwrap(),
    );
    for call in 0..calls {
        let texts = vec![shapes::text(1 + call * 7 % 20); 1 + call % 2];
        embedder.embed(&texts).unwrap();
        generator.generate(&texts, &lasting(1 + call % 5)).unwrap();
        if (call + 1) % (calls / 10) == 0 {
            observe(&device);
        }
    }
}

#[test]
fn gpu_memory_stays_flat() {
    let mut held = Vec::new();
    many_calls(400, |device| held.push([device.statistics().bytes, device.statistics().bind_groups]));
    assert_eq!(held[1], held[9], "{held:?}");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "slow, and needs the process to itself: scripts/slow-checks runs it"]
fn host_and_gpu_memory_stay_flat_over_ten_thousand_calls() {
    let mut held = Vec::new();
    many_calls(10_000, |device| {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        held.push([resident.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024, device.statistics().bytes]);
    });
    println!("host and GPU bytes after each 1,000 calls: {held:?}");
    assert!(held[9][0] <= held[0][0] + (4 << 20) && held[9][1] == held[0][1], "{held:?}");
}
