//! Looking inside one sequence's forward pass. Ordinary calls record none of this.

use super::forward::Taps;
use super::runner::check_finite;
use super::upload::Layout;
use super::{Capacity, Sequence, Transformer};
use crate::error::{Result, ensure};
use crate::kernels::{Storage, Tensor, padded};
use crate::scheduler::{Feed, Plan, Recorder, Submission};

/// The most bytes of attention maps or hidden states that one call returns.
const MAX_BYTES: usize = 1 << 30;

/// Rows of numbers.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Matrix {
    /// The length of a row.
    pub columns: usize,
    /// The rows, end to end.
    pub values: Vec<f32>,
}

impl Matrix {
    /// Each row in turn.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.values.chunks(self.columns)
    }
}

impl serde::Serialize for Matrix {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_seq(self.rows())
    }
}

/// For each stack that the model has: the input of each layer, then the stack's output. A row a token.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct HiddenStates {
    /// Empty if there is no encoder.
    pub encoder: Vec<Matrix>,
    /// Empty if there is no decoder.
    pub decoder: Vec<Matrix>,
}

/// `[layer][head]`, with a row for each query and a column for each key.
pub type Maps = Vec<Vec<Matrix>>;

/// Attention weights. Kinds that the model does not have are empty.
#[derive(Debug, Clone, Default, serde::Serialize)]
#[non_exhaustive]
pub struct AttentionMaps {
    /// From the input to itself, or in a Linformer, to its projected slots.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub encoder: Maps,
    /// From the decoder's input to itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub decoder: Maps,
    /// From the decoder's input to the encoder's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cross: Maps,
}

/// Equal outputs, one a layer: `[group][row][column]`.
#[derive(Clone, Copy)]
struct Shape {
    layers: usize,
    groups: usize,
    rows: usize,
    columns: usize,
}

impl Shape {
    fn bytes(self) -> usize {
        self.groups * self.rows * self.columns * 4
    }
}

impl Transformer {
    pub fn hidden_states(&self, sequence: &Sequence) -> Result<HiddenStates> {
        let layout = Layout::plain(self.width);
        let mut stacks = self.inspect(sequence, false)?.into_iter().map(|layers| {
            let unpadded = |padded: Matrix| Matrix { columns: self.width, values: layout.gather(&padded.values) };
            layers.into_iter().flatten().map(unpadded).collect()
        });
        let mut next = |present: bool| present.then(|| stacks.next()).flatten().unwrap_or_default();
        Ok(HiddenStates { encoder: next(self.encoder.is_some()), decoder: next(self.decoder.is_some()) })
    }

    pub fn attention_maps(&self, sequence: &Sequence) -> Result<AttentionMaps> {
        let mut kinds = self.inspect(sequence, true)?.into_iter();
        let mut next = |present: bool| present.then(|| kinds.next()).flatten().unwrap_or_default();
        Ok(AttentionMaps {
            encoder: next(self.encoder.is_some()),
            decoder: next(self.decoder.is_some()),
            cross: next(true),
        })
    }

    /// The shapes of each stack's outputs, then those of cross-attention.
    fn shapes(&self, lengths: &[usize], maps: bool) -> Vec<Shape> {
        let stacks = self.encoder.iter().chain(&self.decoder).zip(lengths);
        let mut shapes: Vec<_> = stacks
            .map(|(stack, &rows)| match (maps, stack.layers.len()) {
                (true, layers) => {
                    Shape { layers, groups: stack.heads.count, rows, columns: stack.projected_keys().unwrap_or(rows) }
                }
                (false, layers) => Shape { layers: layers + 1, groups: 1, rows, columns: padded(self.width) },
            })
            .collect();
        shapes.extend(shapes.get(1).filter(|_| maps).map(|decoder| Shape { columns: lengths[0], ..*decoder }));
        shapes
    }

    fn inspect(&self, sequence: &Sequence, maps: bool) -> Result<Vec<Maps>> {
        self.check(sequence)?;
        let packed = self.pack(std::iter::once(sequence));
        let lengths: Vec<_> = packed.iter().map(|packed| packed.rows.len()).collect();
        let shapes = self.shapes(&lengths, maps);
        let bytes: usize = shapes.iter().map(|shape| shape.layers * shape.bytes()).sum();
        let fits = bytes <= MAX_BYTES && shapes.iter().all(|shape| shape.bytes() <= self.gpu.capabilities.max_binding);
        ensure!(
            fits,
            Input,
            "looking inside {} tokens would take {} MB; the limit is {} MB, and {} MB a layer",
            lengths[0],
            bytes >> 20,
            MAX_BYTES >> 20,
            self.gpu.capabilities.max_binding >> 20
        );

        // Maps grow with the square of the length, so they get no bucket.
        let capacity = |(packed, &rows): (&super::Packed<'_>, &usize)| {
            let bucket = packed.capacity(self.max_rows);
            if maps { Capacity { rows, ..bucket } } else { bucket }
        };
        let capacities: Vec<_> = packed.iter().zip(&lengths).map(capacity).collect();
        let mut recorder = Recorder::new(self.gpu.capabilities);
        let taps = || Taps { hidden: (!maps).then(Vec::new), maps: maps.then(Vec::new), cross_maps: Vec::new() };
        let recorded = self.record_whole(&mut recorder, &capacities, taps);
        let (mut feed, mut outputs) = (Feed::default(), Vec::new());
        for ((stack, packed), (ports, stream, taps)) in
            self.encoder.iter().chain(&self.decoder).zip(&packed).zip(recorded)
        {
            ports.feed(&mut feed, packed);
            outputs.extend([taps.hidden, taps.maps, Some(taps.cross_maps)].into_iter().flatten().flatten());
            if !maps {
                let last = Tensor::scratch(&mut recorder, stream.rows, stream.width, Storage::FULL);
                stack.exit.apply(&mut recorder, &stream, &last);
                outputs.push(recorder.output(last.memory));
            }
        }

        let mut plan = Plan::build(&self.gpu, recorder)?;
        let mut submission = Submission::new(&self.gpu)?;
        submission.run(&mut plan, feed)?;
        for (output, shape) in
            outputs.iter().zip(shapes.iter().flat_map(|shape| std::iter::repeat_n(shape, shape.layers)))
        {
            submission.read(&plan, output, shape.bytes())?;
        }
        let results: Vec<Vec<f32>> = submission.submit()?.wait(&self.gpu)?;
        results.iter().try_for_each(|values| check_finite(values))?;
        let mut results = results.into_iter();
        let split = |Shape { layers, rows, columns, .. }| {
            let groups = |layer: Vec<f32>| {
                layer.chunks(rows * columns).map(|values| Matrix { columns, values: values.to_vec() }).collect()
            };
            results.by_ref().take(layers).map(groups).collect()
        };
        Ok(shapes.into_iter().map(split).collect())
    }
}
