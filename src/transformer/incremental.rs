//! The three passes of decoding with a cache: encoding a source, reading a prompt, and one step.

use super::batch::Batch;
use super::forward::{Caches, Context, Pass, Taps};
use super::layers::Stack;
use super::{Capacity, Ports, Transformer};
use crate::kernels::{Queries, Tensor};
use crate::scheduler::{Count, Memory, Recorder};

impl Transformer {
    pub fn decoding_stack(&self) -> &Stack {
        self.decoder.as_ref().expect("only models with a decoder are given to the decoding loop")
    }

    /// The bytes of a slot in each layer's own cache, and in its cache of the source.
    pub fn slot_bytes(&self) -> [Vec<usize>; 2] {
        let stack = self.decoding_stack();
        let own = stack.layers.iter().map(|layer| stack.slot_bytes(layer.attention.storage));
        let source =
            stack.layers.iter().flat_map(|layer| &layer.cross_attention).map(|cross| stack.slot_bytes(cross.storage));
        [own.collect(), source.collect()]
    }

    /// Runs the encoder, and caches its output as each decoder layer's keys and values.
    pub fn record_source(&self, plan: &mut Recorder, capacity: Capacity, caches: Caches<'_>) -> Ports {
        let stack = self.first_stack();
        let (ports, batch) = Ports::declare(plan, stack, capacity);
        let stream =
            Pass { plan, stack, batch: &batch, context: Context::Whole(None), taps: &mut Taps::default() }.run();
        let source = stack.operand(plan, &stream);
        for (cross, cache) in
            self.decoding_stack().layers.iter().flat_map(|layer| &layer.cross_attention).zip(caches.source)
        {
            cross.project(plan, &source, &batch.rows, &cache.into(), true);
        }
        ports
    }

    pub fn record_prefill(&self, plan: &mut Recorder, capacity: Capacity, caches: Caches<'_>) -> Ports {
        let stack = self.decoding_stack();
        let (ports, batch) = Ports::declare(plan, stack, capacity);
        Pass { plan, stack, batch: &batch, context: Context::Cached(caches), taps: &mut Taps::default() }.prefill();
        ports
    }

    /// The logits that follow `rows`, one a sequence, which have at most `keys` own keys and keys of the source.
    pub fn record_step(
        &self,
        plan: &mut Recorder,
        count: Count,
        rows: Memory,
        keys: [usize; 2],
        caches: Caches<'_>,
    ) -> Tensor {
        let stack = self.decoding_stack();
        let [queries, source_queries] = keys.map(|keys| Queries::Single { keys });
        let batch = Batch { count, rows, queries, source_queries, sequences: None, relations: None };
        let stream =
            Pass { plan, stack, batch: &batch, context: Context::Cached(caches), taps: &mut Taps::default() }.run();
        self.head.run(plan, stream, Some(&stack.exit))
    }
}
