//! MPNet: RoBERTa with T5's position bias.

use super::{Family, Module, bert};
use crate::checkpoint::{Config, Tensors};
use crate::error::Result;
use crate::transformer::architecture::{Attention, BucketedBias};

pub fn mpnet(config: &Config, tensors: &Tensors) -> Result<Family> {
    let model = bert::module(config, tensors, "mpnet.")?;
    let attention = |layer: &Module, width| {
        let own = layer.at("attention.attn");
        Attention::new(
            Some(layer.norm("attention.LayerNorm")),
            own.linears(["q", "k", "v"], width),
            own.linear("o", width),
        )
    };
    // transformers fixes the padding id and the buckets, whatever the configuration says.
    config.refuse("relative_attention_num_buckets", 32)?;
    let mut stack = bert::encoder(config, &model, Some(1), attention)?;
    stack.bias =
        Some(BucketedBias { table: model.weight("encoder.relative_attention_bias"), buckets: 32, max_distance: 128 });
    bert::fairseq_family(config, &model, stack)
}
