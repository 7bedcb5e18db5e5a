//! Plans by key, so that a warm call creates nothing.

use std::collections::HashMap;
use std::hash::Hash;

use super::{Plan, Pool, Recorder};
use crate::error::Result;
use crate::gpu::Gpu;

/// The size that a plan for `count` items is recorded for: a power of two, and from 128 on, at most an eighth too large.
pub fn bucket(count: usize) -> usize {
    let power = count.next_power_of_two();
    if power <= 64 { power } else { count.next_multiple_of((power / 16).max(16)) }
}

/// Finds the plans of one [`Pool`]. Keys are made of [`bucket`]s, so a model has few.
/// `Ports` are the handles needed to feed and read a plan.
pub struct PlanCache<Key, Ports>(HashMap<Key, (usize, Ports)>);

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
        use std::collections::hash_map::Entry::{Occupied, Vacant};
        let (index, ports) = match self.0.entry(key) {
            Occupied(entry) => entry.into_mut(),
            Vacant(entry) => {
                let mut recorder = Recorder::new(gpu.capabilities);
                let ports = record(&mut recorder);
                entry.insert((pool.add(gpu, recorder)?, ports))
            }
        };
        Ok((pool.plan(*index), ports))
    }
}

#[cfg(test)]
mod tests {
    use super::bucket;

    #[test]
    fn buckets_are_few_and_waste_at_most_an_eighth() {
        assert!((128..20_000).all(|count| (count..=count + count / 8).contains(&bucket(count))));
        let mut buckets: Vec<_> = (1..=16384).map(bucket).collect();
        buckets.dedup();
        assert_eq!(buckets.len(), 7 + 4 + 7 * 8);
    }
}
