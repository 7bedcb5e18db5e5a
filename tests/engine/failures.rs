//! Small and failing GPUs, and ids that would take a shader out of bounds.

use headwise::harness::{hooks, shapes};
use headwise::{Device, Embedder, Error, Generator, Model, Precision, Sequence};
use serde_json::json;

use crate::{assert_close, exact, lasting, on, open, wide_decoder};

fn limited(bytes: u64) -> Device {
    open(|options| options.memory_limit = Some(bytes))
}

#[test]
fn a_model_too_large_for_memory_is_a_typed_error_and_frees_what_it_took() {
    let device = limited(200_000);
    let idle = device.statistics().bytes;
    assert!(matches!(hooks::generator(&wide_decoder(1), &on(&device, Precision::F32)), Err(Error::OutOfMemory(_))));
    assert_eq!(device.statistics().bytes, idle);
}

#[test]
fn a_batch_too_large_for_memory_is_split() {
    let texts: Vec<_> = (0..60).map(|index| shapes::text(5 + index % 13)).collect();
    let embed = |options| Embedder::load_with("weights/bert-embed", &options).unwrap().embed(&texts).unwrap();
    let device = limited(400_000);
    for (split, whole) in embed(on(&device, Precision::F32)).iter().zip(embed(exact())) {
        assert_close(&split.vector, &whole.vector, 1e-5);
    }
    assert!(device.statistics().submissions > 2);
}

#[test]
fn searches_whose_cache_outgrows_memory_go_on_in_smaller_groups() {
    let texts: Vec<_> = (0..48).map(|index| shapes::text(1 + index % 5)).collect();
    let generate =
        |options| Generator::load_with("weights/llama", &options).unwrap().generate(&texts, &lasting(70)).unwrap();
    let ids = |results: Vec<headwise::Generation>| results.into_iter().map(|result| result.ids).collect::<Vec<_>>();
    let device = limited(1_500_000);
    assert_eq!(ids(generate(on(&device, Precision::F32))), ids(generate(exact())));
    assert!(device.statistics().submissions > 100, "the limit must bite");
}

#[test]
fn a_lost_device_is_a_typed_error_and_another_can_be_opened() {
    let device = open(|_| ());
    let options = on(&device, Precision::Auto);
    let (generator, embedder) = (
        Generator::load_with("weights/gpt2", &options).unwrap(),
        Embedder::load_with("weights/bert-embed", &options).unwrap(),
    );
    let before = embedder.embed(&["a"]).unwrap();
    hooks::lose(&device);
    assert!(matches!(embedder.embed(&["a"]), Err(Error::DeviceLost(_))), "{:?}", embedder.embed(&["a"]));
    assert!(matches!(generator.generate(&["a"], &lasting(3)), Err(Error::DeviceLost(_))));
    assert!(matches!(Embedder::load_with("weights/bert-embed", &options), Err(Error::DeviceLost(_))));
    let again = Embedder::load_with("weights/bert-embed", &on(&open(|_| ()), Precision::Auto)).unwrap();
    assert_eq!(again.embed(&["a"]).unwrap()[0].vector, before[0].vector);
}

#[test]
fn embeddings_and_logits_split_across_bindings_give_the_same_tokens() {
    let small = on(&open(|options| options.max_binding = Some(128 << 10)), Precision::F32);
    let [split, whole] = [small, exact()]
        .map(|options| hooks::generator(&wide_decoder(1), &options).unwrap().generate(&["a b"], &lasting(40)).unwrap());
    assert_eq!(split[0].ids, whole[0].ids);
}

#[test]
fn a_sequence_of_more_than_65535_tokens_ends_as_its_tail_does() {
    let encoder = json!({"module": "encoder", "layers": 1, "embedding": "words", "positions": "none", "window": 3});
    let config = json!({
        "model_type": "headwise", "format_version": 1, "vocabulary": 300, "width": 8, "heads": 1, "feed_forward": 8,
        "max_positions": 70_000, "embedding_scale": 30.0, "encoder": encoder,
    });
    let model = hooks::model(&shapes::random("gpt2", config).unwrap(), &exact()).unwrap();
    let ids: Vec<u32> = (0..66_000).map(|position| position * 7 % 299).collect();
    let tail = |ids: &[u32]| {
        let mut last = model.hidden_states(&Sequence::new(ids.to_vec())).unwrap().encoder.pop().unwrap().values;
        last.split_off(last.len() - 20 * 8)
    };
    assert_close(&tail(&ids), &tail(&ids[65_900..]), 1e-5);
}

#[test]
fn ids_that_no_table_has_are_refused() {
    let refusal = |name: &str, change: &dyn Fn(&mut Sequence)| {
        let model = Model::load_with(format!("weights/{name}"), &exact()).unwrap();
        let mut sequence = Sequence::new(vec![5, 6]);
        change(&mut sequence);
        model.hidden_states(&sequence).unwrap_err().to_string()
    };
    assert!(refusal("gpt2", &|sequence| sequence.ids[1] = 9999).contains("9999"));
    assert!(refusal("gpt2", &|sequence| sequence.ids.clear()).contains("no tokens"));
    assert!(refusal("gpt2", &|sequence| sequence.ids = vec![5; 97]).contains("96"));
    assert!(refusal("gpt2", &|sequence| sequence.relations = Some(vec![0; 4])).contains("no tables"));
    assert!(refusal("t5", &|_| ()).contains("target"));
    assert!(refusal("t5", &|sequence| sequence.target = vec![u32::MAX]).contains("vocabulary"));
    assert!(refusal("bert-mask", &|sequence| sequence.segments = vec![0, 2]).contains("segment"));
    assert!(refusal("own-shaw-values", &|sequence| sequence.relations = Some(vec![0; 3])).contains("3 relations"));
    assert!(refusal("own-shaw-values", &|sequence| sequence.relations = Some(vec![9; 4])).contains("beyond"));
}

#[test]
fn maps_too_large_to_hold_are_refused_with_their_size() {
    let model = Model::load_with("weights/t5", &exact()).unwrap();
    let mut sequence = Sequence::new(vec![5; 20_000]);
    sequence.target = vec![0];
    assert!(model.attention(&sequence).unwrap_err().to_string().contains("9155 MB"));
}

#[test]
fn a_causal_linformer_is_refused_with_the_reason() {
    let linformer = json!({"slots": 4, "sharing": "layerwise", "keys": "mixes"});
    let decoder =
        json!({"module": "decoder", "layers": 1, "embedding": "words", "positions": "none", "linformer": linformer});
    let config = json!({
        "model_type": "headwise", "format_version": 1, "vocabulary": 300, "width": 8, "heads": 1, "feed_forward": 8,
        "max_positions": 16, "decoder": decoder,
    });
    let error = hooks::model(&shapes::random("gpt2", config).unwrap(), &exact()).err().unwrap();
    assert!(matches!(&error, Error::Unsupported(reason) if reason.contains("leaks the future")), "{error}");
}
