//! Laying out an attention sublayer: fused projections, and the tables of its variants.

use super::architecture::{self, Attention, Heads, Linear, LowRank, RelativePositions};
use super::bounds::largest;
use super::layers::{CrossAttention, Entry, SelfAttention};
use super::upload::{Layout, Operand, Uploader};
use crate::error::{Result, ensure};
use crate::kernels::{HeadNorm, Mixes, Relative, Storage, Visibility, Weights, padded, turns};

/// Shaders unroll over a head.
const MAX_HEAD_SIZE: usize = 256;

/// Which of a head's columns goes to `place`. Rotary pairs are made neighbours, so that one thread holds both.
fn column_at(place: usize, size: usize, rotary: bool) -> Option<usize> {
    (place < size).then_some(if rotary { place / 2 + place % 2 * size / 2 } else { place })
}

impl Uploader<'_> {
    /// Fuses projections onto padded heads. With `rotary`, all but the last rotate.
    fn projection(
        &self,
        linears: &[&Linear],
        size: usize,
        rotary: Option<&[f64]>,
        input: &Operand,
    ) -> Result<(Weights, Vec<f32>)> {
        let stride = padded(size);
        let locate = |row: usize| {
            let (mut which, mut head) = (0, row / stride);
            while head >= linears[which].outputs / size {
                head -= linears[which].outputs / size;
                which += 1;
            }
            (which, head, rotary.filter(|_| which + 1 < linears.len()))
        };
        let source = |row| {
            let (which, head, rotary) = locate(row);
            Some((which, head * size + column_at(row % stride, size, rotary.is_some())?))
        };
        let frequency =
            |pair: usize| locate(2 * pair).2.and_then(|all| all.get(pair % (stride / 2))).map_or(0, |&f| turns(f));
        let rows = linears.iter().map(|linear| linear.outputs / size * stride).sum();
        self.fused(linears, rows, source, rotary.map(|_| &frequency as _), input)
    }

    pub fn self_attention(
        &mut self,
        stack: &architecture::Stack,
        layer: &Attention,
        causal: bool,
        (entry, input): (Entry, Operand),
    ) -> Result<SelfAttention> {
        let Heads { count, key_count, size, .. } = stack.heads;
        ensure!(size <= MAX_HEAD_SIZE, Unsupported, "heads of {size} are larger than the limit of {MAX_HEAD_SIZE}");
        ensure!(
            count.is_multiple_of(key_count),
            Checkpoint,
            "{count} heads are not a multiple of {key_count} key-value heads"
        );
        let rotary = layer.rotary.as_deref();
        ensure!(
            rotary.is_none() || size.is_multiple_of(2),
            Checkpoint,
            "rotary positions need an even head size, not {size}"
        );
        let (projection, mut bounds) =
            self.projection(&[&layer.query, &layer.key, &layer.value], size, rotary, &input)?;

        let head_norm =
            layer.head_norms.as_ref().map(|norms| self.head_norm(norms, stack.heads, rotary.is_some(), &mut bounds));
        let head_norm = head_norm.transpose()?;
        let vectors = layer.relative.as_ref().map(|relative| self.relative_vectors(relative, size)).transpose()?;
        let (mixes, growth) =
            layer.low_rank.as_ref().map(|low_rank| self.mixes(low_rank, stack, causal)).transpose()?.unzip();
        let added = vectors.as_deref().map_or(0.0, largest);
        bounds
            .iter_mut()
            .filter(|bound| **bound > 0.0)
            .for_each(|bound| *bound = *bound * growth.unwrap_or(1.0) + added);
        let mixed = self.operand(Layout { groups: count, size }, &bounds);

        let relative = match layer.relative.as_ref().zip(vectors) {
            Some((relative, vectors)) => Some(Relative::Vectors {
                reach: relative.clip,
                table: self
                    .gpu
                    .constant(&vectors.iter().map(|value| value * mixed.storage.scale).collect::<Vec<_>>())?,
                keys: relative.keys.is_some(),
                queries: relative.to_queries,
                values: relative.values.is_some(),
            }),
            None => None,
        };
        let visibility = Visibility { causal, window: layer.window, sparse: stack.blocks.is_some() };
        let (output, _) = self.linear(&layer.output, &mixed)?;
        Ok(SelfAttention { entry, projection, storage: mixed.storage, head_norm, visibility, relative, mixes, output })
    }

    pub fn cross_attention(
        &self,
        heads: Heads,
        layer: &Attention,
        (entry, input): (Entry, Operand),
        source: &Operand,
    ) -> Result<CrossAttention> {
        let layout = Layout { groups: heads.count, size: heads.size };
        let (query, bounds) = self.projection(&[&layer.query], heads.size, None, &input)?;
        let mut query_storage = self.operand(layout, &bounds).storage;
        let (projection, bounds) = self.projection(&[&layer.key, &layer.value], heads.size, None, source)?;
        let mut mixed = self.operand(layout, &bounds);
        if query_storage.format != mixed.storage.format {
            (query_storage, mixed.storage) = (Storage::FULL, Storage::FULL);
        }
        let (output, _) = self.linear(&layer.output, &mixed)?;
        Ok(CrossAttention { entry, query, query_storage, projection, storage: mixed.storage, output })
    }

    /// Also replaces the `bounds` of the columns that it norms.
    fn head_norm(
        &self,
        norms: &[architecture::Norm; 2],
        heads: Heads,
        rotary: bool,
        bounds: &mut [f32],
    ) -> Result<HeadNorm> {
        let mut gains = Vec::new();
        for (norm, count) in norms.iter().zip([heads.count, heads.key_count]) {
            let stored = self.tensors.values(&norm.weight, &[heads.size])?;
            let head = (0..padded(heads.size))
                .map(|place| column_at(place, heads.size, rotary).map_or(0.0, |column| stored[column]));
            gains.extend(head.collect::<Vec<_>>().repeat(count));
        }
        bounds.iter_mut().zip(&gains).for_each(|(bound, gain)| *bound = gain.abs() * (heads.size as f32).sqrt());
        Ok(HeadNorm {
            head_size: heads.size,
            columns: gains.len(),
            epsilon: norms[0].epsilon,
            gains: self.gpu.constant(&gains)?,
        })
    }

    /// The table for keys, then that for values; zeros for one that is not used.
    fn relative_vectors(&self, relative: &RelativePositions, size: usize) -> Result<Vec<f32>> {
        let rows = 2 * relative.clip + 1;
        let load = |name: &Option<String>| name.as_ref().map(|name| self.table(name, &[rows, size])).transpose();
        let tables = [load(&relative.keys)?, load(&relative.values)?].map(|table| match table {
            Some(table) if relative.reversed => table.rchunks(padded(size)).flatten().copied().collect(),
            Some(table) => table,
            None => vec![0.0; rows * padded(size)],
        });
        Ok(tables.concat())
    }

    /// Also returns by how much mixing can enlarge a key or value.
    fn mixes(&mut self, low_rank: &LowRank, stack: &architecture::Stack, causal: bool) -> Result<(Mixes, f32)> {
        ensure!(
            !causal,
            Unsupported,
            "a causal Linformer leaks the future: each projected key mixes all positions, later ones too, so no mask can hide them"
        );
        let LowRank { slots, per_head, .. } = *low_rank;
        let positions = stack.max_positions.unwrap_or(1);
        let shape = [stack.heads.count, positions, slots];
        let mut growth = 1.0f32;
        let mut load = |name: &str| {
            let table = self.table(name, &shape[usize::from(!per_head)..])?;
            for head in table.chunks(positions * padded(slots)) {
                let sum = |slot| head[slot..].iter().step_by(padded(slots)).map(|value: &f32| value.abs()).sum();
                growth = (0..slots).map(sum).fold(growth, f32::max);
            }
            self.shared(name, &table)
        };
        let (keys, values) = (load(&low_rank.keys)?, load(&low_rank.values)?);
        Ok((Mixes { slots, positions, per_head, keys, values }, growth))
    }
}
