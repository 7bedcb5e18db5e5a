//! Turning named tensors into padded, fused matrices on the GPU.

use std::collections::HashMap;

use super::Precision;
use super::architecture::{self, Linear};
use super::bounds::{self, Ellipsoid};
use crate::checkpoint::{Tensor, Tensors};
use crate::error::{Result, ensure, error};
use crate::gpu::{Buffer, Gpu};
use crate::kernels::{Format, Matrix, Norm, Storage, Weights, padded};

/// A row made of `groups` runs of `size` values, each padded.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub groups: usize,
    pub size: usize,
}

impl Layout {
    pub fn plain(size: usize) -> Self {
        Self { groups: 1, size }
    }

    pub fn len(self) -> usize {
        self.groups * self.size
    }

    pub fn padded(self) -> usize {
        self.groups * padded(self.size)
    }

    /// Moves the first `len()` values of `row` to their padded places.
    pub fn spread(self, row: &mut [f32]) {
        let stride = padded(self.size);
        for group in (0..self.groups).rev().filter(|_| stride != self.size) {
            row.copy_within(group * self.size..(group + 1) * self.size, group * stride);
            row[group * stride + self.size..(group + 1) * stride].fill(0.0);
        }
    }

    /// The values of padded rows.
    pub fn gather(self, rows: &[f32]) -> Vec<f32> {
        rows.chunks(padded(self.size)).map(|group| &group[..self.size]).collect::<Vec<_>>().concat()
    }
}

/// What is known of a product's input.
#[derive(Clone)]
pub struct Operand {
    pub layout: Layout,
    /// Where its values lie, if the outputs need bounds.
    pub range: Option<Ellipsoid>,
    pub storage: Storage,
    /// Its columns differ so much in size that their weights must stay f32 too.
    pub wide: bool,
}

pub struct Uploader<'a> {
    pub gpu: &'a Gpu,
    pub tensors: &'a Tensors,
    precision: Precision,
    /// Token embeddings by name, with their longest row. Stacks and tied heads share them.
    embeddings: HashMap<String, (Matrix, f32)>,
    shared: HashMap<String, Buffer>,
}

impl<'a> Uploader<'a> {
    pub fn new(gpu: &'a Gpu, tensors: &'a Tensors, precision: Precision) -> Self {
        Self { gpu, tensors, precision, embeddings: HashMap::new(), shared: HashMap::new() }
    }

    /// An activation whose columns have these bounds.
    pub fn operand(&self, layout: Layout, bounds: &[f32]) -> Operand {
        let half = bounds::as_half(bounds);
        let narrow = self.precision == Precision::Auto;
        Operand { layout, range: None, storage: half.filter(|_| narrow).unwrap_or(Storage::FULL), wide: half.is_none() }
    }

    pub fn operand_within(&self, width: usize, range: Ellipsoid) -> Operand {
        let operand = self.operand(Layout::plain(width), &range.column_bounds());
        Operand { range: Some(range), ..operand }
    }

    /// Rows of `layout.size` values, padded.
    pub fn table(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let values = self.tensors.values(name, shape)?;
        let size = shape[shape.len() - 1];
        Ok(values
            .chunks(size)
            .flat_map(|row| row.iter().copied().chain(std::iter::repeat_n(0.0, padded(size) - size)))
            .collect())
    }

    /// One buffer for all who ask under `name`.
    pub fn shared(&mut self, name: &str, values: &[f32]) -> Result<Buffer> {
        if !self.shared.contains_key(name) {
            self.shared.insert(name.to_owned(), self.gpu.constant(values)?);
        }
        Ok(self.shared[name].clone())
    }

    /// A norm, and where its outputs lie.
    pub fn norm(&self, norm: &architecture::Norm, width: usize) -> Result<(Norm, Ellipsoid)> {
        ensure!(norm.epsilon > 0.0 && norm.epsilon < 1.0, Checkpoint, "the norms' epsilon is {}", norm.epsilon);
        let gains = self.table(&norm.weight, &[width])?;
        let centre = norm.bias.as_ref().map_or(Ok(vec![0.0; gains.len()]), |bias| self.table(bias, &[width]))?;
        let parameters = self.gpu.constant(&[&gains[..], &centre].concat())?;
        let range = Ellipsoid { centre, gains, radius: (width as f32).sqrt() };
        Ok((Norm { kind: norm.kind, width, epsilon: norm.epsilon, parameters }, range))
    }

    /// A table of token embeddings, and the length of its longest row.
    pub fn embeddings(&mut self, name: &str, vocabulary: usize, width: usize) -> Result<(Matrix, f32)> {
        if !self.embeddings.contains_key(name) {
            let input = self.operand_within(width, Ellipsoid::ball(padded(width), 1.0));
            let (weights, lengths) = self.linear(&Linear::new(name.to_owned(), None, vocabulary), &input)?;
            self.embeddings.insert(name.to_owned(), (weights.matrix, bounds::largest(&lengths)));
        }
        Ok(self.embeddings[name].clone())
    }

    /// The layer as a view of the token embeddings, if it is tied to them.
    pub fn tied(&self, linear: &Linear, input: Layout) -> Result<Option<Weights>> {
        let Some((matrix, _)) = self.embeddings.get(&linear.weight) else { return Ok(None) };
        // A name alone does not make the shapes agree.
        self.stored(linear, input.len())?;
        let bias = linear.bias.as_ref().map(|bias| self.table(bias, &[linear.outputs])).transpose()?;
        Weights::new(self.gpu, matrix.clone(), bias.as_deref(), None).map(Some)
    }

    pub fn linear(&self, linear: &Linear, input: &Operand) -> Result<(Weights, Vec<f32>)> {
        let source = |row| (row < linear.outputs).then_some((0, row));
        self.fused(&[linear], padded(linear.outputs), source, None, input)
    }

    /// One matrix of `rows` rows, each taken from the layer and output that `source` names, or else zero.
    /// Also returns a bound for each output.
    pub fn fused(
        &self,
        linears: &[&Linear],
        rows: usize,
        source: impl Fn(usize) -> Option<(usize, usize)> + Sync,
        turns: Option<&dyn Fn(usize) -> u32>,
        input: &Operand,
    ) -> Result<(Weights, Vec<f32>)> {
        let layout = input.layout;
        let mut stored: HashMap<&str, Tensor<'_>> = HashMap::new();
        for linear in linears {
            if !stored.contains_key(linear.weight.as_str()) {
                stored.insert(&linear.weight, self.stored(linear, layout.len())?);
            }
        }
        let read_bias =
            |linear: &&Linear| linear.bias.as_ref().map(|name| self.tensors.values(name, &[linear.stored_outputs]));
        let biases: Vec<_> = linears.iter().map(|linear| read_bias(linear).transpose()).collect::<Result<_>>()?;
        let source = |row| source(row).map(|(which, output)| (which, linears[which].first_output + output));
        let bias: Vec<_> = (0..rows)
            .map(|row| source(row).and_then(|(which, at)| Some(biases[which].as_ref()?[at])).unwrap_or(0.0))
            .collect();

        let unit = Ellipsoid::ball(layout.padded(), 1.0);
        let range = input.range.as_ref().unwrap_or(&unit);
        let upload = |storage| -> Result<(Matrix, Vec<f32>, Vec<f32>)> {
            let (matrix, results) =
                Matrix::upload(self.gpu, &self.gpu.capabilities, [rows, layout.padded()], storage, |row, out| {
                    if let Some((which, at)) = source(row) {
                        stored[linears[which].weight.as_str()].read_row(at, &mut out[..layout.len()]);
                        layout.spread(out);
                    }
                    range.product_bound(out, bias[row])
                })?;
            let (bounds, peaks) = results.into_iter().unzip();
            Ok((matrix, bounds, peaks))
        };
        // Nearly every matrix fits f16 as it is, so try that before looking at it.
        let half = self.precision == Precision::Auto && !input.wide;
        let (mut matrix, bounds, peaks) =
            upload(if half { Storage { format: Format::Half, scale: 1.0 } } else { Storage::FULL })?;
        if let Some((which, _)) = bounds.iter().position(|bound| !bound.is_finite()).and_then(source) {
            return Err(error!(
                Checkpoint,
                "the tensor `{}` holds NaN, infinity or absurdly large values", linears[which].weight
            ));
        }
        if half && !bounds::fits_unscaled(&peaks) {
            drop(matrix);
            matrix = upload(bounds::as_half(&peaks).unwrap_or(Storage::FULL))?.0;
        }
        let turns: Option<Vec<_>> = turns.map(|turns| (0..rows / 2).map(turns).collect());
        let bias = biases.iter().any(Option::is_some).then_some(&bias[..]);
        Ok((Weights::new(self.gpu, matrix, bias, turns.as_deref())?, bounds))
    }

    fn stored(&self, linear: &Linear, inputs: usize) -> Result<Tensor<'a>> {
        if linear.transposed {
            Ok(self.tensors.get(&linear.weight, &[inputs, linear.stored_outputs])?.transposed(inputs))
        } else {
            self.tensors.get(&linear.weight, &[linear.stored_outputs, inputs])
        }
    }
}
