//! Which matrix-product kernel a shape gets, and with which tile.

use super::matrix::PANEL;
use crate::gpu::{Capabilities, Cooperative};
use crate::scheduler::{Count, Dispatch};

/// Up to here a product on a GPU is bound by reading the weights.
const FEW_ROWS: usize = 8;

#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: Count,
    pub columns: usize,
    pub eights: usize,
    /// Whether both operands are f16.
    pub halves: bool,
    /// The workgroups that share out the inner dimension of each tile.
    pub splits: usize,
}

/// Whether a product norms its input itself, in every workgroup. On a CPU that soon costs more than a dispatch.
pub fn fuses_norm(capabilities: &Capabilities, rows: Count) -> bool {
    rows.capacity <= if capabilities.software { 1 } else { FEW_ROWS }
}

pub fn dispatch(capabilities: &Capabilities, shape: Shape) -> Dispatch {
    match capabilities.cooperative {
        _ if capabilities.software => direct(shape),
        _ if shape.rows.capacity <= FEW_ROWS => matvec(shape),
        Some(matrices) if shape.halves => cooperative(matrices, capabilities.workgroup_bytes, shape),
        _ => tiled(shape),
    }
}

impl Shape {
    /// Splits a long inner dimension where tiles of a useful size would leave most of the GPU idle.
    pub fn split(self, capabilities: &Capabilities) -> Self {
        let tiles = self.workgroups([64; 2]);
        let is_tiled = !capabilities.software && self.rows.capacity > FEW_ROWS;
        // On a shorter one, the merge's dispatch costs what the split saves.
        if !is_tiled || self.eights < 256 || tiles >= 64 {
            return self;
        }
        let room = capabilities.max_binding / (self.rows.capacity * self.columns * 4);
        let splits = (192 / tiles).min(8).min(room).max(1);
        Self { splits: self.eights.div_ceil(Self { splits, ..self }.share()), ..self }
    }

    /// The eights of one split: a multiple of every kernel's step.
    pub fn share(self) -> usize {
        self.eights.div_ceil(self.splits).next_multiple_of(16)
    }

    fn across(self, tile_columns: usize) -> usize {
        self.columns.div_ceil(tile_columns) * self.splits
    }

    fn workgroups(self, [rows, columns]: [usize; 2]) -> usize {
        self.rows.capacity.div_ceil(rows) * self.across(columns)
    }

    /// Whether a tile leaves at least `workgroups` workgroups, with no rows to spare.
    fn fills(self, tile: [usize; 2], workgroups: usize) -> bool {
        tile[0] <= self.rows.capacity && self.workgroups(tile) >= workgroups
    }
}

fn direct(shape: Shape) -> Dispatch {
    const THREADS: usize = 8;
    // Few variants, since each takes a CPU driver a quarter of a second to compile.
    let rows = [1, 4].into_iter().find(|&rows| shape.rows.capacity <= rows).unwrap_or(16);
    Dispatch::new("matmul_direct", shape.rows)
        .grid(shape.columns.div_ceil(PANEL), rows)
        .constant("THREADS", THREADS)
        .constant("QUADS", PANEL / 4 / THREADS)
        .constant("ROWS", rows)
}

fn matvec(shape: Shape) -> Dispatch {
    // Many columns fill the GPU by themselves; with few, more threads share out each row of the weights.
    let wide = shape.columns >= 8192;
    let threads = if wide { 32 } else { shape.eights.next_power_of_two().clamp(32, 128) };
    let quads = if wide { 2 } else { 1 };
    Dispatch::new("matvec", shape.rows)
        .grid(shape.columns / (4 * quads), FEW_ROWS)
        .constant("THREADS", threads)
        .constant("ROWS", shape.rows.capacity)
        .constant("QUADS", quads)
        .constant("STEPS", shape.eights.div_ceil(threads).min(4 / quads))
}

fn tiled(shape: Shape) -> Dispatch {
    let tile = [[128, 128], [64, 64]].into_iter().find(|&tile| shape.fills(tile, 96)).unwrap_or([16, 64]);
    Dispatch::new("matmul_tiled", shape.rows)
        .grid(shape.across(tile[1]), tile[0])
        .constant("THREADS", 256)
        .constant("TILE_ROWS", tile[0])
        .constant("TILE_COLUMNS", tile[1])
        .constant("STEP", if tile[0] == 128 { 2 } else { 4 })
}

fn cooperative(matrices: Cooperative, workgroup_bytes: usize, shape: Shape) -> Dispatch {
    let side = matrices.size;
    let bytes = |fragments: usize, step: usize| {
        let operands = 2 * (2 * fragments * side) * (step * 8 + 8) * 2;
        operands + 4 * side * (fragments.min(2) * side + 4) * 4
    };
    // Small tiles take long steps, to have as many loads in flight as large ones.
    let (fragments, step) = [(4, 8, 128), (4, 4, 128), (2, 8, 64), (2, 4, 64), (1, 16, 0)]
        .into_iter()
        .filter(|&(fragments, step, _)| bytes(fragments, step) <= workgroup_bytes)
        .find(|&(fragments, _, workgroups)| workgroups == 0 || shape.fills([2 * fragments * side; 2], workgroups))
        .map_or((1, 8), |(fragments, step, _)| (fragments, step));
    let tile = 2 * fragments * side;
    with_matrices(Dispatch::new("matmul_cooperative", shape.rows), matrices)
        .grid(shape.across(tile), tile)
        .constant("FRAGMENTS", fragments)
        .constant("STEP", step.min(shape.eights.next_power_of_two().max(side / 8)))
}

/// Sets up a kernel of four subgroups that includes `shared/cooperative.wgsl`.
pub fn with_matrices(dispatch: Dispatch, matrices: Cooperative) -> Dispatch {
    dispatch
        .constant("THREADS", 4 * matrices.subgroup)
        .constant("SIDE", matrices.size)
        .constant("scalar_tiles", matrices.scalar_tiles)
}
