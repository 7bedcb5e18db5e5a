//! BigBird: BERT with block-sparse attention, as transformers runs it outside training.

use super::{Family, bert};
use crate::checkpoint::{Config, Tensors};
use crate::error::Result;
use crate::transformer::architecture::BlockPattern;

pub fn big_bird(config: &Config, tensors: &Tensors) -> Result<Family> {
    let model = bert::module(config, tensors, "bert.")?;
    let bias = config.or("use_bias", true)?;
    let stack = bert::encoder(config, &model, None, |layer, width| bert::attention(layer, width, bias))?;
    let mut stack = bert::with_segments(config, &model, stack)?;
    if config.or("rescale_embeddings", false)? {
        stack.embedding.scale = (config.size("hidden_size")? as f32).sqrt();
    }
    if config.text_or("attention_type", "block_sparse")? != "original_full" {
        config.refuse("attention_type", "block_sparse")?;
        let (size, random) = (config.size_or("block_size", 64)?, usize::from(config.or::<u8>("num_random_blocks", 3)?));
        let dense_up_to = (5 + 2 * random) * size;
        stack.blocks =
            Some(BlockPattern { size, global: 1, global_last: true, window: 1, random, seed: None, dense_up_to });
    }
    let language_head = bert::predictions(config, &model, &stack)?;
    let sequence_head = bert::two_layer_classifier(config, &model, stack.layers[0].feed_forward.activation)?;
    Ok(Family { span_head: None, ..bert::family(config, &model, stack, language_head, sequence_head)? })
}
