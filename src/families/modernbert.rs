//! ModernBERT: rotary positions, gated feed-forward layers, and local layers between global ones.

use super::{Family, Module, activation, even_heads, labels, layer_count, output_matrix, rotary};
use crate::checkpoint::{Config, Tensors};
use crate::error::Result;
use crate::transformer::architecture::{
    Architecture, Attention, Dense, Embedding, FeedForward, Head, Layer, Linear, Placement, Pooling, Stack,
};

pub fn modernbert(config: &Config, tensors: &Tensors) -> Result<Family> {
    config.refuse("is_causal", false)?;
    let model = Module::new(tensors.prefix("model."), config.or("norm_eps", 1e-5)?);
    let model = Module { norm_bias: config.or("norm_bias", false)?, ..model };
    let (width, vocabulary, hidden) =
        (config.size("hidden_size")?, config.size("vocab_size")?, config.size("intermediate_size")?);
    let heads = even_heads(config, "num_attention_heads", width)?;
    let frequencies = |kind, theta: f64| {
        let by_kind = config.section("rope_parameters").map(Config::object).transpose()?;
        by_kind.iter().try_for_each(|by_kind| by_kind.only(&["full_attention", "sliding_attention"]))?;
        let settings = by_kind.and_then(|by_kind| by_kind.section(kind));
        rotary::frequencies(settings.or(config.section("rope_scaling")).as_ref(), theta, heads.size)
    };
    let global_theta = config.or("global_rope_theta", 160_000.0)?;
    let global = frequencies("full_attention", global_theta)?;
    // An explicit null makes the local layers use the global base.
    let default_local = if config.keys().any(|key| key == "local_rope_theta") { global_theta } else { 10_000.0 };
    let local = frequencies("sliding_attention", config.or("local_rope_theta", default_local)?)?;
    let period = config.size_or("global_attn_every_n_layers", 3)?;
    let sliding =
        rotary::sliding_layers(config, layer_count(config, "num_hidden_layers")?, |index| index % period != 0)?;

    let layer = |(index, sliding): (usize, bool)| -> Result<Layer> {
        let layer = model.at("layers").at(index);
        let own = layer.at("attn").biased(config.or("attention_bias", false)?);
        let mlp = layer.at("mlp").biased(config.or("mlp_bias", false)?);
        let norm = (index > 0).then(|| layer.norm("attn_norm"));
        let [up, linear_up] = mlp.linear("Wi", 2 * hidden).split();
        let activation = activation(config, "hidden_activation", "gelu")?;
        Ok(Layer {
            attention: Attention {
                window: sliding.then_some(config.size_or("local_attention", 128)? / 2),
                rotary: Some(if sliding { &local } else { &global }.clone()),
                ..Attention::new(norm, own.linear("Wqkv", 3 * width).split(), own.linear("Wo", width))
            },
            cross_attention: None,
            feed_forward: FeedForward {
                norm: layer.norm("mlp_norm"),
                activation,
                up,
                linear_up: Some(linear_up),
                down: mlp.linear("Wo", width),
            },
        })
    };
    let words = model.weight("embeddings.tok_embeddings");
    let embedding = Embedding { norm: Some(model.norm("embeddings.norm")), ..Embedding::new(words.clone()) };
    let layers = sliding.into_iter().enumerate().map(layer).collect::<Result<_>>()?;
    let mut stack = Stack::new(embedding, heads, Placement::Before, layers);
    stack.final_norm = Some(model.norm("final_norm"));
    stack.max_positions = Some(config.size_or("max_position_embeddings", 8192)?);

    let root = model.root();
    let dense = root.biased(config.or("classifier_bias", false)?).linear("head.dense", width);
    let dense = dense.then(activation(config, "classifier_activation", "gelu")?);
    let head =
        |last: Linear| Head::new(vec![dense.clone(), Dense { norm: Some(root.norm("head.norm")), ..last.into() }]);
    let decoder = root.biased(config.or("decoder_bias", true)?).linear("decoder", vocabulary);
    let classifier = head(root.linear("classifier", labels(config)?.len()));
    let pooling = if config.text_or("classifier_pooling", "cls")? == "mean" {
        Pooling::Mean
    } else {
        config.refuse("classifier_pooling", "cls")?;
        Pooling::First
    };
    Ok(Family {
        language_head: Some(head(Linear { weight: output_matrix(config, true, &words, &decoder.weight)?, ..decoder })),
        sequence_head: Some(Head { pooling: vec![pooling], ..classifier.clone() }),
        token_head: Some(classifier),
        span_head: Some(head(root.linear("classifier", 2))),
        ..Architecture { width, vocabulary, encoder: Some(stack), decoder: None }.into()
    })
}
