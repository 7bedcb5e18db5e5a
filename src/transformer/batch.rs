//! Sequences end to end, with no padding: how the host describes them and how a plan sees them.

use std::ops::Range;

use super::layers::Stack;
use super::tiles::TileList;
use crate::error::{Result, ensure, error};
use crate::gpu::Capabilities;
use crate::kernels::{Queries, Row, Tile, Tiles};
use crate::scheduler::{Count, Feed, Input, Memory, Recorder, bucket};

/// Token ids for a model, and what may go with them.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Sequence {
    /// The input: the encoder's, if the model has one.
    pub ids: Vec<u32>,
    /// The segment of each id, for models such as BERT. Empty means all zero.
    pub segments: Vec<u32>,
    /// The decoder's input, for an encoder-decoder. It begins with the start token.
    pub target: Vec<u32>,
    /// For a model with Shaw's relative positions: the row of their tables for each pair of `ids`, as
    /// `[query][key]`, in place of the clipped distance.
    pub relations: Option<Vec<u32>>,
}

impl Sequence {
    /// A sequence of these ids alone.
    pub fn new(ids: Vec<u32>) -> Self {
        Self { ids, ..Self::default() }
    }
}

/// The sizes that a plan is recorded for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Capacity {
    pub rows: usize,
    /// The most keys that any row sees.
    pub keys: usize,
    pub sequences: usize,
    pub relations: usize,
}

/// A batch inside a plan.
#[derive(Clone)]
pub struct Batch {
    pub count: Count,
    pub rows: Memory,
    pub queries: Queries,
    /// The same, for cross-attention.
    pub source_queries: Queries,
    pub sequences: Option<(Count, Memory)>,
    pub relations: Option<Memory>,
}

/// Where a [`Packed`] batch enters a plan.
pub struct Ports {
    count: Count,
    rows: Input,
    sequences: Option<(Count, Input)>,
    relations: Option<Input>,
    tiles: (Count, Input),
}

impl Ports {
    pub fn declare(plan: &mut Recorder, stack: &Stack, capacity: Capacity) -> (Self, Batch) {
        let Capacity { rows, keys, sequences, relations } = capacity;
        let spans = stack.blocks.map_or(0, |blocks| blocks.max_spans());
        let ports = Self {
            count: plan.count(rows),
            sequences: (sequences > 0).then(|| (plan.count(sequences), plan.input::<[u32; 2]>(sequences))),
            rows: plan.input::<Row>(rows),
            relations: (relations > 0).then(|| plan.input::<u32>(relations)),
            tiles: (plan.count(rows), plan.input::<Tile>(rows * (1 + spans))),
        };
        let queries = Queries::Tiled(Tiles { count: ports.tiles.0, list: ports.tiles.1.into(), keys });
        let batch = Batch {
            count: ports.count,
            rows: ports.rows.into(),
            source_queries: queries.clone(),
            queries,
            sequences: ports.sequences.map(|(count, input)| (count, input.into())),
            relations: ports.relations.map(Memory::from),
        };
        (ports, batch)
    }

    pub fn feed(&self, feed: &mut Feed, packed: &Packed<'_>) {
        feed.count(self.count, packed.rows.len());
        feed.set(self.rows, &packed.rows);
        if let Some((count, input)) = self.sequences {
            feed.count(count, packed.sequences.len());
            feed.set(input, &packed.sequences);
        }
        self.relations.into_iter().for_each(|input| feed.set(input, &packed.relations));
        feed.count(self.tiles.0, packed.tiles.count());
        feed.set(self.tiles.1, &packed.tiles.entries());
    }
}

/// A batch on the host.
pub struct Packed<'a> {
    stack: &'a Stack,
    pub rows: Vec<Row>,
    tiles: TileList,
    sequences: Vec<[u32; 2]>,
    relations: Vec<u32>,
}

impl<'a> Packed<'a> {
    pub fn new(stack: &'a Stack, capabilities: &Capabilities) -> Self {
        let tiles = TileList::new(capabilities, stack.blocks);
        Self { stack, rows: Vec::new(), tiles, sequences: Vec::new(), relations: Vec::new() }
    }

    /// Adds the `part` of a checked sequence, and returns its rows. Their keys are those rows themselves.
    pub fn push(&mut self, ids: &[u32], part: Range<usize>) -> &mut [Row] {
        let first_row = self.rows.len();
        let padding = self.stack.padding;
        let slots = self.stack.projected_keys().unwrap_or(0) as u32;
        let template = Row {
            own_at: first_row as u32,
            own_count: part.end as u32,
            source_at: self.sequences.len() as u32 * slots,
            source_count: slots,
            ..Row::default()
        };
        let mut counted =
            ids[..part.start].iter().filter(|&&id| padding.is_none_or(|(token, _)| token != id)).count() as u32;
        self.rows.extend(part.clone().map(|position| {
            let token = ids[position];
            let skipped = padding.filter(|(padding, _)| *padding == token).map(|(_, row)| row);
            let embedded_position = skipped.unwrap_or(counted);
            counted += u32::from(skipped.is_none());
            Row { token, position: position as u32, embedded_position, ..template }
        }));
        self.sequences.push([first_row as u32, part.len() as u32]);
        self.tiles.push(first_row, part.len());
        &mut self.rows[first_row..]
    }

    /// Adds a whole input with all that goes with it.
    pub fn push_input(&mut self, sequence: &Sequence) -> &mut [Row] {
        let (relations_at, length) = (self.relations.len(), sequence.ids.len());
        self.relations.extend(sequence.relations.iter().flatten());
        let rows = self.push(&sequence.ids, 0..length);
        rows.iter_mut().zip(&sequence.segments).for_each(|(row, segment)| row.segment = *segment);
        if sequence.relations.is_some() {
            rows.iter_mut().for_each(|row| row.relations_at = (relations_at + row.position as usize * length) as u32);
        }
        rows
    }

    /// The bucket that this batch falls in. No buffer may have more than `max_rows` rows.
    pub fn capacity(&self, max_rows: usize) -> Capacity {
        let power = |count: usize| if count == 0 { 0 } else { count.next_power_of_two() };
        let keys = |row: &Row| self.stack.projected_keys().unwrap_or(row.own_count.max(row.source_count) as usize);
        Capacity {
            rows: bucket(self.rows.len()).min(max_rows),
            keys: power(self.rows.iter().map(keys).fold(512, usize::max)),
            sequences: self.stack.projected_keys().map_or(0, |_| power(self.sequences.len())),
            relations: power(self.relations.len()),
        }
    }
}

impl super::Transformer {
    /// Shaders trust what passes this.
    pub fn check_ids(&self, stack: &Stack, ids: &[u32]) -> Result<()> {
        ensure!(!ids.is_empty(), Input, "an input has no tokens");
        let (length, limit) = (ids.len(), self.max_length(stack));
        ensure!(length <= limit, Input, "an input has {length} tokens, but this model takes at most {limit}");
        self.check_vocabulary(ids)
    }

    pub fn check_vocabulary(&self, ids: &[u32]) -> Result<()> {
        match ids.iter().find(|&&id| id as usize >= self.vocabulary) {
            Some(id) => Err(error!(Input, "token id {id} is beyond the model's vocabulary of {}", self.vocabulary)),
            None => Ok(()),
        }
    }

    pub fn check(&self, sequence: &Sequence) -> Result<()> {
        let (stack, length) = (self.first_stack(), sequence.ids.len());
        self.check_ids(stack, &sequence.ids)?;
        match self.target_stack() {
            Some(decoder) if !sequence.target.is_empty() => self.check_ids(decoder, &sequence.target)?,
            Some(_) => return Err(error!(Input, "an encoder-decoder needs a target, of at least its start token")),
            None => {
                ensure!(sequence.target.is_empty(), Input, "only an encoder-decoder takes a target");
            }
        }
        let given = sequence.segments.len();
        ensure!(given == 0 || given == length, Input, "there are {given} segments for {length} tokens");
        if let Some(count) = stack.segments {
            let known = sequence.segments.iter().all(|&segment| (segment as usize) < count);
            ensure!(known, Input, "a segment id is beyond the model's {count} segments");
        }
        let Some(relations) = &sequence.relations else { return Ok(()) };
        let count = stack.relation_count().ok_or_else(|| error!(Input, "this model has no tables for relation ids"))?;
        ensure!(
            relations.len() == length * length,
            Input,
            "there are {} relations for {length} tokens",
            relations.len()
        );
        ensure!(
            relations.iter().all(|&id| (id as usize) < count),
            Input,
            "a relation id is beyond the model's {count}"
        );
        let fits = relations.len().next_power_of_two() * 4 <= self.gpu.capabilities.max_binding / 2;
        ensure!(fits, Input, "the relations of {length} tokens are more than this GPU can bind");
        Ok(())
    }
}
