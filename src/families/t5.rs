//! T5 and flan-T5.

use super::{Family, Module, heads_of, layer_count, named_activation};
use crate::checkpoint::{Config, Tensors};
use crate::error::{Result, error};
use crate::transformer::architecture::{
    Architecture, Attention, BucketedBias, Dense, Embedding, FeedForward, Head, Heads, Layer, Linear, Placement, Stack,
};

pub fn t5(config: &Config, tensors: &Tensors) -> Result<Family> {
    let model = Module::rms("", config.or("layer_norm_epsilon", 1e-6)?);
    let (width, vocabulary, hidden) = (config.size("d_model")?, config.size("vocab_size")?, config.size("d_ff")?);
    let heads = Heads { scale: 1.0, ..heads_of(config.size("num_heads")?, config.size("d_kv")?) };
    let kind = config.text_or("feed_forward_proj", "relu")?;
    let gated = kind.starts_with("gated-");
    let name = config
        .text_or("dense_act_fn", if kind == "gated-gelu" { "gelu_new" } else { kind.trim_start_matches("gated-") })?;
    let activation =
        named_activation(&name).ok_or_else(|| error!(Unsupported, "the activation `{name}` is not supported"))?;
    let words = tensors.first_of(&["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"]);

    let stack = |side: &str, count: usize| -> Result<Stack> {
        let module = model.at(side);
        let crossing = side == "decoder";
        let layer = |index| {
            let sublayer = |place: usize| module.at("block").at(index).at("layer").at(place);
            let attention = |place, name| {
                let (norm, own) = (sublayer(place).norm("layer_norm"), sublayer(place).at(name));
                Attention::new(
                    Some(norm),
                    own.linears(["q", "k", "v"], heads.count * heads.size),
                    own.linear("o", width),
                )
            };
            let last = sublayer(if crossing { 2 } else { 1 });
            let dense = last.at("DenseReluDense");
            Layer {
                attention: attention(0, "SelfAttention"),
                cross_attention: crossing.then(|| attention(1, "EncDecAttention")),
                feed_forward: FeedForward {
                    norm: last.norm("layer_norm"),
                    activation,
                    up: dense.linear(if gated { "wi_0" } else { "wi" }, hidden),
                    linear_up: gated.then(|| dense.linear("wi_1", hidden)),
                    down: dense.linear("wo", width),
                },
            }
        };
        let bias = BucketedBias {
            table: module.weight("block.0.layer.0.SelfAttention.relative_attention_bias"),
            buckets: config.size_or("relative_attention_num_buckets", 32)?,
            max_distance: config.size_or("relative_attention_max_distance", 128)?,
        };
        let stack =
            Stack::new(Embedding::new(words.clone()), heads, Placement::Before, (0..count).map(layer).collect());
        Ok(Stack { final_norm: Some(module.norm("final_layer_norm")), bias: Some(bias), ..stack })
    };
    let decoder_layers = if config.raw("num_decoder_layers").is_some() { "num_decoder_layers" } else { "num_layers" };
    let encoder = Some(stack("encoder", layer_count(config, "num_layers")?)?);
    let decoder = Some(stack("decoder", layer_count(config, decoder_layers)?)?);

    // transformers 5 writes every T5 as tied, so a stored head wins.
    let tied = config.or("tie_word_embeddings", true)?;
    let matrix = if tied && !tensors.has("lm_head.weight") { words } else { "lm_head.weight".into() };
    let gain = if config.or("scale_decoder_outputs", tied)? { (width as f32).sqrt().recip() } else { 1.0 };
    let output = Dense { gain, ..Linear::new(matrix, None, vocabulary).into() };
    Ok(Family {
        language_head: Some(Head::new(vec![output])),
        ..Architecture { width, vocabulary, encoder, decoder }.into()
    })
}
