//! Buffers: creating, filling and reading them.

use std::sync::{Arc, mpsc};

use wgpu::BufferUsages;

use super::memory::{Held, UPLOAD_BYTES};
use super::{Gpu, lock};
use crate::error::{Result, ensure, error};

/// A shared handle to a buffer.
#[derive(Clone)]
pub struct Buffer(Arc<(wgpu::Buffer, Held)>);

impl Buffer {
    pub fn raw(&self) -> &wgpu::Buffer {
        &self.0.0
    }

    pub fn size(&self) -> usize {
        self.raw().size() as usize
    }
}

const IDLE_READBACKS: usize = 32;

impl Gpu {
    fn allocate(&self, bytes: usize, usage: BufferUsages) -> Result<Buffer> {
        // Whole 32-byte elements, the widest that a shader declares.
        let size = bytes.max(1).next_multiple_of(32);
        let held = self.hold(size)?;
        let descriptor = wgpu::BufferDescriptor { label: None, size: size as u64, usage, mapped_at_creation: false };
        Ok(Buffer(Arc::new((self.guard(|| self.device.create_buffer(&descriptor))?, held))))
    }

    /// A buffer that shaders can bind whole.
    pub fn buffer(&self, bytes: usize) -> Result<Buffer> {
        let limit = self.capabilities.max_binding;
        ensure!(bytes <= limit, OutOfMemory, "a buffer of {bytes} bytes is needed, and this GPU binds at most {limit}");
        self.allocate(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    /// A buffer that the host fills, and whose ranges shaders bind as uniforms or storage.
    pub fn input_buffer(&self, bytes: usize) -> Result<Buffer> {
        self.allocate(bytes, BufferUsages::UNIFORM | BufferUsages::STORAGE | BufferUsages::COPY_DST)
    }

    pub fn query_buffer(&self, bytes: usize) -> Result<Buffer> {
        self.allocate(bytes, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)
    }

    /// Working memory, which kernels must write before they read it.
    pub fn scratch(&self, bytes: usize) -> Result<Buffer> {
        let buffer = self.buffer(bytes)?;
        if self.poisoned {
            // All ones is NaN as f32 and as f16.
            self.upload(&buffer, 0, &vec![u8::MAX; buffer.size()])?;
        }
        Ok(buffer)
    }

    pub fn constant<T: bytemuck::Pod>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.buffer(size_of_val(values))?;
        self.upload(&buffer, 0, bytemuck::cast_slice(values))?;
        Ok(buffer)
    }

    /// Queues a write, which lands before the next submission.
    pub fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        self.guard(|| self.queue.write_buffer(buffer.raw(), offset as u64, bytes))
    }

    /// Writes any amount of data with bounded staging memory.
    pub fn upload(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        for (index, piece) in bytes.chunks(UPLOAD_BYTES).enumerate() {
            self.write(buffer, offset + index * UPLOAD_BYTES, piece)?;
            self.release_staging(piece.len())?;
        }
        Ok(())
    }

    /// Records a copy of the start of `source` to the host.
    pub fn read_back(&self, encoder: &mut wgpu::CommandEncoder, source: &Buffer, bytes: usize) -> Result<Readback> {
        let size = bytes.max(4096).next_power_of_two();
        let mut idle = lock(&self.idle_readbacks);
        let reused = idle.iter().position(|buffer| buffer.size() == size).map(|index| idle.remove(index));
        drop(idle);
        let buffer = reused.map_or_else(|| self.allocate(size, BufferUsages::MAP_READ | BufferUsages::COPY_DST), Ok)?;
        let (sender, mapped) = mpsc::channel();
        encoder.copy_buffer_to_buffer(source.raw(), 0, buffer.raw(), 0, bytes as u64);
        encoder.map_buffer_on_submit(buffer.raw(), wgpu::MapMode::Read, .., move |result| {
            // Nobody listens once a call is cancelled.
            let _ = sender.send(result);
        });
        Ok(Readback { buffer, bytes, mapped })
    }
}

/// Data on its way to the host.
pub struct Readback {
    buffer: Buffer,
    bytes: usize,
    mapped: mpsc::Receiver<std::result::Result<(), wgpu::BufferAsyncError>>,
}

impl Readback {
    /// Takes the data. Its submission must have finished.
    pub fn take<T: bytemuck::Pod>(self, gpu: &Gpu) -> Result<Vec<T>> {
        // Another thread's poll may still be running the callback.
        let mapped = matches!(self.mapped.recv(), Ok(Ok(())));
        let values = gpu.guard(|| {
            let view = mapped.then(|| self.buffer.raw().get_mapped_range(..).ok())??;
            let values = bytemuck::pod_collect_to_vec(&view[..self.bytes]);
            drop(view);
            self.buffer.raw().unmap();
            Some(values)
        })?;
        let values = values.ok_or_else(|| error!(Gpu, "a result could not be read back"))?;
        let mut idle = lock(&gpu.idle_readbacks);
        if idle.len() == IDLE_READBACKS {
            idle.remove(0);
        }
        idle.push(self.buffer);
        Ok(values)
    }
}
