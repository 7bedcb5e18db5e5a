//! A recording made ready to run.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use super::placement::Placement;
use super::recorder::{BINDING_ALIGNMENT, Count, Dispatch, Input, Memory, Recorder};
use crate::error::{Result, ensure};
use crate::gpu::{Buffer, Gpu, Pipeline};

/// A fifth of a second on a GPU of 1 TFLOP/s. Drivers reset a GPU whose submission runs for seconds.
pub(super) const FLOPS_PER_SUBMISSION: f64 = 2e11;
const GRID_AXIS: usize = 65535;

pub struct Plan {
    pub(super) steps: Vec<Step>,
    /// The feed, and after it each step's `params`.
    pub(super) inputs: Buffer,
    /// What `inputs` holds, so that an unchanged feed is not sent again.
    pub(super) fed: Vec<u8>,
    /// The command buffer that last ran this plan.
    pub(super) last_run: Option<u64>,
    placement: Placement,
    scratch: Vec<Buffer>,
}

/// A dispatch, or if it is too long for a grid or a submission, a slice of it.
pub(super) struct Step {
    pub label: String,
    pipeline: Arc<Pipeline>,
    memory: Vec<Memory>,
    bindings: Option<wgpu::BindGroup>,
    count: Count,
    blocks: Range<usize>,
    flops_per_block: f64,
    across: usize,
    per_group: usize,
}

impl Step {
    /// The workgroups along y that this run needs.
    pub fn live_blocks(&self, feed: &Feed) -> usize {
        feed.value_of(self.count).div_ceil(self.per_group).min(self.blocks.end).saturating_sub(self.blocks.start)
    }

    pub fn flops(&self, feed: &Feed) -> f64 {
        self.live_blocks(feed) as f64 * self.flops_per_block
    }

    pub fn encode(&self, pass: &mut wgpu::ComputePass<'_>, feed: &Feed) {
        pass.set_pipeline(&self.pipeline.raw);
        pass.set_bind_group(0, self.bindings.as_ref(), &[]);
        pass.dispatch_workgroups(self.across as u32, self.live_blocks(feed) as u32, 1);
    }
}

impl Dispatch {
    fn flops_per_block(&self) -> f64 {
        self.flops_per_item * self.per_group.min(self.count.capacity) as f64
    }

    fn slices(&self) -> impl Iterator<Item = Range<usize>> {
        let size = ((FLOPS_PER_SUBMISSION / self.flops_per_block()) as usize).clamp(1, GRID_AXIS);
        (0..self.count.capacity.div_ceil(self.per_group)).step_by(size).map(move |first| first..first + size)
    }
}

impl Plan {
    /// A plan with scratch memory of its own.
    pub fn build(gpu: &Gpu, recorder: Recorder) -> Result<Self> {
        let mut plan = Self::unbound(gpu, recorder)?;
        let scratch = plan.scratch_sizes().iter().map(|&bytes| gpu.scratch(bytes)).collect::<Result<Vec<_>>>()?;
        plan.bind(gpu, &scratch)?;
        Ok(plan)
    }

    pub(super) fn unbound(gpu: &Gpu, recorder: Recorder) -> Result<Self> {
        let pipelines = gpu.pipelines(&recorder.dispatches.iter().map(|step| &step.variant).collect::<Vec<_>>())?;
        let compiled = recorder.dispatches.iter().zip(&pipelines);
        let slices: Vec<_> = compiled.flat_map(|pair| pair.0.slices().map(move |blocks| (pair, blocks))).collect();
        let mut params = vec![0; slices.len() * BINDING_ALIGNMENT / 4];
        for (slot, ((dispatch, _), blocks)) in params.chunks_mut(BINDING_ALIGNMENT / 4).zip(&slices) {
            slot[0] = blocks.start as u32;
            slot[1..=dispatch.params.len()].copy_from_slice(&dispatch.params);
        }
        let inputs = gpu.input_buffer(recorder.input_bytes + params.len() * 4)?;
        gpu.write(&inputs, recorder.input_bytes, bytemuck::cast_slice(&params))?;

        let mut steps = Vec::new();
        for (index, ((dispatch, pipeline), blocks)) in slices.into_iter().enumerate() {
            ensure!(dispatch.across <= GRID_AXIS, Unsupported, "{} is too wide for one dispatch", dispatch.label);
            let offset = recorder.input_bytes + index * BINDING_ALIGNMENT;
            let params = Memory::Input(Input { offset, bytes: BINDING_ALIGNMENT });
            steps.push(Step {
                label: dispatch.label.clone(),
                pipeline: Arc::clone(pipeline),
                memory: std::iter::once(params).chain(dispatch.memory.iter().cloned()).collect(),
                bindings: None,
                count: dispatch.count,
                blocks,
                flops_per_block: dispatch.flops_per_block(),
                across: dispatch.across,
                per_group: dispatch.per_group,
            });
        }
        let placement = Placement::new(&recorder);
        Ok(Self { steps, inputs, fed: Vec::new(), last_run: None, placement, scratch: Vec::new() })
    }

    pub(super) fn scratch_sizes(&self) -> &[usize] {
        &self.placement.sizes
    }

    /// `scratch` has a buffer of at least each of [`Self::scratch_sizes`].
    pub(super) fn bind(&mut self, gpu: &Gpu, scratch: &[Buffer]) -> Result<()> {
        self.scratch = scratch.to_vec();
        for index in 0..self.steps.len() {
            let Step { pipeline, memory, .. } = &self.steps[index];
            self.steps[index].bindings =
                Some(gpu.bind_group(pipeline, memory.iter().map(|memory| self.binding(memory)))?);
        }
        Ok(())
    }

    pub(super) fn unbind(&mut self) {
        self.scratch.clear();
        self.steps.iter_mut().for_each(|step| step.bindings = None);
    }

    pub(super) fn is_bound(&self) -> bool {
        self.steps.iter().all(|step| step.bindings.is_some())
    }

    pub(super) fn buffer<'a>(&'a self, memory: &'a Memory) -> &'a Buffer {
        match memory {
            Memory::Scratch(index) => {
                &self.scratch[self.placement.places[*index].expect("a dispatch uses this memory")]
            }
            Memory::Input(_) => &self.inputs,
            Memory::Fixed(buffer) => buffer,
            Memory::Texture(_) => unreachable!("textures hold only weights"),
        }
    }

    fn binding<'a>(&'a self, memory: &'a Memory) -> wgpu::BindingResource<'a> {
        let (offset, size) = match memory {
            Memory::Texture(texture) => return wgpu::BindingResource::TextureView(texture.view()),
            Memory::Input(input) => (input.offset as u64, NonZeroU64::new(input.bytes as u64)),
            _ => (0, None),
        };
        wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: self.buffer(memory).raw(), offset, size })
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

    fn value_of(&self, count: Count) -> usize {
        bytemuck::pod_read_unaligned::<u32>(&self.0[count.input.offset..][..4]) as usize
    }
}
