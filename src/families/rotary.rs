//! The settings that families with rotary positions share, in the spellings of transformers 4 and 5.

use std::f64::consts::TAU;

use crate::checkpoint::Config;
use crate::error::{Result, ensure, error};

/// Radians a position for each pair of a head. `settings` is `rope_parameters` or `rope_scaling`.
pub fn frequencies(settings: Option<&Config>, default_theta: f64, head_size: usize) -> Result<Vec<f64>> {
    // Every layer gets a copy, before any tensor has confirmed the size.
    ensure!(head_size <= 1024, Unsupported, "config.json: heads of {head_size} are too large");
    let theta = settings.map_or(Ok(default_theta), |settings| settings.or("rope_theta", default_theta))?;
    let plain = (0..head_size / 2).map(|pair| theta.powf(-2.0 * pair as f64 / head_size as f64));
    let frequencies: Vec<_> = match settings {
        None => plain.collect(),
        Some(settings) => {
            let settings = &settings.clone().object()?;
            settings.refuse("partial_rotary_factor", 1)?;
            match settings.text_or("rope_type", &settings.text_or("type", "default")?)?.as_str() {
                "default" => plain.collect(),
                "linear" => {
                    let factor: f64 = settings.get("factor")?;
                    plain.map(|frequency| frequency / factor).collect()
                }
                "llama3" => plain.map(llama3(settings)?).collect(),
                other => {
                    return Err(error!(Unsupported, "{}: the rope type `{other}` is not supported", settings.name));
                }
            }
        }
    };
    let sound = frequencies.iter().all(|frequency| frequency.is_finite() && *frequency > 0.0);
    ensure!(sound, Checkpoint, "config.json: `rope_theta` and the rope factors must be positive");
    Ok(frequencies)
}

/// Slows the pairs that turn few times over the original context, and blends into those that turn often.
fn llama3(settings: &Config) -> Result<impl Fn(f64) -> f64> {
    let (factor, context): (f64, f64) = (settings.get("factor")?, settings.get("original_max_position_embeddings")?);
    let (low, high): (f64, f64) = (settings.get("low_freq_factor")?, settings.get("high_freq_factor")?);
    Ok(move |frequency: f64| {
        let unscaled = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
        frequency * (unscaled + (1.0 - unscaled) / factor)
    })
}

/// Whether each layer has a sliding window: from `layer_types`, or else by the family's rule.
pub fn sliding_layers(config: &Config, count: usize, rule: impl Fn(usize) -> bool) -> Result<Vec<bool>> {
    let Some(types) = config.optional::<Vec<String>>("layer_types")? else { return Ok((0..count).map(rule).collect()) };
    ensure!(
        types.len() == count,
        Checkpoint,
        "config.json: `layer_types` has {} entries for {count} layers",
        types.len()
    );
    let sliding = |kind: &String| match kind.as_str() {
        "full_attention" => Ok(false),
        "sliding_attention" => Ok(true),
        other => Err(error!(Unsupported, "config.json: the layer type `{other}` is not supported")),
    };
    types.iter().map(sliding).collect()
}
