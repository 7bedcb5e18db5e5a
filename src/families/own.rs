//! Users' own models, trained on `torch.nn.Transformer`. docs/own-models.md defines the format.

use super::{Family, Module, activation, even_heads, layer_count};
use crate::checkpoint::{Config, Tensors};
use crate::error::{Result, ensure, error};
use crate::transformer::architecture::{
    Architecture, Attention, BlockPattern, Embedding, FeedForward, Head, Layer, Linear, LowRank, Placement, Positions,
    RelativePositions, Sinusoid, Stack,
};

const FORMAT_VERSION: u32 = 1;

pub fn own(config: &Config, tensors: &Tensors) -> Result<Family> {
    let version: u32 = config.get("format_version")?;
    ensure!(
        version == FORMAT_VERSION,
        Unsupported,
        "config.json: `format_version` is {version}, but this headwise reads {FORMAT_VERSION}"
    );
    config.only(&[
        "model_type",
        "format_version",
        "vocabulary",
        "width",
        "heads",
        "feed_forward",
        "activation",
        "norm_first",
        "layer_norm_eps",
        "bias",
        "max_positions",
        "embedding_scale",
        "encoder",
        "decoder",
        "output",
        "decoder_start_token_id",
        "eos_token_id",
    ])?;
    let (width, vocabulary) = (config.size("width")?, config.size("vocabulary")?);
    let encoder = config.section("encoder").map(|own| stack(config, &own, tensors, false)).transpose()?;
    let decoder = config.section("decoder").map(|own| stack(config, &own, tensors, encoder.is_some())).transpose()?;
    let sparse_decoder = decoder.as_ref().is_some_and(|decoder| decoder.blocks.is_some());
    ensure!(
        !sparse_decoder,
        Unsupported,
        "config.json: `blocks` is for encoders only: its global blocks see the future"
    );
    let output = match config.optional::<String>("output")? {
        Some(name) => Some(Module::new("", 0.0).biased(tensors.has(&format!("{name}.bias"))).linear(&name, vocabulary)),
        None => decoder.as_ref().map(|decoder| Linear::new(decoder.embedding.words.clone(), None, vocabulary)),
    };
    let language_head = output.map(|output| Head::new(vec![output.into()]));
    Ok(Family { language_head, ..Architecture { width, vocabulary, encoder, decoder }.into() })
}

fn stack(config: &Config, own: &Config, tensors: &Tensors, crossing: bool) -> Result<Stack> {
    own.only(&["module", "layers", "embedding", "positions", "window", "relative", "linformer", "blocks"])?;
    let bias = config.or("bias", true)?;
    let root = Module { bias, norm_bias: bias, ..Module::new("", config.or("layer_norm_eps", 1e-5)?) };
    let module = match own.get::<String>("module")? {
        name if name.is_empty() => root,
        name => root.at(name),
    };
    let (width, hidden, activation) =
        (config.size("width")?, config.size("feed_forward")?, activation(config, "activation", "relu")?);
    let by_position = ["window", "relative", "blocks"].into_iter().find(|key| own.raw(key).is_some());
    if let (Some(key), Some(_)) = (by_position, own.raw("linformer")) {
        return Err(error!(
            Unsupported,
            "{}: `{key}` cannot go with `linformer`, whose keys have no positions", own.name
        ));
    }
    ensure!(
        own.raw("window").is_none() || own.raw("blocks").is_none(),
        Unsupported,
        "{}: give `window` or `blocks`, not both",
        own.name
    );

    let layer = |index: usize| -> Result<Layer> {
        let layer = module.at("layers").at(index);
        let attention = |name: &str, norm| {
            let fused = |part| format!("{}{name}.in_proj_{part}", layer.prefix);
            let projections = Linear::new(fused("weight"), bias.then(|| fused("bias")), 3 * width).split();
            Attention::new(Some(layer.norm(norm)), projections, layer.at(name).linear("out_proj", width))
        };
        let norm = layer.norm(if crossing { "norm3" } else { "norm2" });
        let (up, down) = (layer.linear("linear1", hidden), layer.linear("linear2", width));
        Ok(Layer {
            attention: Attention {
                window: own.raw("window").map(|_| own.size("window")).transpose()?,
                relative: own.section("relative").map(|settings| relative(&settings, index)).transpose()?,
                low_rank: own.section("linformer").map(|settings| low_rank(&settings, index)).transpose()?,
                ..attention("self_attn", "norm1")
            },
            cross_attention: crossing.then(|| attention("multihead_attn", "norm2")),
            feed_forward: FeedForward { norm, activation, up, linear_up: None, down },
        })
    };
    let count = layer_count(own, "layers")?;
    let unused = module.weight(&format!("layers.{count}.linear1"));
    ensure!(!tensors.has(&unused), Checkpoint, "{}: `layers` is {count}, but the weights have `{unused}`", own.name);
    let embedding = Embedding {
        scale: config.or("embedding_scale", 1.0)?,
        positions: positions(own)?,
        ..Embedding::new(own.get("embedding")?)
    };
    let placement = if config.or("norm_first", false)? { Placement::Before } else { Placement::After };
    Ok(Stack {
        final_norm: Some(module.norm("norm")).filter(|norm| tensors.has(&norm.weight)),
        max_positions: Some(config.size("max_positions")?),
        blocks: own.section("blocks").as_ref().map(blocks).transpose()?,
        ..Stack::new(
            embedding,
            even_heads(config, "heads", width)?,
            placement,
            (0..count).map(layer).collect::<Result<_>>()?,
        )
    })
}

fn positions(stack: &Config) -> Result<Option<Positions>> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Kind {
        None,
        Sinusoidal,
        Learned(String),
    }
    Ok(match stack.get("positions")? {
        Kind::None => None,
        Kind::Sinusoidal => Some(Positions::Sinusoidal { layout: Sinusoid::Interleaved, offset: 0 }),
        Kind::Learned(table) => Some(Positions::Learned { table, offset: 0 }),
    })
}

fn of_layer(name: String, layer: usize) -> String {
    name.replace("{layer}", &layer.to_string())
}

fn relative(settings: &Config, layer: usize) -> Result<RelativePositions> {
    settings.only(&["clip", "keys", "values"])?;
    let table = |key| settings.optional(key).map(|name| name.map(|name| of_layer(name, layer)));
    let (keys, values) = (table("keys")?, table("values")?);
    ensure!(keys.is_some() || values.is_some(), Checkpoint, "{} needs `keys`, `values` or both", settings.name);
    Ok(RelativePositions { clip: settings.size("clip")?, keys, values, to_queries: false, reversed: false })
}

fn low_rank(settings: &Config, layer: usize) -> Result<LowRank> {
    #[derive(PartialEq, serde::Deserialize)]
    #[serde(rename_all = "kebab-case")]
    enum Sharing {
        None,
        Headwise,
        KeyValue,
        Layerwise,
    }
    let sharing: Sharing = settings.get("sharing")?;
    let separate = matches!(sharing, Sharing::None | Sharing::Headwise);
    settings.only(&["slots", "sharing", "keys", "values"][..if separate { 4 } else { 3 }])?;
    let keys: String = settings.get("keys")?;
    let consistent = keys.contains("{layer}") != (sharing == Sharing::Layerwise);
    ensure!(
        consistent,
        Checkpoint,
        "{}: `keys` must contain {{layer}} unless the sharing is layerwise, and only then not",
        settings.name
    );
    let values = if separate { settings.get("values")? } else { keys.clone() };
    Ok(LowRank {
        slots: settings.size("slots")?,
        per_head: sharing == Sharing::None,
        keys: of_layer(keys, layer),
        values: of_layer(values, layer),
    })
}

fn blocks(settings: &Config) -> Result<BlockPattern> {
    settings.only(&["size", "global", "window", "random", "seed"])?;
    let count = |key| settings.get::<u8>(key).map(usize::from);
    Ok(BlockPattern {
        size: settings.size("size")?,
        global: count("global")?,
        global_last: false,
        window: count("window")?,
        random: count("random")?,
        seed: Some(settings.or("seed", 0)?),
        dense_up_to: 0,
    })
}
