//! Proving at load time that no f16 value can overflow.
//!
//! A normed vector lies in an ellipsoid that its norm's parameters fix, whatever the text. Cauchy-Schwarz then bounds
//! each output of the linear layer after it; attention averages such outputs, and activations do not enlarge them.
//! Scaling by a power of two puts the bound below f16's limit, so nothing needs checking at run time.

use crate::kernels::{Format, Storage};

/// Where a bound is put. The factor of four below f16's limit covers rounding and rotation.
const CEILING: f32 = 16384.0;
/// A tensor whose largest column can exceed its median one by more than this keeps too few digits in f16.
const MAX_SPREAD: f32 = 4096.0;

/// All vectors `centre + gains * u` with `|u| <= radius`. The vectors are padded.
#[derive(Clone)]
pub struct Ellipsoid {
    pub centre: Vec<f32>,
    pub gains: Vec<f32>,
    pub radius: f32,
}

impl Ellipsoid {
    pub fn ball(width: usize, radius: f32) -> Self {
        Self { centre: vec![0.0; width], gains: vec![1.0; width], radius }
    }

    pub fn column_bounds(&self) -> Vec<f32> {
        self.gains.iter().zip(&self.centre).map(|(gain, centre)| gain.abs() * self.radius + centre.abs()).collect()
    }

    /// The largest magnitude of `weights · x + bias`, and the largest of the weights. NaN if a weight is not finite.
    pub fn product_bound(&self, weights: &[f32], bias: f32) -> (f32, f32) {
        // Eight lanes, so that the loop is vectorised.
        let [mut squares, mut offset, mut peak] = [[0.0f32; 8]; 3];
        let [weights, gains, centre] = [weights, &self.gains, &self.centre].map(|values| values.as_chunks::<8>().0);
        for ((weights, gains), centre) in weights.iter().zip(gains).zip(centre) {
            for lane in 0..8 {
                squares[lane] += (weights[lane] * gains[lane]).powi(2);
                offset[lane] += weights[lane] * centre[lane];
                peak[lane] = if weights[lane].abs() > peak[lane] { weights[lane].abs() } else { peak[lane] };
            }
        }
        let bound = self.radius * squares.iter().sum::<f32>().sqrt() + (offset.iter().sum::<f32>() + bias).abs();
        (bound, largest(&peak))
    }
}

pub fn largest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |peak, value| peak.max(value.abs()))
}

/// The largest and the median of the bounds that are not zero.
fn peak_and_median(bounds: &[f32]) -> (f32, f32) {
    let mut bounds: Vec<_> = bounds.iter().copied().filter(|&bound| bound > 0.0).collect();
    if bounds.is_empty() {
        return (1.0, 1.0);
    }
    let middle = (bounds.len() - 1) / 2;
    (largest(&bounds), *bounds.select_nth_unstable_by(middle, f32::total_cmp).1)
}

/// How f16 can hold columns with these bounds, or `None` if they are too far apart.
pub fn as_half(bounds: &[f32]) -> Option<Storage> {
    let (peak, median) = peak_and_median(bounds);
    let exponent = (CEILING / peak).log2().floor();
    let storage = Storage { format: Format::Half, scale: exponent.min(24.0).exp2() };
    (peak <= median * MAX_SPREAD && exponent >= -40.0).then_some(storage)
}

/// Whether rows with these largest weights lose nothing that matters as plain f16.
pub fn fits_unscaled(peaks: &[f32]) -> bool {
    let (peak, median) = peak_and_median(peaks);
    peak <= CEILING && median >= 1.0 / 256.0
}
