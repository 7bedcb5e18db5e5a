//! Laying out an [`Architecture`](architecture::Architecture)'s stacks and head on the GPU.

use super::architecture::{self, Placement, Pooling, Positions};
use super::bounds::Ellipsoid;
use super::layers::{Dense, Entry, FeedForward, Head, Layer, Stack};
use super::tables;
use super::upload::{Layout, Operand, Uploader};
use crate::error::{Result, ensure, error};
use crate::kernels::{Embedding, Relative, Storage, padded};

/// Follows the residual stream through a stack.
struct Stream<'a> {
    width: usize,
    placement: Placement,
    /// A norm that is yet to be applied to it.
    pending: Option<&'a architecture::Norm>,
    /// Where it lies, until the first sublayer adds to it.
    embedded: Option<Ellipsoid>,
}

impl<'a> Stream<'a> {
    /// The way into a sublayer that has this norm.
    fn enter(&mut self, uploader: &Uploader<'_>, norm: Option<&'a architecture::Norm>) -> Result<(Entry, Operand)> {
        let (before, after) = if self.placement == Placement::Before { (norm, None) } else { (None, norm) };
        let entry = self.read(uploader, before);
        self.pending = after;
        entry
    }

    fn read(&mut self, uploader: &Uploader<'_>, norm: Option<&architecture::Norm>) -> Result<(Entry, Operand)> {
        let load = |norm: Option<&architecture::Norm>| norm.map(|norm| uploader.norm(norm, self.width)).transpose();
        let (pending, own) = (load(self.pending)?, load(norm)?);
        let replaces_stream = pending.is_some() && own.is_none();
        let (settle, applied) = if own.is_some() { (pending, own) } else { (None, pending) };
        let (norm, range) = applied.unzip();
        let range = range.or(self.embedded.take()).ok_or_else(|| error!(Unsupported, "a sublayer has no norm"))?;
        self.embedded = None;
        let operand = uploader.operand_within(self.width, range);
        Ok((Entry { settle: settle.map(|(norm, _)| norm), norm, replaces_stream, storage: operand.storage }, operand))
    }
}

impl Uploader<'_> {
    /// Returns the stack and what is known of its output. `source` is the encoder's, for cross-attention.
    pub fn stack(
        &mut self,
        model: &architecture::Architecture,
        stack: &architecture::Stack,
        causal: bool,
        source: Option<&Operand>,
    ) -> Result<(Stack, Operand)> {
        let width = model.width;
        let (embedding, radius) = self.embedding(model, stack)?;
        let embedded = Some(Ellipsoid::ball(padded(width), radius));
        let mut stream = Stream { width, placement: stack.placement, pending: stack.embedding.norm.as_ref(), embedded };
        let bias = stack.bias.as_ref().map(|bias| self.bucketed_bias(bias, stack.heads.count, causal)).transpose()?;
        let mut layers = Vec::new();
        for layer in &stack.layers {
            let entry = stream.enter(self, layer.attention.norm.as_ref())?;
            let mut attention = self.self_attention(stack, &layer.attention, causal, entry)?;
            attention.relative = attention.relative.or(bias.clone());
            let cross_attention = match layer.cross_attention.as_ref().zip(source) {
                Some((cross, source)) => {
                    Some(self.cross_attention(stack.heads, cross, stream.enter(self, cross.norm.as_ref())?, source)?)
                }
                None => None,
            };
            let entry = stream.enter(self, Some(&layer.feed_forward.norm))?;
            layers.push(Layer {
                attention,
                cross_attention,
                feed_forward: self.feed_forward(&layer.feed_forward, entry)?,
            });
        }
        let (exit, output) = stream.read(self, stack.final_norm.as_ref())?;
        let stack = Stack {
            embedding,
            padding: stack.embedding.padding.zip(stack.max_positions.map(|rows| rows as u32)),
            segments: stack.embedding.segments.as_ref().map(|(_, rows)| *rows),
            max_positions: stack.max_positions,
            blocks: stack.blocks,
            heads: stack.heads,
            layers,
            exit,
        };
        Ok((stack, output))
    }

    /// Returns the embedding and the length of its longest output.
    fn embedding(
        &mut self,
        model: &architecture::Architecture,
        stack: &architecture::Stack,
    ) -> Result<(Embedding, f32)> {
        let (embedding, width) = (&stack.embedding, model.width);
        ensure!(embedding.scale.is_finite(), Checkpoint, "the embeddings' scale is {}", embedding.scale);
        let (words, longest) = self.embeddings(&embedding.words, model.vocabulary, width)?;
        let mut radius = longest * embedding.scale.abs();
        let positions = embedding.positions.as_ref().zip(stack.max_positions);
        let positions = positions.map(|(positions, rows)| self.positions(positions, rows, width)).transpose()?;
        let segments = embedding.segments.as_ref().map(|(name, rows)| self.table(name, &[*rows, width])).transpose()?;
        let [positions, segments] = [positions, segments].map(|table| {
            let table = table?;
            let lengths =
                table.chunks(padded(width)).map(|row| row.iter().map(|value| value * value).sum::<f32>().sqrt());
            radius += lengths.fold(0.0, f32::max);
            Some(self.gpu.constant(&table))
        });
        let (positions, segments) = (positions.transpose()?, segments.transpose()?);
        Ok((Embedding { words, scale: embedding.scale, positions, segments }, radius))
    }

    /// A row for each position, then one for the padding token.
    fn positions(&self, positions: &Positions, rows: usize, width: usize) -> Result<Vec<f32>> {
        let stride = padded(width);
        let fits = (rows + 1) * stride * 4 <= self.gpu.capabilities.max_binding;
        ensure!(fits, Unsupported, "a table of {rows} positions is larger than this GPU can bind");
        match positions {
            Positions::Learned { table, offset } => {
                let table = self.table(table, &[offset + rows, width])?;
                Ok([&table[offset * stride..], &table[offset.saturating_sub(1) * stride..][..stride]].concat())
            }
            Positions::Sinusoidal { layout, offset } => {
                let mut table = vec![0.0; (rows + 1) * stride];
                for (position, row) in table.chunks_mut(stride).take(rows).enumerate() {
                    tables::sinusoid(*layout, offset + position, &mut row[..width]);
                }
                Ok(table)
            }
        }
    }

    /// Buckets are looked up here, so that the kernels need only a clipped distance.
    fn bucketed_bias(&self, bias: &architecture::BucketedBias, heads: usize, causal: bool) -> Result<Relative> {
        let (buckets, reach) = (bias.buckets, bias.max_distance);
        let sound = buckets >= 4 && (buckets / 2 + 1..=1 << 16).contains(&reach);
        ensure!(sound, Checkpoint, "{buckets} relative attention buckets cannot cover a distance of {reach}");
        let by_bucket = &self.tensors.values(&bias.table, &[buckets, heads])?;
        let row = |head| {
            (-(reach as isize)..=reach as isize)
                .map(move |distance| by_bucket[tables::bucket(bias, causal, distance) * heads + head])
        };
        Ok(Relative::Bias { reach, table: self.gpu.constant(&(0..heads).flat_map(row).collect::<Vec<_>>())? })
    }

    fn feed_forward(&self, layer: &architecture::FeedForward, (entry, input): (Entry, Operand)) -> Result<FeedForward> {
        let size = layer.up.outputs;
        let (up, bounds) = match &layer.linear_up {
            None => self.linear(&layer.up, &input)?,
            Some(linear_up) => {
                let alternate = |row: usize| (row / 2 < size).then_some((row % 2, row / 2));
                let (weights, bounds) =
                    self.fused(&[&layer.up, linear_up], 2 * padded(size), alternate, None, &input)?;
                (weights, bounds.chunks(2).map(|pair| pair[0] * pair[1]).collect())
            }
        };
        let hidden = self.operand(Layout::plain(size), &bounds);
        let (down, _) = self.linear(&layer.down, &hidden)?;
        Ok(FeedForward {
            entry,
            up,
            activation: layer.activation,
            gated: layer.linear_up.is_some(),
            storage: hidden.storage,
            down,
        })
    }

    /// `hidden` is the output of the last stack.
    pub fn head(&self, head: &architecture::Head, hidden: &Operand) -> Result<Head> {
        let unbounded = |layout| Operand { layout, range: None, storage: Storage::FULL, wide: true };
        let mut input = match head.pooling[..] {
            [Pooling::First | Pooling::Last] => hidden.clone(),
            _ => unbounded(Layout { groups: head.pooling.len(), size: hidden.layout.size }),
        };
        let mut steps = Vec::new();
        for step in &head.steps {
            let (norm, range) = step.norm.as_ref().map(|norm| self.norm(norm, input.layout.size)).transpose()?.unzip();
            if let Some(range) = range {
                input = self.operand_within(input.layout.size, range);
            }
            let mut weights = match self.tied(&step.linear, input.layout)? {
                Some(weights) => weights,
                None => self.linear(&step.linear, &input)?.0,
            };
            weights.gain = step.gain;
            let entry = Entry { settle: None, norm, replaces_stream: false, storage: input.storage };
            steps.push(Dense { entry, weights, activation: step.activation });
            input = unbounded(Layout::plain(step.linear.outputs));
        }
        Ok(Head { pooling: head.pooling.clone(), steps, result: input.layout })
    }
}
