//! A weight matrix on the GPU, in as many bindings as it needs.

use std::ops::Range;

use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::{Format, Storage};
use crate::error::Result;
use crate::gpu::{Buffer, Capabilities, Gpu, Texture};
use crate::scheduler::Dispatch;

/// Bytes converted at a time.
const CHUNK_BYTES: usize = 8 << 20;
/// At four rows a workgroup, more would not fit along a grid's axis.
const MAX_PART_ROWS: usize = 4 * 65528;
/// The rows that one workgroup of a CPU reads side by side.
pub(super) const PANEL: usize = 64;

/// Sixteen bytes of a row.
type Piece = [u32; 4];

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
    values: Values,
    pub first_row: usize,
    pub rows: usize,
}

#[derive(Clone)]
enum Values {
    /// `[row][piece]`.
    Rows(Buffer),
    /// `[panel][piece][row of the panel]`, for a CPU. Its driver gathers a buffer four bytes at a time, but fetches a
    /// texel whole, and this order makes those fetches one stream.
    Panels(Texture),
}

impl Matrix {
    /// Calls `fill` on each row, zeroed, from several threads. Returns what those calls returned too.
    pub fn upload<T: Send>(
        gpu: &Gpu,
        capabilities: &Capabilities,
        [rows, width]: [usize; 2],
        storage: Storage,
        fill: impl Fn(usize, &mut [f32]) -> T + Sync,
    ) -> Result<(Self, Vec<T>)> {
        let (row_bytes, max_binding) = (width * storage.format.bytes(), capabilities.max_binding);
        let (panel, max_bytes) =
            if capabilities.software { (PANEL, max_binding.min(Texture::MAX_BYTES)) } else { (1, max_binding) };
        let (pieces, unit) = (row_bytes / size_of::<Piece>(), panel.max(8));
        let part_rows = ((max_bytes / row_bytes).min(MAX_PART_ROWS) / unit).max(1) * unit;
        let chunk_rows = CHUNK_BYTES.div_ceil(row_bytes).min(rows).next_multiple_of(panel);
        let mut chunk = vec![Piece::default(); chunk_rows * pieces];
        let (mut parts, mut results) = (Vec::new(), Vec::new());
        for first_row in (0..rows).step_by(part_rows) {
            let end = rows.min(first_row + part_rows);
            let bytes = (end - first_row).next_multiple_of(panel) * row_bytes;
            let values = if capabilities.software {
                Values::Panels(gpu.texture(bytes)?)
            } else {
                Values::Rows(gpu.buffer(bytes)?)
            };
            for first in (first_row..end).step_by(chunk_rows) {
                let chunk_end = end.min(first + chunk_rows);
                let chunk = &mut chunk[..(chunk_end - first).next_multiple_of(panel) * pieces];
                let convert = |(index, out): (usize, &mut [Piece])| {
                    let start = first + index * PANEL;
                    lay_out(start..chunk_end.min(start + PANEL), width, storage, panel, &fill, out)
                };
                results.par_extend(chunk.par_chunks_mut(PANEL * pieces).enumerate().flat_map_iter(convert));
                values.upload(gpu, (first - first_row) * row_bytes, bytemuck::cast_slice(chunk))?;
            }
            parts.push(Part { values, first_row, rows: end - first_row });
        }
        Ok((Self { rows, width, storage, parts }, results))
    }

    /// Binds a part as `weights`, or as what `shared/panels.wgsl` needs.
    pub(super) fn bind(&self, part: &Part, dispatch: Dispatch) -> Dispatch {
        let dispatch = dispatch.constant("weight", self.storage.format.name());
        match &part.values {
            Values::Rows(buffer) => dispatch.read("weights", buffer),
            Values::Panels(texture) => {
                dispatch.constant("PANEL", PANEL).constant("LINE_TEXELS", Texture::LINE_TEXELS).fetch("panels", texture)
            }
        }
    }
}

impl Values {
    fn upload(&self, gpu: &Gpu, offset: usize, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Rows(buffer) => gpu.upload(buffer, offset, bytes),
            Self::Panels(texture) => gpu.upload_texels(texture, offset, bytes),
        }
    }
}

/// Writes `rows` to `out` in panels of `panel` rows. Panels of one are plain rows.
fn lay_out<T>(
    rows: Range<usize>,
    width: usize,
    storage: Storage,
    panel: usize,
    fill: impl Fn(usize, &mut [f32]) -> T,
    out: &mut [Piece],
) -> Vec<T> {
    let pieces = width * storage.format.bytes() / size_of::<Piece>();
    let (mut values, mut stored) = (vec![0.0; width], vec![Piece::default(); pieces]);
    let convert = |(at, row): (usize, usize)| {
        values.fill(0.0);
        let result = fill(row, &mut values);
        store(&mut values, storage, &mut stored);
        let places = out[at / panel * panel * pieces + at % panel..].iter_mut().step_by(panel);
        places.zip(&stored).for_each(|(place, piece)| *place = *piece);
        result
    };
    rows.enumerate().map(convert).collect()
}

fn store(values: &mut [f32], storage: Storage, stored: &mut [Piece]) {
    if storage.scale != 1.0 {
        values.iter_mut().for_each(|value| *value *= storage.scale);
    }
    match storage.format {
        Format::Full => stored.copy_from_slice(bytemuck::cast_slice(values)),
        Format::Half => bytemuck::cast_slice_mut::<_, f16>(stored).convert_from_f32_slice(values),
    }
}
