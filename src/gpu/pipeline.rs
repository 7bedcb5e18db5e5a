//! Compiling shader variants, once each.

use std::collections::HashSet;
use std::sync::Arc;

use rayon::prelude::*;

use super::{Access, Gpu, Texture, Variant, lock};
use crate::error::Result;

pub struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

impl Gpu {
    /// The pipeline of each variant. Those that are new compile in parallel.
    pub fn pipelines(&self, variants: &[&Variant]) -> Result<Vec<Arc<Pipeline>>> {
        let known = lock(&self.pipelines);
        let missing: HashSet<_> = variants.iter().copied().filter(|variant| !known.contains_key(variant)).collect();
        drop(known);
        let compiled: Vec<_> = missing
            .into_par_iter()
            .map(|variant| Ok((variant.clone(), self.compile(variant)?)))
            .collect::<Result<_>>()?;
        let mut known = lock(&self.pipelines);
        known.extend(compiled);
        Ok(variants.iter().map(|variant| Arc::clone(&known[variant])).collect())
    }

    /// Every variant compiled so far.
    #[cfg(any(test, feature = "harness"))]
    pub fn variants(&self) -> Vec<Variant> {
        lock(&self.pipelines).keys().cloned().collect()
    }

    fn compile(&self, variant: &Variant) -> Result<Arc<Pipeline>> {
        let label = Some(variant.shader);
        let rewrite = *lock(&self.rewrite);
        let source = wgpu::ShaderSource::Wgsl(rewrite(variant.source()?).into());
        let checks =
            if self.checked { wgpu::ShaderRuntimeChecks::checked() } else { wgpu::ShaderRuntimeChecks::unchecked() };
        let entries: Vec<_> = (0..).zip(&variant.bindings).map(|(index, (_, access))| entry(index, *access)).collect();
        self.count(|statistics| statistics.pipelines += 1);
        self.guard(|| {
            let descriptor = wgpu::ShaderModuleDescriptor { label, source };
            // SAFETY: the shaders are headwise's own. They index with sizes, ids and offsets that the host has
            // checked against the buffers, and each of their loops counts up to such a size.
            let module = unsafe { self.device.create_shader_module_trusted(descriptor, checks) };
            let layout =
                self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
            let pipeline_layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: &[Some(&layout)],
                immediate_size: 0,
            });
            let raw = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&pipeline_layout),
                module: &module,
                entry_point: Some("main"),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            });
            Arc::new(Pipeline { raw, layout })
        })
    }

    pub fn bind_group<'a>(
        &self,
        pipeline: &Pipeline,
        resources: impl IntoIterator<Item = wgpu::BindingResource<'a>>,
    ) -> Result<wgpu::BindGroup> {
        let entries: Vec<_> =
            (0..).zip(resources).map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }).collect();
        self.count(|statistics| statistics.bind_groups += 1);
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
        self.guard(|| self.device.create_bind_group(&descriptor))
    }
}

fn entry(binding: u32, access: Access) -> wgpu::BindGroupLayoutEntry {
    let buffer = |ty| wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
    let ty = match access {
        Access::Uniform => buffer(wgpu::BufferBindingType::Uniform),
        Access::Read | Access::Write => buffer(wgpu::BufferBindingType::Storage { read_only: access == Access::Read }),
        Access::Fetch => wgpu::BindingType::StorageTexture {
            access: wgpu::StorageTextureAccess::ReadOnly,
            format: Texture::FORMAT,
            view_dimension: wgpu::TextureViewDimension::D2,
        },
    };
    wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
}
