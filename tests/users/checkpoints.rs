//! Checkpoints that are damaged, or ask for what headwise lacks, are refused by name.

use headwise::{Embedder, GenerateOptions, Generator, Model, Scorer, Sequence};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use crate::folder::{Folder, assert_refused, weights};

const WEIGHTS: &str = "model.safetensors";

#[test]
fn model_settings_that_would_change_the_result_are_refused() {
    let cases = [
        ("gpt2", "model_type", json!("mamba"), "mamba"),
        ("gpt2", "quantization_config", json!({"bits": 4}), "quantization_config"),
        ("gpt2", "add_cross_attention", json!(true), "add_cross_attention"),
        ("gpt2", "auto_map", json!({"AutoModel": "own.Model"}), "auto_map"),
        ("gpt2", "scale_attn_weights", json!(false), "scale_attn_weights"),
        ("gpt2", "scale_attn_by_inverse_layer_idx", json!(true), "scale_attn_by_inverse_layer_idx"),
        ("gpt2", "is_causal", json!(false), "is_causal"),
        ("gpt2", "activation_function", json!("mish"), "mish"),
        ("gpt2", "n_layer", json!(2000), "the limit is 1024"),
        ("gpt2", "n_layer", json!(3), "h.2.ln_1.weight` is missing"),
        ("gpt2", "n_head", json!(5), "n_head"),
        ("gpt2", "n_positions", json!(97), "wpe.weight` has shape [96, 36]"),
        ("gpt2", "vocab_size", json!(1u64 << 40), "vocab_size"),
        ("gpt2", "layer_norm_epsilon", json!(-1), "epsilon"),
        ("bert-embed", "is_decoder", json!(true), "is_decoder"),
        ("bert-embed", "is_causal", json!(true), "is_causal"),
        ("bert-embed", "position_embedding_type", json!("alibi"), "alibi"),
        ("roberta-mask", "pad_token_id", json!(4_000_000_000u32), "pad_token_id"),
        ("mpnet-embed", "relative_attention_num_buckets", json!(64), "relative_attention_num_buckets"),
        ("bigbird", "attention_type", json!("other"), "attention_type"),
        ("modernbert-mask", "is_causal", json!(true), "is_causal"),
        ("modernbert-mask", "classifier_pooling", json!("max"), "classifier_pooling"),
        ("modernbert-mask", "rope_parameters", json!({"rope_type": "yarn"}), "rope_type"),
        ("modernbert-mask", "hidden_size", json!(3 << 19), "too large"),
        ("llama", "rope_scaling", json!({"rope_type": "yarn", "factor": 2}), "yarn"),
        ("llama", "rope_scaling", json!("linear"), "rope_scaling is not a JSON object"),
        ("llama", "rope_theta", json!(0), "rope_theta"),
        ("llama", "partial_rotary_factor", json!(0.5), "partial_rotary_factor"),
        ("llama", "is_causal", json!(false), "is_causal"),
        ("llama", "num_key_value_heads", json!(3), "key-value heads"),
        ("llama", "layer_types", json!(["linear_attention", "full_attention"]), "linear_attention"),
        ("bart", "normalize_before", json!(true), "normalize_before"),
        ("bart", "add_final_layer_norm", json!(true), "add_final_layer_norm"),
        ("marian", "share_encoder_decoder_embeddings", json!(false), "share_encoder_decoder_embeddings"),
        ("marian", "max_position_embeddings", json!(1 << 21), "sinusoidal positions"),
        ("t5", "num_heads", json!(1 << 20), "heads are more than the limit"),
        ("t5", "relative_attention_max_distance", json!(2), "buckets"),
        ("own-window", "format_version", json!(2), "format_version"),
        ("own-window", "dropout", json!(0.1), "dropout"),
    ];
    for (model, key, value, cause) in cases {
        assert_refused(Model::load(Folder::copy_of(model).set("config.json", key, value)), cause);
    }
    assert_refused(Model::load(Folder::copy_of("gpt2").with("adapter_config.json", "{}")), "adapter_config.json");
}

#[test]
fn generation_settings_that_would_change_the_result_are_refused() {
    let cases = json!({
        "num_beam_groups": 2, "encoder_repetition_penalty": 1.2, "guidance_scale": 2, "num_return_sequences": 2,
        "encoder_no_repeat_ngram_size": 3, "diversity_penalty": 0.5, "penalty_alpha": 0.6, "token_healing": true,
        "sequence_bias": [[[1], 2.0]], "exponential_decay_length_penalty": [2, 1.1], "begin_suppress_tokens": [1],
        "forced_decoder_ids": [[1, 2]], "force_words_ids": [[1]], "constraints": [{}], "watermarking_config": {},
        "dola_layers": "high", "max_time": 1, "typical_p": 0.9, "epsilon_cutoff": 0.1, "eta_cutoff": 0.1, "top_h": 0.4,
        "forced_eos_token_id": [1, 2], "min_p": 2,
    });
    let generate = |key: &str, value: Value| {
        let file = "generation_config.json";
        let folder = Folder::copy_of("gpt2").set(file, "do_sample", true).set(file, key, value);
        Generator::load(folder)?.generate(&["Rain."], &GenerateOptions::default())
    };
    for (key, value) in cases.as_object().unwrap() {
        assert_refused(generate(key, value.clone()), key);
    }
    assert_refused(generate("num_beams", json!(2)), "`do_sample`");
    assert_refused(generate("forced_bos_token_id", json!(299)), "299 is beyond");
}

#[test]
fn sentence_settings_that_would_change_the_result_are_refused() {
    let (transformer, model) = ("sentence_bert_config.json", "config_sentence_transformers.json");
    let cases = [
        (transformer, "transformer_task", json!("fill-mask")),
        (transformer, "tokenizer_args", json!({"do_lower_case": false})),
        (model, "model_type", json!("SparseEncoder")),
        ("1_Pooling/config.json", "pooling_mode", json!(vec!["mean"; 9999])),
        ("2_Dense/config.json", "use_residual", json!(true)),
    ];
    for (file, key, value) in cases {
        assert_refused(Embedder::load(Folder::copy_of("mpnet-embed").set(file, key, value)), key);
    }
    let flag = Folder::copy_of("bert-embed").set("1_Pooling/config.json", "pooling_mode_cls_token", "true");
    assert_refused(Embedder::load(flag), "pooling_mode_cls_token");
    let module = |key, value: &str| {
        Embedder::load(Folder::copy_of("mpnet-embed").edit("modules.json", |modules| modules[2][key] = value.into()))
    };
    assert_refused(module("type", "sentence_transformers.models.LSTM"), "LSTM");
    assert_refused(module("path", "../2_Dense"), "outside its folder");
}

#[test]
fn settings_that_are_not_an_object_do_not_pass_for_none() {
    for file in ["tokenizer_config.json", "generation_config.json"] {
        assert_refused(Generator::load(Folder::copy_of("gpt2").with(file, "[]")), "is not a JSON object");
    }
}

#[cfg(unix)]
#[test]
fn a_link_to_a_device_or_to_nothing_is_refused() {
    for target in ["/dev/zero", "absent"] {
        let folder = Folder::copy_of("gpt2").without("tokenizer_config.json");
        std::os::unix::fs::symlink(target, folder.path("tokenizer_config.json")).unwrap();
        assert_refused(Model::load(folder), "tokenizer_config.json is not a regular file");
    }
}

#[test]
fn a_huge_settings_file_is_not_read() {
    let folder = Folder::copy_of("gpt2");
    std::fs::File::create(folder.path("config.json")).unwrap().set_len(300 << 20).unwrap();
    assert_refused(Model::load(folder), "the limit is 268435456");
}

#[test]
fn a_nan_or_an_infinity_in_any_tensor_is_refused() {
    for model in ["gpt2", "qwen3", "t5", "own-shaw", "linformer-none"] {
        let mut folder = Folder::copy_of(model);
        let clean = folder.read(WEIGHTS);
        let (header, metadata) = SafeTensors::read_metadata(&clean).unwrap();
        // Old T5 checkpoints carry this table, which nothing reads.
        let used = |name: &String| !name.contains("EncDecAttention.relative_attention_bias");
        for (index, name) in metadata.offset_keys().into_iter().filter(used).enumerate() {
            let (tensor, bad) = (metadata.info(&name).unwrap(), [f32::NAN, f32::NEG_INFINITY][index % 2]);
            let value = match tensor.dtype {
                Dtype::F16 => half::f16::from_f32(bad).to_le_bytes().to_vec(),
                Dtype::BF16 => half::bf16::from_f32(bad).to_le_bytes().to_vec(),
                _ => bad.to_le_bytes().to_vec(),
            };
            let (mut damaged, end) = (clean.clone(), 8 + header + tensor.data_offsets.1);
            damaged[end - value.len()..end].copy_from_slice(&value);
            folder = folder.with(WEIGHTS, damaged);
            assert_refused(Model::load(&folder), &format!("`{name}` holds NaN"));
        }
    }
}

#[test]
fn weights_that_are_cut_off_or_are_a_git_pointer_are_refused() {
    for (model, file) in [("gpt2", WEIGHTS), ("marian", "pytorch_model.bin")] {
        let whole = Folder::copy_of(model).read(file);
        let pointer = b"version https://git-lfs.github.com/spec/v1\n";
        for bytes in [&whole[..0], &whole[..20], &whole[..whole.len() / 2], pointer] {
            assert_refused(Model::load(Folder::copy_of(model).with(file, bytes)), file);
        }
    }
}

#[test]
fn integer_weights_are_refused() {
    let folder = Folder::copy_of("gpt2");
    let bytes = folder.read(WEIGHTS);
    let as_integers = |(name, tensor): (String, TensorView<'_>)| {
        (name, TensorView::new(Dtype::I16, tensor.shape().to_vec(), &bytes[..tensor.data().len()]).unwrap())
    };
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter().map(as_integers);
    assert_refused(Model::load(folder.with(WEIGHTS, safetensors::serialize(tensors, None).unwrap())), "I16");
}

#[test]
fn shards_load_but_only_from_inside_the_folder() {
    let sharded = |shard: &str| {
        let folder = Folder::copy_of("gpt2");
        std::fs::rename(folder.path(WEIGHTS), folder.path("one.safetensors")).unwrap();
        Model::load(folder.set("model.safetensors.index.json", "weight_map", json!({"wte.weight": shard})))
    };
    assert!(sharded("one.safetensors").is_ok());
    assert_refused(sharded("two.safetensors"), "has no two.safetensors");
    assert_refused(sharded("../one.safetensors"), "outside its folder");
    assert_refused(sharded(weights("gpt2").join(WEIGHTS).to_str().unwrap()), "outside its folder");
}

#[test]
fn ids_beyond_a_table_never_reach_the_gpu() {
    let model = Model::load(weights("bert-mask")).unwrap();
    let with = |change: fn(&mut Sequence)| {
        let mut sequence = Sequence::new(vec![2, 3]);
        change(&mut sequence);
        model.logits(&[sequence])
    };
    assert_refused(with(|sequence| sequence.ids[1] = u32::MAX), "beyond the model's vocabulary");
    assert_refused(with(|sequence| sequence.ids.clear()), "no tokens");
    assert_refused(with(|sequence| sequence.ids = vec![2; 97]), "at most 96");
    assert_refused(with(|sequence| sequence.segments = vec![0, 2]), "segment");
    assert_refused(with(|sequence| sequence.relations = Some(vec![0; 4])), "relation");

    // The last token is never read, but picks a column of the logits.
    let far = Folder::copy_of("gpt2").edit("tokenizer.json", |file| file["model"]["vocab"]["!"] = 70_000.into());
    assert_refused(Scorer::load(&far).unwrap().score(&["Rain!"]), "70000 is beyond");
    let start = Folder::copy_of("t5").set("generation_config.json", "decoder_start_token_id", 201);
    assert_refused(Generator::load(start).unwrap().generate(&["Rain."], &GenerateOptions::default()), "201 is beyond");
}
