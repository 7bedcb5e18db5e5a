//! The one forward pass, recorded into a plan.

use super::batch::Batch;
use super::layers::{CrossAttention, Entry, FeedForward, Head, SelfAttention, Stack};
use crate::gpu::Buffer;
use crate::kernels::{self, Attention, Ending, Heads, Keys, Queries, Source, Storage, Tensor, Visibility, Weights};
use crate::scheduler::{Memory, Recorder};

/// Keys and values that outlive a plan, a buffer a layer.
#[derive(Clone, Copy)]
pub struct Caches<'a> {
    pub own: &'a [Buffer],
    pub source: &'a [Buffer],
    /// Holds the slots that rows' addresses point to.
    pub slots: &'a Memory,
}

/// Where a stack finds keys and values.
#[derive(Clone, Copy)]
pub enum Context<'a> {
    /// In its own batch and, for cross-attention, in the encoder's output and rows.
    Whole(Option<(&'a Tensor, &'a Memory)>),
    Cached(Caches<'a>),
}

/// What a stack shows of its inside, when asked.
#[derive(Default)]
pub struct Taps {
    /// The input of each layer. Asked for by being `Some`, as are the maps.
    pub hidden: Option<Vec<Memory>>,
    pub maps: Option<Vec<Memory>>,
    pub cross_maps: Vec<Memory>,
}

pub struct Pass<'a> {
    pub plan: &'a mut Recorder,
    pub stack: &'a Stack,
    pub batch: &'a Batch,
    pub context: Context<'a>,
    pub taps: &'a mut Taps,
}

impl Pass<'_> {
    /// Returns the residual stream, to be read through the stack's exit.
    pub fn run(&mut self) -> Tensor {
        self.run_layers(self.stack.layers.len())
    }

    /// Only fills the caches, for which the last layer's projection is enough.
    pub fn prefill(&mut self) {
        let last = self.stack.layers.len() - 1;
        let mut stream = self.run_layers(last);
        self.project(last, &self.stack.layers[last].attention, &mut stream);
    }

    fn run_layers(&mut self, count: usize) -> Tensor {
        let mut stream = kernels::embed(self.plan, self.batch.count, &self.batch.rows, &self.stack.embedding);
        for (index, layer) in self.stack.layers[..count].iter().enumerate() {
            if let Some(hidden) = &mut self.taps.hidden {
                let copy = layer.attention.entry.stream_value(self.plan, &stream);
                hidden.push(self.plan.output(copy.memory));
            }
            self.self_attention(index, &layer.attention, &mut stream);
            if let Some(cross) = &layer.cross_attention {
                self.cross_attention(index, cross, &mut stream);
            }
            self.feed_forward(&layer.feed_forward, &mut stream);
        }
        stream
    }

    /// Returns the queries and the cache that took the keys and values.
    fn project(&mut self, index: usize, layer: &SelfAttention, stream: &mut Tensor) -> (Tensor, Memory) {
        let queries = Tensor::scratch(self.plan, self.batch.count, self.stack.query_width(), layer.storage);
        let (cache, paged) = match self.context {
            Context::Cached(caches) => (Memory::from(&caches.own[index]), true),
            Context::Whole(_) => {
                (self.plan.scratch(self.batch.count.capacity * self.stack.slot_bytes(layer.storage)), false)
            }
        };
        let (storage, rows, norm) = (layer.storage, &self.batch.rows, layer.head_norm.as_ref());
        let heads = Heads { queries: Some(&queries), cache: &cache, storage, rows, paged, norm };
        layer.entry.linear(self.plan, stream, &layer.projection, Ending::Heads(heads));
        (queries, cache)
    }

    fn self_attention(&mut self, index: usize, layer: &SelfAttention, stream: &mut Tensor) {
        let (queries, cache) = self.project(index, layer, stream);
        let keys = Keys { cache: &cache, storage: layer.storage, slots: self.context.slots(), of_source: false };
        let mut attention = Attention {
            visibility: layer.visibility,
            relative: layer.relative.as_ref(),
            relations: self.batch.relations.as_ref(),
            ..self.stack.attention(&queries, keys, &self.batch.rows)
        };
        let projected;
        if let Some((mixes, (count, sequences))) = layer.mixes.as_ref().zip(self.batch.sequences.as_ref()) {
            projected = kernels::project_keys(self.plan, &attention, *count, sequences, mixes);
            attention.keys = Keys { cache: &projected, of_source: true, ..keys };
        }
        if let (Some(maps), Queries::Tiled(tiles)) = (&mut self.taps.maps, &self.batch.queries) {
            maps.push(attention.map(
                self.plan,
                tiles,
                self.stack.projected_keys().unwrap_or(self.batch.count.capacity),
            ));
        }
        let mixed = attention.run(self.plan, &self.batch.queries);
        kernels::linear(self.plan, Source::from(&mixed), &layer.output, Ending::Add(stream));
    }

    fn cross_attention(&mut self, index: usize, layer: &CrossAttention, stream: &mut Tensor) {
        let queries = Tensor::scratch(self.plan, self.batch.count, self.stack.query_width(), layer.query_storage);
        layer.entry.linear(self.plan, stream, &layer.query, Ending::Store(kernels::Activation::Identity, &queries));
        let (cache, source_rows) = match self.context {
            Context::Cached(caches) => (Memory::from(&caches.source[index]), 0),
            Context::Whole(source) => {
                let (source, rows) = source.expect("a stack with cross-attention follows an encoder");
                let cache = self.plan.scratch(source.rows.capacity * self.stack.slot_bytes(layer.storage));
                layer.project(self.plan, source, rows, &cache, false);
                (cache, source.rows.capacity)
            }
        };
        let keys = Keys { cache: &cache, storage: layer.storage, slots: self.context.slots(), of_source: true };
        let attention = self.stack.attention(&queries, keys, &self.batch.rows);
        if let (Some(_), Queries::Tiled(tiles)) = (&self.taps.maps, &self.batch.source_queries) {
            self.taps.cross_maps.push(attention.map(self.plan, tiles, source_rows));
        }
        let mixed = attention.run(self.plan, &self.batch.source_queries);
        kernels::linear(self.plan, Source::from(&mixed), &layer.output, Ending::Add(stream));
    }

    fn feed_forward(&mut self, layer: &FeedForward, stream: &mut Tensor) {
        let hidden = Tensor::scratch(self.plan, self.batch.count, layer.down.matrix.width, layer.storage);
        let ending = if layer.gated { Ending::Gate } else { Ending::Store };
        layer.entry.linear(self.plan, stream, &layer.up, ending(layer.activation, &hidden));
        kernels::linear(self.plan, Source::from(&hidden), &layer.down, Ending::Add(stream));
    }
}

impl<'a> Context<'a> {
    fn slots(self) -> Option<&'a Memory> {
        match self {
            Self::Whole(_) => None,
            Self::Cached(caches) => Some(caches.slots),
        }
    }
}

impl Stack {
    fn attention<'a>(&self, queries: &'a Tensor, keys: Keys<'a>, rows: &'a Memory) -> Attention<'a> {
        Attention {
            queries,
            keys,
            rows,
            heads: self.heads.count,
            key_heads: self.heads.key_count,
            head_size: self.heads.size,
            scale: self.heads.scale,
            visibility: Visibility::default(),
            relative: None,
            relations: None,
        }
    }

    /// The last hidden states, stored as products want them.
    pub fn operand(&self, plan: &mut Recorder, stream: &Tensor) -> Tensor {
        let out = Tensor::scratch(plan, stream.rows, stream.width, self.exit.storage);
        self.exit.apply(plan, stream, &out);
        out
    }
}

impl CrossAttention {
    /// Writes the source's keys and values to `cache`.
    pub fn project(&self, plan: &mut Recorder, source: &Tensor, rows: &Memory, cache: &Memory, paged: bool) {
        let heads = Heads { queries: None, cache, storage: self.storage, rows, paged, norm: None };
        kernels::linear(plan, Source::from(source), &self.projection, Ending::Heads(heads));
    }
}

impl Entry {
    fn settled(&self, plan: &mut Recorder, stream: &Tensor) -> Tensor {
        if self.settle.is_some() { self.stream_value(plan, stream) } else { stream.clone() }
    }

    /// A copy of the stream after any norm that is due.
    fn stream_value(&self, plan: &mut Recorder, stream: &Tensor) -> Tensor {
        let out = Tensor::scratch(plan, stream.rows, stream.width, Storage::FULL);
        let due = self.settle.as_ref().or(self.norm.as_ref().filter(|_| self.replaces_stream));
        kernels::normalize(plan, stream, due, None, &out);
        out
    }

    pub fn apply(&self, plan: &mut Recorder, stream: &Tensor, out: &Tensor) {
        let stream = self.settled(plan, stream);
        kernels::normalize(plan, &stream, self.norm.as_ref(), None, out);
    }

    fn linear(&self, plan: &mut Recorder, stream: &mut Tensor, weights: &Weights, ending: Ending<'_>) {
        let values = self.settled(plan, stream);
        let kept = self.replaces_stream.then(|| Tensor::scratch(plan, values.rows, values.width, Storage::FULL));
        let source = Source { values: &values, norm: self.norm.as_ref(), kept: kept.as_ref(), storage: self.storage };
        kernels::linear(plan, source, weights, ending);
        *stream = kept.unwrap_or(values);
    }
}

impl Head {
    /// With `exit`, `input` is a stack's stream, and that norm fuses into the first step, which must have none.
    pub fn run(&self, plan: &mut Recorder, mut input: Tensor, mut exit: Option<&Entry>) -> Tensor {
        for step in &self.steps {
            let out = Tensor::scratch(plan, input.rows, step.weights.matrix.rows, Storage::FULL);
            let entry = Entry { replaces_stream: false, ..exit.take().unwrap_or(&step.entry).clone() };
            entry.linear(plan, &mut input, &step.weights, Ending::Store(step.activation, &out));
            input = out;
        }
        input
    }
}
