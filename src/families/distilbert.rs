//! DistilBERT.

use super::{Family, Module, activation, bert, even_heads, labels, layer_count, output_matrix};
use crate::checkpoint::{Config, Tensors};
use crate::error::Result;
use crate::transformer::architecture::{
    Activation, Attention, Dense, FeedForward, Head, Layer, Linear, Placement, Stack,
};

pub fn distilbert(config: &Config, tensors: &Tensors) -> Result<Family> {
    let model = Module::new(tensors.prefix("distilbert."), 1e-12);
    let (width, hidden) = (config.size("dim")?, config.size("hidden_dim")?);
    let activation = activation(config, "activation", "gelu")?;
    let layer = |index| {
        let layer = model.at("transformer.layer").at(index);
        let own = layer.at("attention");
        let projections = own.linears(["q_lin", "k_lin", "v_lin"], width);
        let (up, down) = (layer.linear("ffn.lin1", hidden), layer.linear("ffn.lin2", width));
        Layer {
            attention: Attention::new(Some(layer.norm("sa_layer_norm")), projections, own.linear("out_lin", width)),
            cross_attention: None,
            feed_forward: FeedForward { norm: layer.norm("output_layer_norm"), activation, up, linear_up: None, down },
        }
    };
    let layers = (0..layer_count(config, "n_layers")?).map(layer).collect();
    let mut stack =
        Stack::new(bert::embedding(&model, 0), even_heads(config, "n_heads", width)?, Placement::After, layers);
    stack.max_positions = Some(config.size("max_position_embeddings")?);

    let root = model.root();
    let projector = root.linear("vocab_projector", config.size("vocab_size")?);
    let output =
        Linear { weight: output_matrix(config, true, &stack.embedding.words, &projector.weight)?, ..projector };
    let output = Dense { norm: Some(root.norm("vocab_layer_norm")), ..output.into() };
    let language_head = Head::new(vec![root.linear("vocab_transform", width).then(activation), output]);
    let classifier = root.linear("classifier", labels(config)?.len());
    let sequence_head = Head::new(vec![root.linear("pre_classifier", width).then(Activation::Relu), classifier.into()]);
    bert::family(config, &model, stack, language_head, sequence_head)
}
