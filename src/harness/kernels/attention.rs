//! Attention, in each variant.

use std::ops::Range;

use super::{Case, Trial, dot, pad};
use crate::error::Result;
use crate::kernels::{self, Attention, Keys, Mixes, Queries, Relative, Row, Storage, Tiles, Visibility};
use crate::scheduler::Memory;
use crate::transformer::architecture::BlockPattern;
use crate::transformer::tiles::TileList;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pattern {
    Full,
    /// Keys from another sequence, half as long again.
    Cross,
    Window(usize),
    Bias {
        reach: usize,
    },
    Shaw {
        reach: usize,
    },
    /// BigBird's pattern with three random blocks.
    Blocks {
        size: usize,
    },
    Linformer {
        slots: usize,
    },
}

#[derive(Debug, Clone)]
pub struct AttentionCase {
    pub lengths: Vec<usize>,
    pub heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
    pub causal: bool,
    /// Only each sequence's last query, against a cache with shuffled slots.
    pub decoding: bool,
    pub pattern: Pattern,
}

type Table = Vec<Vec<f64>>;

impl AttentionCase {
    fn blocks(&self) -> Option<BlockPattern> {
        let Pattern::Blocks { size } = self.pattern else { return None };
        Some(BlockPattern { size, global: 1, global_last: true, window: 1, random: 3, seed: Some(1), dense_up_to: 0 })
    }

    fn rows(&self) -> Vec<Row> {
        let (mut rows, mut first_key) = (Vec::new(), 0);
        for (index, &length) in (0..).zip(&self.lengths) {
            let length = length as u32;
            let keys = if self.pattern == Pattern::Cross { length * 3 / 2 } else { length };
            let (source_at, source_count) = match self.pattern {
                Pattern::Linformer { slots } => (index * slots as u32, slots as u32),
                _ => (first_key, keys),
            };
            let positions = if self.decoding { length - 1..length } else { 0..length };
            rows.extend(positions.map(|position| Row {
                position,
                own_at: first_key,
                own_count: keys,
                source_at,
                source_count,
                ..Row::default()
            }));
            first_key += keys;
        }
        rows
    }

    fn visible(&self, row: Row) -> Vec<Range<usize>> {
        let (position, count) = (row.position as usize, row.source_count as usize);
        let end = if self.causal { position + 1 } else { count };
        let range = match (self.pattern, self.blocks()) {
            (_, Some(blocks)) => return blocks.spans(position / blocks.size, count),
            (Pattern::Window(window), _) => position.saturating_sub(window)..end.min(position + window + 1),
            _ => 0..end,
        };
        vec![range]
    }

    /// One row's output. `cache` has a sequence's keys and values; `table` is the variant's.
    fn reference(&self, row: Row, queries: &[Vec<f64>], cache: &[Vec<f64>], table: &Table) -> Vec<f64> {
        let keys: Vec<_> = self.visible(row).into_iter().flatten().collect();
        let relation = |key: usize, reach: usize| (key + reach).saturating_sub(row.position as usize).min(2 * reach);
        let head_output = |(head, query): (usize, &Vec<f64>)| {
            let part = |key: usize, side: usize| {
                let stored = &cache[(key * 2 + side) * self.key_heads + head / (self.heads / self.key_heads)];
                match self.pattern {
                    Pattern::Shaw { reach } => stored
                        .iter()
                        .zip(&table[side * (2 * reach + 1) + relation(key, reach)])
                        .map(|(a, b)| a + b)
                        .collect(),
                    _ => stored.clone(),
                }
            };
            let bias =
                |key| if let Pattern::Bias { reach } = self.pattern { table[head][relation(key, reach)] } else { 0.0 };
            let weights =
                keys.iter().map(|&key| (dot(query, &part(key, 0)) / (self.head_size as f64).sqrt() + bias(key)).exp());
            let weights: Vec<_> = weights.collect();
            let (total, mut output) = (weights.iter().sum::<f64>(), vec![0.0; self.head_size]);
            for (&key, weight) in keys.iter().zip(&weights) {
                output.iter_mut().zip(part(key, 1)).for_each(|(sum, value)| *sum += weight / total * value);
            }
            pad(&output)
        };
        queries.iter().enumerate().flat_map(head_output).collect()
    }

    /// Linformer's slots for one sequence.
    fn project(&self, cache: &[Vec<f64>], table: &Table) -> Table {
        let parts = 2 * self.key_heads;
        let mix = |at: usize| {
            let mut mixed = vec![0.0; self.head_size];
            for (token, mixes) in cache.chunks(parts).zip(table) {
                mixed.iter_mut().zip(&token[at % parts]).for_each(|(sum, value)| *sum += mixes[at / parts] * value);
            }
            mixed
        };
        (0..table[0].len() * parts).map(mix).collect()
    }

    fn queries(&self, trial: &mut Trial<'_>) -> Result<Queries> {
        let keys = self.rows().iter().map(|row| row.source_count as usize).fold(1, usize::max).next_power_of_two();
        if self.decoding {
            return Ok(Queries::Single { keys });
        }
        let mut tiles = TileList::new(&trial.plan.capabilities, self.blocks());
        self.lengths.iter().fold(0, |first_row, &length| {
            tiles.push(first_row, length);
            first_row + length
        });
        Ok(Queries::Tiled(Tiles {
            count: trial.count(tiles.count()),
            list: (&trial.gpu.constant(&tiles.entries())?).into(),
            keys,
        }))
    }
}

impl Case for AttentionCase {
    fn record(&self, trial: &mut Trial<'_>) -> Result<()> {
        let Self { heads, key_heads, head_size, pattern, .. } = *self;
        let (gpu, rows, storage, parts) = (trial.gpu, self.rows(), trial.storage(), 2 * key_heads);
        let tokens = rows.last().map_or(0, |row| row.own_at + row.own_count) as usize;
        let queries = trial.values(rows.len() * heads, head_size, 2.0);
        let cache = trial.values(tokens * parts, head_size, 1.5);
        let mut owners: Vec<_> = (0..tokens).collect();
        if self.decoding {
            trial.random.shuffle(&mut owners);
        }
        let mut slots = vec![0u32; tokens];
        owners.iter().zip(0..).for_each(|(&token, slot)| slots[token] = slot);
        let stored: Table = owners.iter().flat_map(|token| cache[token * parts..][..parts].to_vec()).collect();

        let longest = self.lengths.iter().copied().max().unwrap_or(1);
        let table = match pattern {
            Pattern::Bias { reach } => trial.values(heads, 2 * reach + 1, 2.0),
            Pattern::Shaw { reach } => trial.values(2 * (2 * reach + 1), head_size, 1.0),
            Pattern::Linformer { slots } => trial.values(longest, slots, 1.5 / (longest as f64).sqrt()),
            _ => Vec::new(),
        };
        let relative = match pattern {
            Pattern::Bias { reach } => {
                Some(Relative::Bias { reach, table: trial.buffer(&[table.concat()], Storage::FULL)? })
            }
            Pattern::Shaw { reach } => {
                let table = trial.buffer(&table, Storage { scale: storage.scale, ..Storage::FULL })?;
                Some(Relative::Vectors { reach, table, keys: true, queries: false, values: true })
            }
            _ => None,
        };

        let count = trial.count(rows.len());
        let mut query_tensor = trial.tensor(count, &queries, storage)?;
        query_tensor.width *= heads;
        let [stored, slots, list] = [trial.buffer(&stored, storage)?, gpu.constant(&slots)?, gpu.constant(&rows)?]
            .map(|buffer| Memory::from(&buffer));
        let window = if let Pattern::Window(window) = pattern { Some(window) } else { None };
        let mut attention = Attention {
            queries: &query_tensor,
            keys: Keys {
                cache: &stored,
                storage,
                slots: self.decoding.then_some(&slots),
                of_source: pattern == Pattern::Cross,
            },
            rows: &list,
            heads,
            key_heads,
            head_size,
            scale: (head_size as f32).sqrt().recip(),
            visibility: Visibility { causal: self.causal, window, sparse: self.blocks().is_some() },
            relative: relative.as_ref(),
            relations: None,
        };
        let mut sequences: Vec<_> = rows.iter().map(|row| [row.own_at, row.own_count]).collect();
        sequences.dedup();
        let own = |[first, count]: [u32; 2]| &cache[first as usize * parts..][..count as usize * parts];
        let mixed_cache;
        let mut mixed = None;
        if let Pattern::Linformer { slots } = pattern {
            let buffer = trial.buffer(&table, Storage::FULL)?;
            let mixes = Mixes { slots, positions: longest, per_head: false, keys: buffer.clone(), values: buffer };
            let (count, list) = (trial.count(sequences.len()), (&gpu.constant(&sequences)?).into());
            mixed_cache = kernels::project_keys(&mut trial.plan, &attention, count, &list, &mixes);
            mixed = Some(sequences.iter().flat_map(|&sequence| self.project(own(sequence), &table)).collect::<Table>());
            trial.flops = 2 * tokens * parts * head_size * slots;
            attention.keys = Keys { cache: &mixed_cache, of_source: true, ..attention.keys };
        }
        let shape = self.queries(trial)?;
        let out = attention.run(&mut trial.plan, &shape);
        let seen = mixed.as_ref().unwrap_or(&cache);
        trial.expect_tensor("the output", &out, rows.len(), |index| {
            let row = rows[index];
            self.reference(row, &queries[index * heads..][..heads], &seen[row.source_at as usize * parts..], &table)
        });
        let pairs: usize = rows.iter().flat_map(|&row| self.visible(row)).map(|span| span.len()).sum();
        trial.flops += 4 * pairs * heads * head_size;
        trial.bytes = (2 * queries.len() + cache.len()) * head_size * storage.format.bytes();
        Ok(())
    }
}
