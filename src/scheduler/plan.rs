//! A recording made ready to run.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::pool::Pool;
use super::recorder::{BINDING_ALIGNMENT, Count, Input, Memory, Recorder};
use crate::error::{Result, ensure};
use crate::gpu::{Buffer, Gpu, Pipeline};

/// The most workgroups along y; the rest go along z. `block()` in `shared/prelude.wgsl` undoes this.
const GRID_HEIGHT: usize = 32768;

pub struct Plan {
    pub(super) steps: Vec<Step>,
    /// The feed, and after it each step's `params`.
    pub(super) inputs: Buffer,
    /// What `inputs` holds, so that an unchanged feed is not sent again.
    pub(super) fed: Vec<u8>,
    /// The command buffer that last ran this plan.
    pub(super) last_run: Option<u64>,
    scratch: Vec<Option<Buffer>>,
}

pub(super) struct Step {
    pub label: String,
    pub pipeline: Arc<Pipeline>,
    pub bindings: wgpu::BindGroup,
    pub count: Count,
    pub flops_per_item: f64,
    across: usize,
    per_group: usize,
}

impl Step {
    pub fn grid(&self, count: usize) -> [u32; 3] {
        let blocks = count.div_ceil(self.per_group);
        [self.across, blocks.min(GRID_HEIGHT), blocks.div_ceil(GRID_HEIGHT)].map(|size| size as u32)
    }
}

impl Plan {
    pub fn build(gpu: &Gpu, pool: &mut Pool, recorder: Recorder) -> Result<Self> {
        let scratch = pool.assign(gpu, &recorder)?;
        let pipelines = gpu.pipelines(&recorder.dispatches.iter().map(|step| &step.variant).collect::<Vec<_>>())?;
        let mut params = vec![0; recorder.dispatches.len() * BINDING_ALIGNMENT / 4];
        for (slot, dispatch) in params.chunks_mut(BINDING_ALIGNMENT / 4).zip(&recorder.dispatches) {
            slot[..dispatch.params.len()].copy_from_slice(&dispatch.params);
        }
        let inputs = gpu.input_buffer(recorder.input_bytes + params.len() * 4)?;
        gpu.write(&inputs, recorder.input_bytes, bytemuck::cast_slice(&params))?;

        let mut plan = Self { steps: Vec::new(), inputs, fed: Vec::new(), last_run: None, scratch };
        for (index, (dispatch, pipeline)) in recorder.dispatches.into_iter().zip(pipelines).enumerate() {
            ensure!(dispatch.across <= 65535, Unsupported, "{} is too wide for one dispatch", dispatch.label);
            let offset = recorder.input_bytes + index * BINDING_ALIGNMENT;
            let params = Memory::Input(Input { offset, bytes: BINDING_ALIGNMENT });
            let buffers = [&params].into_iter().chain(&dispatch.memory).map(|memory| plan.binding(memory));
            let bindings = gpu.bind_group(&pipeline, buffers)?;
            plan.steps.push(Step {
                label: dispatch.label,
                pipeline,
                bindings,
                count: dispatch.count,
                flops_per_item: dispatch.flops_per_item,
                across: dispatch.across,
                per_group: dispatch.per_group,
            });
        }
        Ok(plan)
    }

    pub(super) fn buffer<'a>(&'a self, memory: &'a Memory) -> &'a Buffer {
        match memory {
            Memory::Scratch(index) => self.scratch[*index].as_ref().expect("a dispatch uses this memory"),
            Memory::Input(_) => &self.inputs,
            Memory::Fixed(buffer) => buffer,
        }
    }

    fn binding<'a>(&'a self, memory: &'a Memory) -> wgpu::BufferBinding<'a> {
        let (offset, size) = match memory {
            Memory::Input(input) => (input.offset as u64, NonZeroU64::new(input.bytes as u64)),
            _ => (0, None),
        };
        wgpu::BufferBinding { buffer: self.buffer(memory).raw(), offset, size }
    }
}

/// The counts and inputs of one run, which reach the GPU in one write.
#[derive(Clone, Default)]
pub struct Feed(pub(super) Vec<u8>);

impl Feed {
    pub fn set<T: bytemuck::Pod>(&mut self, input: Input, values: &[T]) {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        assert!(bytes.len() <= input.bytes, "the plan was built for fewer values");
        let end = input.offset + bytes.len();
        self.0.resize(self.0.len().max(end), 0);
        self.0[input.offset..end].copy_from_slice(bytes);
    }

    pub fn count(&mut self, count: Count, value: usize) {
        assert!(value <= count.capacity, "the plan was built for a smaller count");
        self.set(count.input, &[value as u32]);
    }

    pub(super) fn value_of(&self, count: Count) -> usize {
        bytemuck::pod_read_unaligned::<u32>(&self.0[count.input.offset..][..4]) as usize
    }
}
