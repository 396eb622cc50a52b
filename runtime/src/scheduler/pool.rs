//! Makes fibers, and keeps the spare ones until they have gone unused for the keep-alive.

use super::Scheduler;
use super::fiber::{Fiber, Ready};
use super::threads::Role;
use crate::identity::{self, Factory};
use crate::sys::Lock;
use crate::sys::stack::Stacks;
use slab::Slab;
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

pub(super) struct Pool {
    /// `None` if each task has a thread of its own.
    factory: Option<&'static Factory>,
    default_size: usize,
    classes: Lock<Vec<Class>>,
    /// Every fiber that has not been retired. `None` only while one is being made.
    register: Lock<Slab<Option<Arc<Fiber>>>>,
    totals: Lock<Totals>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub made: u64,
    pub retired: u64,
    pub bytes: usize,
}

/// The fibers of one stack size.
struct Class {
    size: Option<usize>,
    stacks: Arc<Stacks>,
    /// With the time that each came back. Newest last, and first to be used again.
    spares: VecDeque<(Ready, Instant)>,
}

impl Pool {
    pub(super) fn new(factory: Option<&'static Factory>, default_size: usize) -> Self {
        Self {
            factory,
            default_size,
            classes: Lock::default(),
            register: Lock::default(),
            totals: Lock::default(),
        }
    }

    #[inline]
    pub(super) fn has_identities(&self) -> bool {
        self.factory.is_some()
    }

    fn with_class<R>(&self, size: Option<usize>, f: impl FnOnce(&mut Class) -> R) -> R {
        let mut classes = self.classes.lock();
        let index = classes.iter().position(|class| class.size == size).unwrap_or_else(|| {
            let stacks = Stacks::new(identity::stack_bytes(size.unwrap_or(self.default_size)));
            classes.push(Class { size, stacks, spares: VecDeque::new() });
            classes.len() - 1
        });
        f(&mut classes[index])
    }

    /// Up to `count` spares, warmest last.
    pub(super) fn take(&self, size: Option<usize>, count: usize) -> Vec<Ready> {
        self.with_class(size, |class| {
            let first = class.spares.len().saturating_sub(count);
            class.spares.drain(first..).map(|(fiber, _)| fiber).collect()
        })
    }

    pub(super) fn put(&self, size: Option<usize>, fibers: impl IntoIterator<Item = Ready>) {
        let now = Instant::now();
        self.with_class(size, |class| class.spares.extend(fibers.into_iter().map(|fiber| (fiber, now))));
    }

    /// `None` if it would take a thread and the cap has no room just now. Call it as the OS thread.
    pub(super) fn make(&self, home: &Arc<Scheduler>, size: Option<usize>) -> io::Result<Option<Ready>> {
        let stacks = self.with_class(size, |class| Arc::clone(&class.stacks));
        let factory = self.factory.expect("tasks that have a thread are never queued");
        let needs_thread = factory.needs_thread();
        if needs_thread && !home.threads.reserve(Role::Donor) {
            return Ok(None);
        }
        let identity = factory.make(&stacks);
        if needs_thread {
            home.threads.release(Role::Donor);
        }
        let identity = identity?;
        Ok(Some(
            self.register(|key| Ready::new(Arc::clone(home), identity, size, key), |fiber| Arc::clone(fiber)),
        ))
    }

    /// Lists what `make` makes of a key, until `unregister`.
    pub(super) fn register<T>(
        &self,
        make: impl FnOnce(usize) -> T,
        fiber_of: impl FnOnce(&T) -> Arc<Fiber>,
    ) -> T {
        let key = self.register.lock().insert(None);
        let made = make(key);
        let fiber = fiber_of(&made);
        let mut totals = self.totals.lock();
        totals.made += 1;
        totals.bytes += fiber.memory.len();
        drop(totals);
        self.register.lock()[key] = Some(fiber);
        made
    }

    /// When the longest-unused spare came back.
    pub(super) fn oldest(&self) -> Option<Instant> {
        self.classes.lock().iter().filter_map(Class::oldest).min()
    }

    pub(super) fn take_oldest(&self) -> Option<Ready> {
        let mut classes = self.classes.lock();
        let class =
            classes.iter_mut().filter(|class| !class.spares.is_empty()).min_by_key(|class| class.oldest())?;
        let (fiber, _) = class.spares.pop_front()?;
        if class.spares.is_empty() {
            class.spares.shrink_to_fit();
        }
        Some(fiber)
    }

    pub(super) fn unregister(&self, key: usize) {
        let mut register = self.register.lock();
        let bytes = register.remove(key).map_or(0, |fiber| fiber.memory.len());
        let mut totals = self.totals.lock();
        totals.retired += 1;
        totals.bytes -= bytes;
        if register.is_empty() {
            *register = Slab::new();
        }
    }

    pub(super) fn fibers(&self) -> Vec<Arc<Fiber>> {
        self.register.lock().iter().filter_map(|(_, fiber)| fiber.clone()).collect()
    }

    /// What `examine`, which must be quick, makes of those with these keys. `None` if the keys are past the last.
    pub(super) fn examine<T>(
        &self,
        keys: Range<usize>,
        mut examine: impl FnMut(&Arc<Fiber>) -> Option<T>,
    ) -> Option<Vec<T>> {
        let register = self.register.lock();
        (keys.start < register.capacity())
            .then(|| keys.filter_map(|key| examine(register.get(key)?.as_ref()?)).collect())
    }

    pub(super) fn totals(&self) -> Totals {
        *self.totals.lock()
    }
}

impl Class {
    fn oldest(&self) -> Option<Instant> {
        self.spares.front().map(|(_, since)| *since)
    }
}
