//! Fused attention, in all its variants.

use super::product::with_matrices;
use super::{Format, Storage, Tensor, padded, threads};
use crate::gpu::{Buffer, Capabilities, Cooperative};
use crate::scheduler::{Count, Dispatch, Memory, Recorder};

/// Adjacent queries of one sequence. Mirrors `shared/attention.wgsl`.
#[derive(Debug, Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Tile {
    pub first_row: u32,
    pub rows: u32,
    /// For sparse attention: the entries of the same list that hold its spans of keys.
    pub first_span: u32,
    pub spans: u32,
}

impl Tile {
    pub fn max_rows(capabilities: &Capabilities) -> usize {
        threads(capabilities, 32)
    }

    pub fn span(keys: std::ops::Range<usize>) -> Self {
        Self { first_row: keys.start as u32, rows: keys.end as u32, ..Self::default() }
    }
}

#[derive(Clone)]
pub struct Tiles {
    pub count: Count,
    pub list: Memory,
    /// No sequence, and no source of one, has more keys.
    pub keys: usize,
}

#[derive(Clone)]
pub enum Queries {
    Tiled(Tiles),
    /// One query a sequence, with at most this many keys.
    Single {
        keys: usize,
    },
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Visibility {
    pub causal: bool,
    /// The greatest distance to a visible key.
    pub window: Option<usize>,
    /// Whether tiles list their spans.
    pub sparse: bool,
}

#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub cache: &'a Memory,
    pub storage: Storage,
    /// Maps a row's addresses to slots. Without it they are slots already.
    pub slots: Option<&'a Memory>,
    /// Whether a row's keys are those of its source rather than its own.
    pub of_source: bool,
}

/// Tables with a row for each distance from `-reach` to `reach`; distances beyond are clipped.
#[derive(Clone)]
pub enum Relative {
    /// A logit for each head.
    Bias { reach: usize, table: Buffer },
    /// A table of vectors for keys, then one for values, scaled as the queries are.
    /// With `queries`, the first is added to the queries too.
    Vectors { reach: usize, table: Buffer, keys: bool, queries: bool, values: bool },
}

#[derive(Clone, Copy)]
pub struct Attention<'a> {
    pub queries: &'a Tensor,
    pub keys: Keys<'a>,
    pub rows: &'a Memory,
    pub heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
    pub scale: f32,
    pub visibility: Visibility,
    pub relative: Option<&'a Relative>,
    /// Rows of the table for each query and key, in place of distances.
    pub relations: Option<&'a Memory>,
}

impl Attention<'_> {
    fn pieces(&self) -> usize {
        padded(self.head_size) / 8
    }

    /// The output, which is stored as the values are.
    pub fn run(&self, plan: &mut Recorder, queries: &Queries) -> Tensor {
        let out = Tensor::scratch(plan, self.queries.rows, self.queries.width, self.keys.storage);
        match queries {
            Queries::Tiled(tiles) => self.run_tiles(plan, tiles, &out),
            Queries::Single { keys } => {
                self.run_rows(plan, self.visibility.window.map_or(*keys, |w| (w + 1).min(*keys)), &out)
            }
        }
        out
    }

    /// The weights of a batch that is one whole sequence with at most `keys` keys: `[head][query][key]`.
    pub fn map(&self, plan: &mut Recorder, tiles: &Tiles, keys: usize) -> Memory {
        let queries = self.queries.rows.capacity;
        let out = plan.scratch(self.heads * queries * keys * 4);
        let dispatch = self.tiled(plan, "attention_map", tiles).integer("queries", queries).write("out", &out);
        plan.push(dispatch);
        plan.output(out)
    }

    fn run_tiles(&self, plan: &mut Recorder, tiles: &Tiles, out: &Tensor) {
        let capabilities = plan.capabilities;
        let matrices = capabilities.cooperative.filter(|_| self.keys.storage.format == Format::Half);
        let dispatch = match matrices.and_then(|matrices| Some((matrices, self.key_block(&capabilities, matrices)?))) {
            Some((matrices, keys)) => with_matrices(self.tiled(plan, "attention_cooperative", tiles), matrices)
                .constant("stored", "Halves")
                .constant("QUERIES", Tile::max_rows(&capabilities))
                .constant("KEYS", keys)
                .constant("HEAD", self.head_size.next_multiple_of(matrices.size)),
            None => self.tiled(plan, "attention_tiles", tiles),
        };
        plan.push(dispatch.write("out", &out.memory));
    }

    /// The most keys that fit in workgroup memory at a time.
    fn key_block(&self, capabilities: &Capabilities, matrices: Cooperative) -> Option<usize> {
        let (queries, head) = (Tile::max_rows(capabilities), self.head_size.next_multiple_of(matrices.size));
        // Each of the threads that share a query takes at least four keys.
        [64, 32, 16].into_iter().filter(|&keys| keys * queries >= 16 * matrices.subgroup).find(|&keys| {
            let halves = (queries + keys) * (head + 8) + queries * (keys + 8);
            halves * 2 + queries * (keys.max(head) + 4) * 4 <= capabilities.workgroup_bytes
        })
    }

    fn tiled(&self, plan: &Recorder, shader: &'static str, tiles: &Tiles) -> Dispatch {
        let rows = Tile::max_rows(&plan.capabilities);
        let keys = match self.visibility {
            Visibility { window: Some(window), .. } => tiles.keys.min(2 * window + rows),
            Visibility { sparse: true, .. } => tiles.keys.min(1024),
            Visibility { .. } => tiles.keys,
        };
        self.bind(Dispatch::new(shader, tiles.count))
            .grid(self.heads, 1)
            .flops_per_item(4 * rows * self.queries.width * keys)
            .constant("THREADS", rows)
            .constant("sparse", self.visibility.sparse)
            .read("tiles", &tiles.list)
    }

    fn run_rows(&self, plan: &mut Recorder, keys: usize, out: &Tensor) {
        let (rows, pieces) = (self.queries.rows, self.pieces());
        let (software, group) = (plan.capabilities.software, self.heads / self.key_heads);
        // Up to four heads read their keys and values together, unless the GPU needs them apart to be full.
        let together = software || rows.capacity * self.key_heads * (keys / 256).max(1) >= 256;
        let bundles = if together { group.div_ceil(4) } else { group };
        let workgroups = rows.capacity * self.key_heads * bundles;
        // Without subgroups, 256 threads for several heads would need over 16 KiB of workgroup memory.
        let many = if together && !plan.capabilities.subgroups { 128 } else { 256 };
        let threads = threads(&plan.capabilities, if workgroups <= 128 { many } else { 64 });
        // Split the keys until the device is full, but only where that saves more than the merge costs.
        let full = if software { 32 } else { 512 };
        let splits = if keys <= 512 { 1 } else { (full / workgroups).clamp(1, keys / 256) };
        let dispatch = self
            .bind(Dispatch::new("attention_rows", rows))
            .grid(self.key_heads * bundles * splits, 1)
            .constant("HEADS", group.div_ceil(bundles))
            .integer("bundles", bundles)
            .flops_per_item(4 * self.queries.width * keys)
            .constant("THREADS", threads.max(pieces.next_power_of_two()))
            .integer("splits", splits);
        if splits == 1 {
            return plan.push(dispatch.write("out", &out.memory));
        }
        let shares = plan.scratch(rows.capacity * self.heads * splits * pieces * 32);
        let log_sums = plan.scratch(rows.capacity * self.heads * splits * 4);
        plan.push(dispatch.write("out", &shares).write("log_sums", &log_sums));
        let merge = Dispatch::new("attention_merge", rows)
            .grid((self.heads * pieces).div_ceil(32), 1)
            .constant("THREADS", 32)
            .constant("operand", out.storage.format.name())
            .integer("heads", self.heads)
            .integer("pieces", pieces)
            .integer("splits", splits);
        plan.push(merge.read("shares", shares).read("log_sums", log_sums).write("out", &out.memory));
    }

    /// Binds what `shared/attention.wgsl` needs.
    fn bind(&self, dispatch: Dispatch) -> Dispatch {
        let format = self.keys.storage.format.name();
        let dispatch = dispatch
            .constant("PIECES", self.pieces())
            .constant("operand", format)
            .constant("stored", format!("{format}8"))
            .constant("keys", if self.keys.of_source { "source" } else { "own" })
            .constant("causal", self.visibility.causal)
            .integer("heads", self.heads)
            .integer("key_heads", self.key_heads)
            .integer("group_size", self.heads / self.key_heads)
            .float("scale", self.scale / self.queries.storage.scale / self.keys.storage.scale)
            .read("rows", self.rows)
            .read("queries", &self.queries.memory)
            .read("cache", self.keys.cache)
            .with(self.visibility.window, |dispatch, window| {
                dispatch.constant("windowed", true).integer("window", window)
            })
            .with(self.keys.slots, |dispatch, slots| dispatch.read("slots", slots));
        match self.relative {
            None => dispatch,
            Some(Relative::Bias { reach, table }) => dispatch.integer("reach", *reach).read("bias", table),
            Some(Relative::Vectors { reach, table, keys, queries, values }) => dispatch
                .constant("relative_keys", *keys)
                .constant("relative_queries", *queries)
                .constant("relative_values", *values)
                .integer("reach", *reach)
                .read("relative", table)
                .with(self.relations, |dispatch, relations| dispatch.read("relations", relations)),
        }
    }
}

/// Linformer's projections along the sequence: `[head, if per_head][position][slot, padded]`.
pub struct Mixes {
    pub slots: usize,
    pub positions: usize,
    pub per_head: bool,
    pub keys: Buffer,
    pub values: Buffer,
}

/// Mixes the keys and values of each of `sequences` (first row, length) into `mixes.slots` slots.
pub fn project_keys(
    plan: &mut Recorder,
    attention: &Attention<'_>,
    count: Count,
    sequences: &Memory,
    mixes: &Mixes,
) -> Memory {
    let (pieces, format) = (attention.pieces(), attention.keys.storage.format);
    let slot_eights = 2 * attention.key_heads * pieces;
    let out = plan.scratch(count.capacity * mixes.slots * slot_eights * 8 * format.bytes());
    let (quads, threads) = (padded(mixes.slots) / 4, (mixes.slots / 4).next_power_of_two().clamp(8, 64));
    let at_once = if pieces.is_multiple_of(2) { 2 } else { 1 };
    let dispatch = Dispatch::new("project_keys", count)
        .grid(slot_eights / at_once * quads.div_ceil(threads), 1)
        .flops_per_item(16 * slot_eights * mixes.slots * mixes.positions)
        .constant("THREADS", threads)
        .constant("PIECES_AT_ONCE", at_once)
        .constant("operand", format.name())
        .integer("heads", attention.key_heads)
        .integer("pieces", pieces)
        .integer("slots", mixes.slots)
        .integer("quads", quads)
        .integer("head_stride", if mixes.per_head { mixes.positions * quads } else { 0 })
        .read("sequences", sequences)
        .read("cache", attention.keys.cache)
        .read("key_mixes", &mixes.keys)
        .read("value_mixes", &mixes.values)
        .write("out", &out);
    plan.push(dispatch);
    out
}
