//! A weight matrix on the GPU, in as many bindings as it needs.

use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::{Format, Storage};
use crate::error::Result;
use crate::gpu::{Buffer, Gpu};

/// Bytes converted at a time.
const CHUNK_BYTES: usize = 8 << 20;
/// At four rows a workgroup, more would not fit along a grid's axis.
const MAX_PART_ROWS: usize = 4 * 65528;

/// `[rows][width]`, both padded; a row for each output.
#[derive(Clone)]
pub struct Matrix {
    pub rows: usize,
    pub width: usize,
    pub storage: Storage,
    pub(super) parts: Vec<Part>,
}

#[derive(Clone)]
pub(super) struct Part {
    pub buffer: Buffer,
    pub first_row: usize,
    pub rows: usize,
}

impl Matrix {
    /// Calls `fill` on each row, zeroed, from several threads. Returns what those calls returned too.
    pub fn upload<T: Send>(
        gpu: &Gpu,
        [rows, width]: [usize; 2],
        storage: Storage,
        fill: impl Fn(usize, &mut [f32]) -> T + Sync,
    ) -> Result<(Self, Vec<T>)> {
        let row_bytes = width * storage.format.bytes();
        let part_rows = (gpu.capabilities.max_binding / row_bytes / 8 * 8).clamp(8, MAX_PART_ROWS);
        let chunk_rows = CHUNK_BYTES.div_ceil(row_bytes).min(rows);
        let mut chunk = vec![0u32; chunk_rows * row_bytes / 4];
        let (mut parts, mut results) = (Vec::new(), Vec::new());
        for first_row in (0..rows).step_by(part_rows) {
            let rows = part_rows.min(rows - first_row);
            let buffer = gpu.buffer(rows * row_bytes)?;
            for first in (0..rows).step_by(chunk_rows) {
                let chunk = &mut chunk[..chunk_rows.min(rows - first) * row_bytes / 4];
                let convert = |values: &mut Vec<f32>, (index, stored): (usize, &mut [u32])| {
                    values.fill(0.0);
                    let result = fill(first_row + first + index, values);
                    store(values, storage, stored);
                    result
                };
                let stored_rows = chunk.par_chunks_mut(row_bytes / 4).enumerate().with_min_len(64);
                results.par_extend(stored_rows.map_init(|| vec![0.0; width], convert));
                gpu.upload(&buffer, first * row_bytes, bytemuck::cast_slice(chunk))?;
            }
            parts.push(Part { buffer, first_row, rows });
        }
        Ok((Self { rows, width, storage, parts }, results))
    }
}

fn store(values: &mut [f32], storage: Storage, stored: &mut [u32]) {
    if storage.scale != 1.0 {
        values.iter_mut().for_each(|value| *value *= storage.scale);
    }
    match storage.format {
        Format::Full => stored.copy_from_slice(bytemuck::cast_slice(values)),
        Format::Half => bytemuck::cast_slice_mut::<_, f16>(stored).convert_from_f32_slice(values),
    }
}
