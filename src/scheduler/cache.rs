//! Plans by key, so that a warm call creates nothing.

use std::collections::HashMap;
use std::hash::Hash;

use super::{Plan, Pool, Recorder};
use crate::error::Result;
use crate::gpu::Gpu;

/// Keys are made of length buckets, so a model has few. `Ports` are the handles needed to feed and read a plan.
pub struct PlanCache<Key, Ports>(HashMap<Key, (Plan, Ports)>);

impl<Key, Ports> Default for PlanCache<Key, Ports> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<Key: Eq + Hash, Ports> PlanCache<Key, Ports> {
    pub fn get(
        &mut self,
        gpu: &Gpu,
        pool: &mut Pool,
        key: Key,
        record: impl FnOnce(&mut Recorder) -> Ports,
    ) -> Result<&mut (Plan, Ports)> {
        use std::collections::hash_map::Entry::{Occupied, Vacant};
        Ok(match self.0.entry(key) {
            Occupied(entry) => entry.into_mut(),
            Vacant(entry) => {
                let mut recorder = Recorder::new(gpu.capabilities);
                let ports = record(&mut recorder);
                entry.insert((Plan::build(gpu, pool, recorder)?, ports))
            }
        })
    }
}
