//! Read-only data in a texture, for drivers that fetch a 16-byte texel faster than 16 bytes of a buffer.

use std::sync::Arc;

use super::Gpu;
use super::memory::Held;
use crate::error::Result;

/// Its bytes run along one line of texels after another.
#[derive(Clone)]
pub struct Texture(Arc<(wgpu::TextureView, Held)>);

impl Texture {
    pub(super) const FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::Rgba32Uint;
    pub const TEXEL_BYTES: usize = 16;
    pub const LINE_TEXELS: usize = 2048;
    pub const LINE_BYTES: usize = Self::LINE_TEXELS * Self::TEXEL_BYTES;
    /// WebGPU promises 8,192 lines.
    pub const MAX_BYTES: usize = 8192 * Self::LINE_BYTES;

    pub fn view(&self) -> &wgpu::TextureView {
        &self.0.0
    }
}

impl Gpu {
    pub fn texture(&self, bytes: usize) -> Result<Texture> {
        let width = (bytes / Texture::TEXEL_BYTES).min(Texture::LINE_TEXELS);
        let height = bytes.div_ceil(Texture::LINE_BYTES);
        let held = self.hold(width * height * Texture::TEXEL_BYTES)?;
        let descriptor = wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d { width: width as u32, height: height as u32, depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: Texture::FORMAT,
            usage: wgpu::TextureUsages::STORAGE_BINDING | wgpu::TextureUsages::COPY_DST,
            view_formats: &[],
            texture_binding_view_dimension: None,
        };
        let view = self.guard(|| self.device.create_texture(&descriptor).create_view(&Default::default()))?;
        Ok(Texture(Arc::new((view, held))))
    }

    /// As [`Self::upload`]. `offset` and the length of `bytes` are whole texels.
    pub fn upload_texels(&self, texture: &Texture, mut offset: usize, mut bytes: &[u8]) -> Result<()> {
        let total = bytes.len();
        // A write is a rectangle: the rest of a line, whole lines, or the start of one.
        while !bytes.is_empty() {
            let (line, within) = (offset / Texture::LINE_BYTES, offset % Texture::LINE_BYTES);
            let width = bytes.len().min(Texture::LINE_BYTES - within);
            let height = if within == 0 { bytes.len() / width } else { 1 };
            let target = wgpu::TexelCopyTextureInfo {
                origin: wgpu::Origin3d { x: (within / Texture::TEXEL_BYTES) as u32, y: line as u32, z: 0 },
                ..texture.view().texture().as_image_copy()
            };
            let layout = wgpu::TexelCopyBufferLayout { bytes_per_row: Some(width as u32), ..Default::default() };
            let size = wgpu::Extent3d {
                width: (width / Texture::TEXEL_BYTES) as u32,
                height: height as u32,
                depth_or_array_layers: 1,
            };
            let (rectangle, rest) = bytes.split_at(width * height);
            self.guard(|| self.queue.write_texture(target, rectangle, layout, size))?;
            (offset, bytes) = (offset + rectangle.len(), rest);
        }
        self.release_staging(total)
    }
}
