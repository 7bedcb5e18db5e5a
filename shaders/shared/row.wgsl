// One token of a batch. Mirrors `kernels::Row`, which explains the fields.
struct Row {
    token: u32,
    position: u32,
    embedded_position: u32,
    segment: u32,
    slot: u32,
    own_at: u32,
    own_count: u32,
    source_at: u32,
    source_count: u32,
    relations_at: u32,
}
