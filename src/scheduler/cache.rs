//! Plans by key, so that a warm call creates nothing.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use super::{Plan, Pool, Recorder};
use crate::error::Result;
use crate::gpu::Gpu;

/// The size that a plan for `count` items is recorded for: a power of two up to 64, then too large by less than 16
/// or an eighth.
pub fn bucket(count: usize) -> usize {
    let power = count.next_power_of_two();
    if power <= 64 { power } else { count.next_multiple_of((power / 16).max(16)) }
}

/// Finds the plans of one [`Pool`]. Keys are made of [`bucket`]s, so a model has few.
/// `Ports` are the handles needed to feed and read a plan.
pub struct PlanCache<Key, Ports>(HashMap<Key, (u64, Ports)>);

impl<Key, Ports> Default for PlanCache<Key, Ports> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<Key: Eq + Hash, Ports> PlanCache<Key, Ports> {
    /// After an error the pool and its caches must be dropped.
    pub fn get<'a>(
        &'a mut self,
        gpu: &Gpu,
        pool: &'a mut Pool,
        key: Key,
        record: impl FnOnce(&mut Recorder) -> Ports,
    ) -> Result<(&'a mut Plan, &'a Ports)> {
        let (id, ports) = match self.0.entry(key) {
            Entry::Occupied(entry) if pool.has(entry.get().0) => entry.into_mut(),
            entry => {
                let mut recorder = Recorder::new(gpu.capabilities);
                let ports = record(&mut recorder);
                entry.insert_entry((pool.add(gpu, recorder)?, ports)).into_mut()
            }
        };
        Ok((pool.take_turn(*id), ports))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::lock;

    #[test]
    fn plans_that_are_not_used_are_dropped_and_recorded_again() {
        let gpu = &crate::Device::open(&Default::default()).unwrap().0;
        let (mut pool, mut cache, mut recorded) = (Pool::default(), PlanCache::default(), Vec::new());
        // Plan 0 runs after each of the others, as a head does.
        for key in (1..30).chain([1]).flat_map(|key| [key, 0]) {
            let record = |plan: &mut Recorder| {
                recorded.push(key);
                plan.input::<u8>(1 << 20)
            };
            cache.get(gpu, &mut pool, key, record).unwrap();
        }
        assert_eq!(recorded, [1, 0].into_iter().chain(2..30).chain([1]).collect::<Vec<_>>());
        assert!(lock(&gpu.statistics).bytes < 9 << 20);
    }

    #[test]
    fn buckets_are_few_and_waste_at_most_an_eighth() {
        assert!((128..20_000).all(|count| (count..=count + count / 8).contains(&bucket(count))));
        let mut buckets: Vec<_> = (1..=16384).map(bucket).collect();
        buckets.dedup();
        assert_eq!(buckets.len(), 7 + 4 + 7 * 8);
    }
}
