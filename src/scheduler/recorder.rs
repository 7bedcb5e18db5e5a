//! Describing work, with no device at hand.

use crate::gpu::{Access, Buffer, Capabilities, Texture, Variant};

/// Bindings start on multiples of this on every adapter.
pub const BINDING_ALIGNMENT: usize = 256;

#[derive(Clone)]
pub enum Memory {
    /// Lives from its first use in the plan to its last.
    Scratch(usize),
    Input(Input),
    /// Outlives the plan: weights, caches.
    Fixed(Buffer),
    Texture(Texture),
}

/// A range of the one buffer that the host fills before a run.
#[derive(Debug, Clone, Copy)]
pub struct Input {
    pub(super) offset: usize,
    pub(super) bytes: usize,
}

/// A number of rows, tiles or items that is known only when the plan runs.
#[derive(Debug, Clone, Copy)]
pub struct Count {
    pub(super) input: Input,
    pub capacity: usize,
}

impl From<&Buffer> for Memory {
    fn from(buffer: &Buffer) -> Self {
        Self::Fixed(buffer.clone())
    }
}

impl From<&Memory> for Memory {
    fn from(memory: &Memory) -> Self {
        memory.clone()
    }
}

impl From<Input> for Memory {
    fn from(input: Input) -> Self {
        Self::Input(input)
    }
}

/// One launch of a shader, on a grid of `across` × ⌈`count` / `per_group`⌉ workgroups.
#[derive(Clone)]
pub struct Dispatch {
    pub variant: Variant,
    pub(super) label: String,
    /// One for each binding after `params`.
    pub(super) memory: Vec<Memory>,
    pub(super) params: Vec<u32>,
    pub(super) count: Count,
    pub(super) across: usize,
    pub(super) per_group: usize,
    pub(super) flops_per_item: f64,
}

impl Dispatch {
    /// Starts with one workgroup for each of `count`.
    pub fn new(shader: &'static str, count: Count) -> Self {
        let bindings = vec![("params", Access::Uniform), ("count", Access::Uniform)];
        Self {
            variant: Variant { shader, bindings, ..Variant::default() },
            label: shader.to_owned(),
            memory: vec![count.input.into()],
            params: Vec::new(),
            count,
            across: 1,
            per_group: 1,
            flops_per_item: 0.0,
        }
    }

    pub fn grid(self, across: usize, per_group: usize) -> Self {
        Self { across, per_group, ..self }
    }

    /// Tells the scheduler where to cut submissions.
    pub fn flops_per_item(self, flops: usize) -> Self {
        Self { flops_per_item: flops as f64, ..self }
    }

    /// Tells this launch from others of its shader in a profile.
    pub fn detail(self, detail: impl std::fmt::Display) -> Self {
        Self { label: format!("{} {detail}", self.label), ..self }
    }

    /// A value that is compiled into the shader.
    pub fn constant(mut self, name: &'static str, value: impl Into<minijinja::Value>) -> Self {
        self.variant.constants.insert(name, value.into());
        self
    }

    /// A field of the shader's `params`. Launches that differ only in these share a pipeline.
    pub fn integer(mut self, name: &'static str, value: usize) -> Self {
        self.variant.params.push((name, "u32"));
        self.params.push(value as u32);
        self
    }

    /// As [`Self::integer`].
    pub fn float(mut self, name: &'static str, value: f32) -> Self {
        self.variant.params.push((name, "f32"));
        self.params.push(value.to_bits());
        self
    }

    pub fn read(self, name: &'static str, memory: impl Into<Memory>) -> Self {
        self.bind(name, Access::Read, memory.into())
    }

    pub fn write(self, name: &'static str, memory: impl Into<Memory>) -> Self {
        self.bind(name, Access::Write, memory.into())
    }

    pub fn fetch(self, name: &'static str, texture: &Texture) -> Self {
        self.bind(name, Access::Fetch, Memory::Texture(texture.clone()))
    }

    /// Applies `extend` if there is a value.
    pub fn with<T>(self, value: Option<T>, extend: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => extend(self, value),
            None => self,
        }
    }

    fn bind(mut self, name: &'static str, access: Access, memory: Memory) -> Self {
        self.variant.bindings.push((name, access));
        self.memory.push(memory);
        self
    }
}

#[derive(Clone)]
pub struct Recorder {
    pub capabilities: Capabilities,
    pub dispatches: Vec<Dispatch>,
    pub(super) scratch_bytes: Vec<usize>,
    pub(super) input_bytes: usize,
    pub(super) outputs: Vec<usize>,
    pub(super) carried: Option<usize>,
}

impl Recorder {
    pub fn new(capabilities: Capabilities) -> Self {
        Self {
            capabilities,
            dispatches: Vec::new(),
            scratch_bytes: Vec::new(),
            input_bytes: 0,
            outputs: Vec::new(),
            carried: None,
        }
    }

    pub fn scratch(&mut self, bytes: usize) -> Memory {
        self.scratch_bytes.push(bytes);
        Memory::Scratch(self.scratch_bytes.len() - 1)
    }

    /// Room for `capacity` values from the host.
    pub fn input<T>(&mut self, capacity: usize) -> Input {
        let input = Input { offset: self.input_bytes, bytes: (capacity.max(1) * size_of::<T>()).next_multiple_of(16) };
        self.input_bytes += input.bytes.next_multiple_of(BINDING_ALIGNMENT);
        input
    }

    pub fn count(&mut self, capacity: usize) -> Count {
        Count { input: self.input::<u32>(1), capacity }
    }

    /// Keeps `memory` intact to the end of the plan, for reading back.
    pub fn output(&mut self, memory: Memory) -> Memory {
        if let Memory::Scratch(index) = memory {
            self.outputs.push(index);
        }
        memory
    }

    /// The one value that passes from a plan to those that run after it in its pool. Those ask for it with no bytes.
    pub fn carried(&mut self, bytes: usize) -> Memory {
        self.carried = Some(self.scratch_bytes.len());
        let memory = self.scratch(bytes);
        self.output(memory)
    }

    pub fn push(&mut self, dispatch: Dispatch) {
        self.dispatches.push(dispatch.constant("subgroups", self.capabilities.subgroups));
    }
}
