//! Cutting sequences into the tiles of queries that attention kernels take.

use super::blocks::BlockPattern;
use crate::gpu::Capabilities;
use crate::kernels::Tile;

pub struct TileList {
    tile_rows: usize,
    blocks: Option<BlockPattern>,
    tiles: Vec<Tile>,
    spans: Vec<Tile>,
}

impl TileList {
    pub fn new(capabilities: &Capabilities, blocks: Option<BlockPattern>) -> Self {
        Self { tile_rows: Tile::max_rows(capabilities), blocks, tiles: Vec::new(), spans: Vec::new() }
    }

    /// No tile crosses a sequence or a sparse block, so all its queries share their keys.
    pub fn push(&mut self, first_row: usize, length: usize) {
        let block_size = self.blocks.map_or(length, |blocks| blocks.size);
        for start in (0..length).step_by(block_size) {
            let first_span = self.spans.len() as u32;
            let spans = self.blocks.iter().flat_map(|blocks| blocks.spans(start / block_size, length));
            self.spans.extend(spans.map(Tile::span));
            let (spans, end) = (self.spans.len() as u32 - first_span, length.min(start + block_size));
            self.tiles.extend((start..end).step_by(self.tile_rows).map(|first| Tile {
                first_row: (first_row + first) as u32,
                rows: self.tile_rows.min(end - first) as u32,
                first_span,
                spans,
            }));
        }
    }

    pub fn count(&self) -> usize {
        self.tiles.len()
    }

    /// The tiles, then their spans.
    pub fn entries(&self) -> Vec<Tile> {
        let spans_at = self.tiles.len() as u32;
        let tiles = self.tiles.iter().map(|tile| Tile { first_span: spans_at + tile.first_span, ..*tile });
        tiles.chain(self.spans.iter().copied()).collect()
    }
}
