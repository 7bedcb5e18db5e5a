//! Tables of positions that are computed rather than stored.

use super::architecture::{BucketedBias, Sinusoid};

/// Fills one row of a sinusoidal table.
pub fn sinusoid(layout: Sinusoid, position: usize, out: &mut [f32]) {
    let width = out.len();
    let (sines, period) = match layout {
        Sinusoid::Inclusive => (width / 2, (width / 2).max(2) as f64 - 1.0),
        Sinusoid::Interleaved | Sinusoid::Halves => (width.div_ceil(2), width as f64 / 2.0),
    };
    for index in 0..sines {
        let (sine, cosine) = (position as f64 / 10000f64.powf(index as f64 / period)).sin_cos();
        let [first, second] =
            if layout == Sinusoid::Interleaved { [2 * index, 2 * index + 1] } else { [index, sines + index] };
        out[first] = sine as f32;
        if let Some(out) = out.get_mut(second) {
            *out = cosine as f32;
        }
    }
}

/// The bucket of a key that is `distance` after its query.
pub fn bucket(bias: &BucketedBias, causal: bool, distance: isize) -> usize {
    let buckets = if causal { bias.buckets } else { bias.buckets / 2 };
    let (side, distance) = match (causal, distance > 0) {
        (true, true) => (0, 0),
        (false, true) => (buckets, distance.unsigned_abs()),
        (_, false) => (0, distance.unsigned_abs()),
    };
    let exact = buckets / 2;
    if distance < exact {
        return side + distance;
    }
    // In f32, as PyTorch computes it: the rounding decides some boundaries.
    let share = (distance as f32 / exact as f32).ln() / (bias.max_distance as f64 / exact as f64).ln() as f32;
    side + (exact + (share * (buckets - exact) as f32) as usize).min(buckets - 1)
}
