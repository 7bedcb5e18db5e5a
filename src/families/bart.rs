//! The original encoder-decoder, in its fairseq and Marian spellings: BART, Marian, M2M-100 and NLLB.

use super::{Family, Languages, Module, activation, even_heads, labels, layer_count, output_matrix};
use crate::checkpoint::{Config, Tensors};
use crate::error::Result;
use crate::transformer::architecture::{
    Activation, Architecture, Attention, Embedding, FeedForward, Head, Layer, Linear, Placement, Pooling, Positions,
    Sinusoid, Stack,
};

pub fn bart(config: &Config, tensors: &Tensors) -> Result<Family> {
    config.refuse("normalize_before", false)?;
    config.refuse("add_final_layer_norm", false)?;
    let family = describe(config, tensors, Placement::After, |module, stack| {
        stack.embedding.positions = Some(Positions::Learned { table: module.weight("embed_positions"), offset: 2 });
        stack.embedding.norm = Some(module.norm("layernorm_embedding"));
    })?;
    let head = Module::new("classification_head.", 0.0);
    let dense = head.linear("dense", family.architecture.width).then(Activation::Tanh);
    let steps = vec![dense, head.linear("out_proj", labels(config)?.len()).into()];
    Ok(Family { sequence_head: Some(Head { pooling: vec![Pooling::Last], steps }), ..family })
}

pub fn marian(config: &Config, tensors: &Tensors) -> Result<Family> {
    config.refuse("share_encoder_decoder_embeddings", true)?;
    let family = describe(config, tensors, Placement::After, |_, stack| {
        stack.embedding.positions = Some(Positions::Sinusoidal { layout: Sinusoid::Halves, offset: 0 });
    })?;
    Ok(Family { languages: Languages::TargetTag, ..family })
}

pub fn m2m_100(config: &Config, tensors: &Tensors) -> Result<Family> {
    let padding: u32 = config.or("pad_token_id", 1)?;
    let family = describe(config, tensors, Placement::Before, |module, stack| {
        stack.embedding.positions =
            Some(Positions::Sinusoidal { layout: Sinusoid::Inclusive, offset: padding as usize + 1 });
        stack.embedding.padding = Some(padding);
        stack.final_norm = Some(module.norm("layer_norm"));
    })?;
    Ok(Family { languages: Languages::SourceAndTargetTags, ..family })
}

fn describe(
    config: &Config,
    tensors: &Tensors,
    placement: Placement,
    finish: impl Fn(&Module, &mut Stack),
) -> Result<Family> {
    let model = Module::new(tensors.prefix("model."), 1e-5);
    let (width, vocabulary) = (config.size("d_model")?, config.size("vocab_size")?);
    let fairseq_defaults = placement == Placement::Before;
    let activation = activation(config, "activation_function", if fairseq_defaults { "relu" } else { "gelu" })?;
    let scale = if config.or("scale_embedding", fairseq_defaults)? { (width as f32).sqrt() } else { 1.0 };
    let names = ["shared", "encoder.embed_tokens", "decoder.embed_tokens"].map(|name| model.weight(name));
    let shared = tensors.first_of(&[&names[..], &["lm_head.weight".into()]].concat());

    let stack = |side: &str| -> Result<Stack> {
        let module = model.at(side);
        let hidden = config.size(&format!("{side}_ffn_dim"))?;
        let layer = |index| {
            let layer = module.at("layers").at(index);
            let attention = |name: &str| {
                let (norm, own) = (layer.norm(&format!("{name}_layer_norm")), layer.at(name));
                Attention::new(
                    Some(norm),
                    own.linears(["q_proj", "k_proj", "v_proj"], width),
                    own.linear("out_proj", width),
                )
            };
            let (norm, up, down) =
                (layer.norm("final_layer_norm"), layer.linear("fc1", hidden), layer.linear("fc2", width));
            Layer {
                attention: attention("self_attn"),
                cross_attention: (side == "decoder").then(|| attention("encoder_attn")),
                feed_forward: FeedForward { norm, activation, up, linear_up: None, down },
            }
        };
        let layers = (0..layer_count(config, &format!("{side}_layers"))?).map(layer).collect();
        let heads = even_heads(config, &format!("{side}_attention_heads"), width)?;
        let words =
            output_matrix(config, true, &shared, &tensors.first_of(&[&module.weight("embed_tokens"), &shared]))?;
        let mut stack = Stack::new(Embedding { scale, ..Embedding::new(words) }, heads, placement, layers);
        stack.max_positions = Some(config.size_or("max_position_embeddings", 1024)?);
        finish(&module, &mut stack);
        Ok(stack)
    };
    let architecture =
        Architecture { width, vocabulary, encoder: Some(stack("encoder")?), decoder: Some(stack("decoder")?) };
    let bias = Some("final_logits_bias".to_owned()).filter(|name| tensors.has(name));
    let output = Linear::new(output_matrix(config, true, &shared, "lm_head.weight")?, bias, vocabulary);
    Ok(Family { language_head: Some(Head::new(vec![output.into()])), ..architecture.into() })
}
