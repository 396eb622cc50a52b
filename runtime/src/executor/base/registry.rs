//! Every fiber of a runtime that has not been retired, for shutdowns and diagnostics to visit.

use super::fiber::Fiber;
use crate::sys::Lock;
use slab::Slab;
use std::ops::Range;
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Registry(Lock<State>);

#[derive(Default)]
struct State {
    /// `None` only while one is being made.
    fibers: Slab<Option<Arc<Fiber>>>,
    totals: Totals,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub made: u64,
    pub retired: u64,
    pub bytes: usize,
}

impl Registry {
    /// A key for a fiber that is about to be made and inserted.
    pub(crate) fn reserve(&self) -> usize {
        self.0.lock().fibers.insert(None)
    }

    pub(crate) fn insert(&self, fiber: &Arc<Fiber>) {
        let State { fibers, totals } = &mut *self.0.lock();
        fibers[fiber.key] = Some(Arc::clone(fiber));
        totals.made += 1;
        totals.bytes += fiber.memory.len();
    }

    pub(crate) fn remove(&self, key: usize) {
        let State { fibers, totals } = &mut *self.0.lock();
        totals.bytes -= fibers.remove(key).map_or(0, |fiber| fiber.memory.len());
        totals.retired += 1;
        if fibers.is_empty() {
            *fibers = Slab::new();
        }
    }

    pub(crate) fn fibers(&self) -> Vec<Arc<Fiber>> {
        self.0.lock().fibers.iter().filter_map(|(_, fiber)| fiber.clone()).collect()
    }

    /// What `examine`, which must be quick, makes of those with these keys. `None` if the keys are past the last.
    pub(crate) fn examine<T>(
        &self,
        keys: Range<usize>,
        mut examine: impl FnMut(&Arc<Fiber>) -> Option<T>,
    ) -> Option<Vec<T>> {
        let fibers = &self.0.lock().fibers;
        (keys.start < fibers.capacity())
            .then(|| keys.filter_map(|key| examine(fibers.get(key)?.as_ref()?)).collect())
    }

    pub(crate) fn totals(&self) -> Totals {
        self.0.lock().totals
    }
}
