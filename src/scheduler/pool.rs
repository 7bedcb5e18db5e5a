//! Scratch buffers, reused within a plan by lifetime and shared between plans.

use super::recorder::{Memory, Recorder};
use crate::error::Result;
use crate::gpu::{Buffer, Gpu};

/// The scratch buffers of plans that never run at the same time.
#[derive(Default)]
pub struct Pool {
    /// Smallest first.
    buffers: Vec<Buffer>,
}

impl Pool {
    /// A buffer for each scratch memory that the recorder's dispatches use.
    pub(super) fn assign(&mut self, gpu: &Gpu, recorder: &Recorder) -> Result<Vec<Option<Buffer>>> {
        let (sizes, places) = pack(&recorder.scratch_bytes, &lifetimes(recorder));
        let mut unused = self.buffers.clone();
        let mut buffers = Vec::with_capacity(sizes.len());
        for size in sizes {
            buffers.push(match unused.iter().position(|buffer| buffer.size() >= size) {
                Some(index) => unused.remove(index),
                None => {
                    let buffer = gpu.scratch(size)?;
                    self.buffers.insert(self.buffers.partition_point(|other| other.size() < size), buffer.clone());
                    buffer
                }
            });
        }
        Ok(places.into_iter().map(|place| place.map(|place| buffers[place].clone())).collect())
    }
}

/// The first and last dispatch that needs each scratch memory.
fn lifetimes(recorder: &Recorder) -> Vec<Option<(usize, usize)>> {
    let mut lifetimes = vec![None; recorder.scratch_bytes.len()];
    for (step, dispatch) in recorder.dispatches.iter().enumerate() {
        for memory in &dispatch.memory {
            if let Memory::Scratch(index) = *memory {
                let last = if recorder.outputs.contains(&index) { usize::MAX } else { step };
                lifetimes[index].get_or_insert((step, step)).1 = last;
            }
        }
    }
    lifetimes
}

/// Puts each value, largest first, in the first buffer that is free all its life.
/// Returns the buffers' sizes and each value's buffer.
fn pack(bytes: &[usize], lifetimes: &[Option<(usize, usize)>]) -> (Vec<usize>, Vec<Option<usize>>) {
    let mut order: Vec<_> = lifetimes.iter().enumerate().filter_map(|(index, life)| Some((index, (*life)?))).collect();
    order.sort_by_key(|&(index, _)| std::cmp::Reverse(bytes[index]));
    let mut sizes = Vec::new();
    let mut tenants: Vec<Vec<(usize, usize)>> = Vec::new();
    let mut places = vec![None; bytes.len()];
    for (index, (first, last)) in order {
        let free = tenants.iter().position(|lives| lives.iter().all(|&(from, to)| to < first || last < from));
        let place = free.unwrap_or_else(|| {
            sizes.push(bytes[index]);
            tenants.push(Vec::new());
            sizes.len() - 1
        });
        tenants[place].push((first, last));
        places[index] = Some(place);
    }
    (sizes, places)
}

#[cfg(test)]
mod tests {
    use super::pack;

    #[test]
    fn a_chain_needs_two_buffers() {
        let lifetimes: Vec<_> = (0..9).map(|step| Some((step, step + 1))).collect();
        assert_eq!(pack(&[64; 9], &lifetimes).0, [64, 64]);
    }

    #[test]
    fn values_that_live_together_never_share_a_buffer() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let bytes: Vec<_> = (0..20).map(|_| random.usize(1..100)).collect();
            let lives: Vec<_> = (0..20).map(|first| (first, first + random.usize(0..6))).collect();
            let (sizes, places) = pack(&bytes, &lives.iter().copied().map(Some).collect::<Vec<_>>());
            for later in 0..20 {
                assert!(sizes[places[later].unwrap()] >= bytes[later]);
                assert!((0..later).all(|earlier| places[earlier] != places[later] || lives[earlier].1 < later));
            }
        }
    }
}
