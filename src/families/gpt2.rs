//! GPT-2.

use super::{Family, Module, activation, even_heads, layer_count, output_matrix};
use crate::checkpoint::{Config, Tensors};
use crate::error::Result;
use crate::transformer::architecture::{
    Architecture, Attention, Embedding, FeedForward, Head, Layer, Linear, Placement, Positions, Stack,
};

pub fn gpt2(config: &Config, tensors: &Tensors) -> Result<Family> {
    config.refuse("is_causal", true)?;
    config.refuse("scale_attn_weights", true)?;
    config.refuse("scale_attn_by_inverse_layer_idx", false)?;
    let model = Module::new(tensors.prefix("transformer."), config.or("layer_norm_epsilon", 1e-5)?);
    let (width, vocabulary) = (config.size("n_embd")?, config.size("vocab_size")?);
    let (hidden, activation) =
        (config.size_or("n_inner", 4 * width)?, activation(config, "activation_function", "gelu_new")?);
    let layer = |index| {
        let layer = model.at("h").at(index);
        let linear = |name, outputs| Linear { transposed: true, ..layer.linear(name, outputs) };
        let (up, down) = (linear("mlp.c_fc", hidden), linear("mlp.c_proj", width));
        Layer {
            attention: Attention::new(
                Some(layer.norm("ln_1")),
                linear("attn.c_attn", 3 * width).split(),
                linear("attn.c_proj", width),
            ),
            cross_attention: None,
            feed_forward: FeedForward { norm: layer.norm("ln_2"), activation, up, linear_up: None, down },
        }
    };
    let words = model.weight("wte");
    let words = output_matrix(config, true, &tensors.first_of(&[&words, "lm_head.weight"]), &words)?;
    let output = Linear::new(output_matrix(config, true, &words, "lm_head.weight")?, None, vocabulary);
    let positions = Some(Positions::Learned { table: model.weight("wpe"), offset: 0 });
    let layers = (0..layer_count(config, "n_layer")?).map(layer).collect();
    let heads = even_heads(config, "n_head", width)?;
    let mut stack = Stack::new(Embedding { positions, ..Embedding::new(words) }, heads, Placement::Before, layers);
    stack.final_norm = Some(model.norm("ln_f"));
    stack.max_positions = Some(config.size("n_positions")?);
    let architecture = Architecture { width, vocabulary, encoder: None, decoder: Some(stack) };
    Ok(Family { language_head: Some(Head::new(vec![output.into()])), ..architecture.into() })
}
