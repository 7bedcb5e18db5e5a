//! BERT, RoBERTa and XLM-R, and the parts that their relatives share.

use super::{Family, Module, activation, even_heads, labels, layer_count, output_matrix};
use crate::checkpoint::{Config, Tensors};
use crate::error::{Result, ensure, error};
use crate::transformer::architecture::{
    Activation, Architecture, Attention, Dense, Embedding, FeedForward, Head, Layer, Linear, Placement, Positions,
    RelativePositions, Stack,
};

pub fn bert(config: &Config, tensors: &Tensors) -> Result<Family> {
    let model = module(config, tensors, "bert.")?;
    let stack =
        with_segments(config, &model, encoder(config, &model, None, |layer, width| attention(layer, width, true))?)?;
    let pooler = model.linear("pooler.dense", config.size("hidden_size")?).then(Activation::Tanh);
    let sequence_head = Head::new(vec![pooler, model.root().linear("classifier", labels(config)?.len()).into()]);
    let language_head = predictions(config, &model, &stack)?;
    family(config, &model, stack, language_head, sequence_head)
}

pub fn roberta(config: &Config, tensors: &Tensors) -> Result<Family> {
    let model = module(config, tensors, "roberta.")?;
    let padding = Some(config.or("pad_token_id", 1)?);
    let stack = encoder(config, &model, padding, |layer, width| attention(layer, width, true))?;
    fairseq_family(config, &model, with_segments(config, &model, stack)?)
}

pub(super) fn module(config: &Config, tensors: &Tensors, prefix: &'static str) -> Result<Module> {
    config.refuse("is_decoder", false)?;
    config.refuse("is_causal", false)?;
    Ok(Module::new(tensors.prefix(prefix), config.or("layer_norm_eps", 1e-12)?))
}

pub(super) fn attention(layer: &Module, width: usize, bias: bool) -> Attention {
    let (own, output) = (layer.at("attention.self").biased(bias), layer.at("attention.output"));
    Attention::new(
        Some(output.norm("LayerNorm")),
        own.linears(["query", "key", "value"], width),
        output.linear("dense", width),
    )
}

/// With `padding`, positions start after that token's id.
pub(super) fn encoder(
    config: &Config,
    model: &Module,
    padding: Option<u32>,
    attention: impl Fn(&Module, usize) -> Attention,
) -> Result<Stack> {
    let (width, hidden) = (config.size("hidden_size")?, config.size("intermediate_size")?);
    let activation = activation(config, "hidden_act", "gelu")?;
    let (rows, offset) = (config.size("max_position_embeddings")?, padding.map_or(0, |id| id as usize + 1));
    ensure!(offset < rows, Checkpoint, "`pad_token_id` leaves none of the {rows} positions");
    let to_queries = match config.text_or("position_embedding_type", "absolute")?.as_str() {
        "absolute" => None,
        "relative_key" => Some(false),
        "relative_key_query" => Some(true),
        other => return Err(error!(Unsupported, "config.json: `position_embedding_type` = {other} is not supported")),
    };
    let layer = |index| {
        let layer = model.at("encoder.layer").at(index);
        let keys = Some(layer.weight("attention.self.distance_embedding"));
        let relative = to_queries.map(|to_queries| RelativePositions {
            clip: rows - 1,
            keys,
            values: None,
            to_queries,
            reversed: true,
        });
        let (up, down) = (layer.linear("intermediate.dense", hidden), layer.linear("output.dense", width));
        Layer {
            attention: Attention { relative, ..attention(&layer, width) },
            cross_attention: None,
            feed_forward: FeedForward { norm: layer.norm("output.LayerNorm"), activation, up, linear_up: None, down },
        }
    };
    let mut embedding = Embedding { padding, ..embedding(model, offset) };
    embedding.positions.take_if(|_| to_queries.is_some());
    let layers = (0..layer_count(config, "num_hidden_layers")?).map(layer).collect();
    let stack = Stack::new(embedding, even_heads(config, "num_attention_heads", width)?, Placement::After, layers);
    Ok(Stack { max_positions: Some(rows - offset), ..stack })
}

pub(super) fn embedding(model: &Module, offset: usize) -> Embedding {
    let embeddings = model.at("embeddings");
    Embedding {
        positions: Some(Positions::Learned { table: embeddings.weight("position_embeddings"), offset }),
        norm: Some(embeddings.norm("LayerNorm")),
        ..Embedding::new(embeddings.weight("word_embeddings"))
    }
}

pub(super) fn with_segments(config: &Config, model: &Module, mut stack: Stack) -> Result<Stack> {
    stack.embedding.segments =
        Some((model.weight("embeddings.token_type_embeddings"), config.size_or("type_vocab_size", 2)?));
    Ok(stack)
}

/// A masked-language head: a dense layer, a norm and the vocabulary projection.
fn masked_head(
    config: &Config,
    head: &Module,
    stack: &Stack,
    [dense, norm]: [&str; 2],
    activation: Activation,
) -> Result<Head> {
    let matrix = output_matrix(config, true, &stack.embedding.words, &head.weight("decoder"))?;
    let output = Linear::new(matrix, Some(format!("{}bias", head.prefix)), config.size("vocab_size")?);
    let dense = head.linear(dense, config.size("hidden_size")?).then(activation);
    Ok(Head::new(vec![dense, Dense { norm: Some(head.norm(norm)), ..output.into() }]))
}

pub(super) fn predictions(config: &Config, model: &Module, stack: &Stack) -> Result<Head> {
    let activation = stack.layers[0].feed_forward.activation;
    masked_head(
        config,
        &model.root().at("cls.predictions"),
        stack,
        ["transform.dense", "transform.LayerNorm"],
        activation,
    )
}

pub(super) fn two_layer_classifier(config: &Config, model: &Module, activation: Activation) -> Result<Head> {
    let head = model.root().at("classifier");
    let dense = head.linear("dense", config.size("hidden_size")?).then(activation);
    Ok(Head::new(vec![dense, head.linear("out_proj", labels(config)?.len()).into()]))
}

pub(super) fn fairseq_family(config: &Config, model: &Module, stack: Stack) -> Result<Family> {
    let language_head =
        masked_head(config, &model.root().at("lm_head"), &stack, ["dense", "layer_norm"], Activation::Gelu)?;
    family(config, model, stack, language_head, two_layer_classifier(config, model, Activation::Tanh)?)
}

pub(super) fn family(
    config: &Config,
    model: &Module,
    stack: Stack,
    language_head: Head,
    sequence_head: Head,
) -> Result<Family> {
    let width = stack.heads.count * stack.heads.size;
    let single = |name, outputs| Some(Head::new(vec![model.root().linear(name, outputs).into()]));
    Ok(Family {
        language_head: Some(language_head),
        sequence_head: Some(sequence_head),
        token_head: single("classifier", labels(config)?.len()),
        span_head: single("qa_outputs", 2),
        ..Architecture { width, vocabulary: config.size("vocab_size")?, encoder: Some(stack), decoder: None }.into()
    })
}
