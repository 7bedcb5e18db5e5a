//! Which of a plan's scratch values share a buffer, by their lifetimes.

use super::recorder::{Memory, Recorder};

pub(super) struct Placement {
    /// The bytes that each buffer needs. The large ones come first, so that plans agree on which those are.
    pub sizes: Vec<usize>,
    /// The buffer of each scratch memory that a dispatch uses.
    pub places: Vec<Option<usize>>,
}

impl Placement {
    pub fn new(recorder: &Recorder) -> Self {
        pack(&recorder.scratch_bytes, &lifetimes(recorder), recorder.carried)
    }
}

/// The first and last dispatch that needs each scratch memory.
fn lifetimes(recorder: &Recorder) -> Vec<Option<(usize, usize)>> {
    let mut lifetimes = vec![None; recorder.scratch_bytes.len()];
    for (step, dispatch) in recorder.dispatches.iter().enumerate() {
        for memory in &dispatch.memory {
            if let Memory::Scratch(index) = *memory {
                let last = if recorder.outputs.contains(&index) { usize::MAX } else { step };
                let arrives = recorder.carried == Some(index) && recorder.scratch_bytes[index] == 0;
                lifetimes[index].get_or_insert((if arrives { 0 } else { step }, step)).1 = last;
            }
        }
    }
    lifetimes
}

/// Puts each value in the first buffer that is free all its life: `carried` first, then by size, then by length of life.
fn pack(bytes: &[usize], lifetimes: &[Option<(usize, usize)>], carried: Option<usize>) -> Placement {
    let mut order: Vec<_> = lifetimes.iter().enumerate().filter_map(|(index, life)| Some((index, (*life)?))).collect();
    order
        .sort_by_key(|&(index, (first, last))| std::cmp::Reverse((carried == Some(index), bytes[index], last - first)));
    let mut sizes: Vec<usize> = Vec::new();
    let mut tenants: Vec<Vec<(usize, usize)>> = Vec::new();
    let mut places = vec![None; bytes.len()];
    for (index, (first, last)) in order {
        let free = tenants.iter().position(|lives| lives.iter().all(|&(from, to)| to < first || last < from));
        let place = free.unwrap_or_else(|| {
            sizes.push(0);
            tenants.push(Vec::new());
            sizes.len() - 1
        });
        sizes[place] = sizes[place].max(bytes[index]);
        tenants[place].push((first, last));
        places[index] = Some(place);
    }
    Placement { sizes, places }
}

#[cfg(test)]
mod tests {
    use super::{Placement, pack};

    #[test]
    fn a_chain_needs_two_buffers() {
        let lifetimes: Vec<_> = (0..9).map(|step| Some((step, step + 1))).collect();
        assert_eq!(pack(&[64; 9], &lifetimes, None).sizes, [64, 64]);
    }

    #[test]
    fn values_that_live_together_never_share_a_buffer() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let bytes: Vec<_> = (0..20).map(|_| random.usize(1..100)).collect();
            let lives: Vec<_> = (0..20).map(|first| (first, first + random.usize(0..6))).collect();
            let carried = random.usize(..20);
            let Placement { sizes, places } =
                pack(&bytes, &lives.iter().copied().map(Some).collect::<Vec<_>>(), Some(carried));
            assert_eq!(places[carried], Some(0));
            for later in 0..20 {
                assert!(sizes[places[later].unwrap()] >= bytes[later]);
                assert!((0..later).all(|earlier| places[earlier] != places[later] || lives[earlier].1 < later));
            }
        }
    }
}
