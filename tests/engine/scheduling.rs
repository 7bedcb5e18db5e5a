//! What makes it fast, counted rather than timed.

use headwise::harness::hooks::{self, Checkpoint};
use headwise::harness::shapes;
use headwise::{Device, Embedder, Generator, Precision, Statistics};
use serde_json::json;

use crate::{assert_close, lasting, on, open, wide_decoder};

const SENTENCE: [&str; 1] = ["The ferry left late, with two goats on deck."];

fn marian(decoder_layers: usize) -> Checkpoint {
    let config = json!({
        "model_type": "marian", "d_model": 36, "encoder_layers": 1, "decoder_layers": decoder_layers, "encoder_ffn_dim": 52,
        "decoder_ffn_dim": 52, "encoder_attention_heads": 3, "decoder_attention_heads": 3, "vocab_size": 301,
        "decoder_start_token_id": 0,
    });
    shapes::random("t5", config).unwrap()
}

fn during(device: &Device, work: impl FnOnce()) -> [Statistics; 2] {
    let before = device.statistics();
    work();
    [before, device.statistics()]
}

#[test]
fn a_decoder_layer_takes_five_dispatches_and_eight_with_cross_attention() {
    let device = open(|_| ());
    let per_step = |checkpoint: Checkpoint| {
        let generator = hooks::generator(&checkpoint, &on(&device, Precision::Auto)).unwrap();
        let [short, long] =
            [3, 4].map(|tokens| during(&device, || drop(generator.generate(&SENTENCE, &lasting(tokens)).unwrap())));
        (long[1].dispatches - long[0].dispatches) - (short[1].dispatches - short[0].dispatches)
    };
    // Around the layers: the rows, the embedding, the logits, the constraints and the choice.
    assert_eq!([per_step(wide_decoder(1)), per_step(wide_decoder(3))], [5 + 5, 5 + 3 * 5]);
    assert_eq!([per_step(marian(1)), per_step(marian(3))], [5 + 8, 5 + 3 * 8]);
}

#[test]
fn an_encoder_layer_takes_seven_dispatches() {
    let device = open(|_| ());
    let [one, three] = [1, 3].map(|layers| {
        let embedder = hooks::embedder(&shapes::bert([layers, 24], 2).unwrap(), &on(&device, Precision::Auto)).unwrap();
        let [before, after] = during(&device, || drop(embedder.embed(&SENTENCE).unwrap()));
        assert_eq!(after.submissions - before.submissions, 1);
        after.dispatches - before.dispatches
    });
    assert_eq!(three - one, 2 * 7);
}

#[test]
fn a_warm_call_creates_nothing_and_waits_only_for_its_last_step() {
    let device = open(|_| ());
    let generator = Generator::load_with("weights/marian", &on(&device, Precision::Auto)).unwrap();
    let embedder = Embedder::load_with("weights/bert-embed", &on(&device, Precision::Auto)).unwrap();
    let call = || {
        assert_eq!(generator.generate(&SENTENCE, &lasting(30)).unwrap()[0].ids.len(), 30);
        assert_eq!(embedder.embed(&SENTENCE).unwrap().len(), 1);
    };
    call();
    let [before, after] = during(&device, call);
    assert_eq!(
        [after.buffers, after.bind_groups, after.pipelines],
        [before.buffers, before.bind_groups, before.pipelines]
    );
    // One for each step and one for the embedding; one wait at the end of each call.
    assert_eq!([after.submissions - before.submissions, after.stalls - before.stalls], [31, 2]);
}

#[test]
fn growing_batches_leave_no_more_scratch_than_the_last_one_needs() {
    let checkpoint = shapes::bert([1, 96], 2).unwrap();
    let device = open(|_| ());
    let after = |batches: &[usize]| {
        let embedder = hooks::embedder(&checkpoint, &on(&device, Precision::Auto)).unwrap();
        let weights = device.statistics().bytes;
        let embed = |&texts: &usize| embedder.embed(&vec![shapes::text(30); texts]).unwrap().swap_remove(0).vector;
        let vectors: Vec<_> = batches.iter().map(embed).collect();
        vectors.iter().for_each(|vector| assert_close(vector, &vectors[0], 1e-6));
        device.statistics().bytes - weights
    };
    let (alone, grown) = (after(&[32]), after(&[1, 2, 4, 8, 16, 32, 1, 8]));
    // Each plan has its own inputs and read-backs.
    assert!(grown < alone + alone / 10, "{grown} bytes, and {alone} for the last batch alone");
}

#[test]
fn a_profile_times_every_dispatch() {
    let device = open(|_| ());
    let embedder = Embedder::load_with("weights/bert-embed", &on(&device, Precision::Auto)).unwrap();
    let plain = embedder.embed(&SENTENCE).unwrap();
    let dispatches = device.statistics().dispatches;
    match device.profile(|| embedder.embed(&SENTENCE).unwrap()) {
        Ok((profiled, kernels)) => {
            assert_eq!(profiled[0].vector, plain[0].vector);
            assert!(kernels.iter().any(|kernel| kernel.kernel.starts_with("attention") && kernel.dispatches == 2));
            assert!(
                (1..=dispatches).contains(&kernels.iter().map(|kernel| kernel.dispatches).sum())
                    && !kernels[0].time.is_zero()
            );
        }
        Err(error) => {
            assert!(error.to_string().contains("no timestamps") && device.info().backend != "vulkan", "{error}")
        }
    }
}
