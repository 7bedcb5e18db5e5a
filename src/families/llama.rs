//! Llama, Qwen2 and Qwen3.

use super::{Family, Module, activation, even_heads, heads_of, layer_count, output_matrix, rotary};
use crate::checkpoint::{Config, Tensors};
use crate::error::Result;
use crate::transformer::architecture::{
    Architecture, Attention, Embedding, FeedForward, Head, Heads, Layer, Linear, Placement, Stack,
};

#[derive(Default)]
struct Dialect {
    projection_bias: bool,
    output_bias: bool,
    head_norms: bool,
}

pub fn llama(config: &Config, tensors: &Tensors) -> Result<Family> {
    let bias = config.or("attention_bias", false)?;
    describe(config, tensors, &Dialect { projection_bias: bias, output_bias: bias, head_norms: false })
}

pub fn qwen2(config: &Config, tensors: &Tensors) -> Result<Family> {
    describe(config, tensors, &Dialect { projection_bias: true, ..Dialect::default() })
}

pub fn qwen3(config: &Config, tensors: &Tensors) -> Result<Family> {
    let bias = config.or("attention_bias", false)?;
    describe(config, tensors, &Dialect { projection_bias: bias, output_bias: bias, head_norms: true })
}

fn describe(config: &Config, tensors: &Tensors, dialect: &Dialect) -> Result<Family> {
    config.refuse("partial_rotary_factor", 1)?;
    config.refuse("is_causal", true)?;
    let model = Module::rms(tensors.prefix("model."), config.or("rms_norm_eps", 1e-6)?);
    let (width, vocabulary, hidden) =
        (config.size("hidden_size")?, config.size("vocab_size")?, config.size("intermediate_size")?);
    let heads = match config.raw("head_dim") {
        Some(_) => heads_of(config.size("num_attention_heads")?, config.size("head_dim")?),
        None => even_heads(config, "num_attention_heads", width)?,
    };
    let heads = Heads { key_count: config.size_or("num_key_value_heads", heads.count)?, ..heads };
    let settings = config.section("rope_scaling").or(config.section("rope_parameters"));
    let frequencies = rotary::frequencies(settings.as_ref(), config.or("rope_theta", 10_000.0)?, heads.size)?;
    let window = config.or("use_sliding_window", false)?.then(|| config.size_or("sliding_window", 4096)).transpose()?;
    let first_sliding = config.or("max_window_layers", 28)?;
    let sliding =
        rotary::sliding_layers(config, layer_count(config, "num_hidden_layers")?, |index| index >= first_sliding)?;
    let (activation, mlp_bias) = (activation(config, "hidden_act", "silu")?, config.or("mlp_bias", false)?);

    let layer = |(index, sliding): (usize, bool)| {
        let layer = model.at("layers").at(index);
        let (own, mlp) = (layer.at("self_attn").biased(dialect.projection_bias), layer.at("mlp").biased(mlp_bias));
        let [key, value] = own.linears(["k_proj", "v_proj"], heads.key_count * heads.size);
        let projections = [own.linear("q_proj", heads.count * heads.size), key, value];
        let output = own.biased(dialect.output_bias).linear("o_proj", width);
        Layer {
            attention: Attention {
                // The window counts the query itself.
                window: window.filter(|_| sliding).map(|window| window - 1),
                rotary: Some(frequencies.clone()),
                head_norms: dialect.head_norms.then(|| [own.norm("q_norm"), own.norm("k_norm")]),
                ..Attention::new(Some(layer.norm("input_layernorm")), projections, output)
            },
            cross_attention: None,
            feed_forward: FeedForward {
                norm: layer.norm("post_attention_layernorm"),
                activation,
                up: mlp.linear("gate_proj", hidden),
                linear_up: Some(mlp.linear("up_proj", hidden)),
                down: mlp.linear("down_proj", width),
            },
        }
    };
    let words = model.weight("embed_tokens");
    let words = output_matrix(config, false, &tensors.first_of(&[&words, "lm_head.weight"]), &words)?;
    let output = Linear::new(output_matrix(config, false, &words, "lm_head.weight")?, None, vocabulary);
    let mut stack = Stack::new(
        Embedding::new(words),
        heads,
        Placement::Before,
        sliding.into_iter().enumerate().map(layer).collect(),
    );
    stack.final_norm = Some(model.norm("norm"));
    stack.max_positions = Some(config.size_or("max_position_embeddings", 2048)?);
    let architecture = Architecture { width, vocabulary, encoder: None, decoder: Some(stack) };
    Ok(Family { language_head: Some(Head::new(vec![output.into()])), ..architecture.into() })
}
