//! Makes identities, and keeps spare fibers until they have gone unused for the keep-alive.

use crate::executor::base::{Ready, Role, Shared};
use crate::identity::{self, Factory, Identity};
use crate::sys::Lock;
use crate::sys::stack::Stacks;
use crate::time;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Instant;

pub(super) struct Pool {
    default_size: usize,
    classes: Lock<Vec<Class>>,
}

/// The fibers of one stack size.
struct Class {
    size: Option<usize>,
    stacks: Arc<Stacks>,
    /// With the time that each came back. Newest last, and first to be used again.
    spares: VecDeque<(Ready, Instant)>,
}

impl Pool {
    pub(super) fn new(default_size: usize) -> Self {
        Self { default_size, classes: Lock::default() }
    }

    fn class<'a>(&self, classes: &'a mut Vec<Class>, size: Option<usize>) -> &'a mut Class {
        let index = classes.iter().position(|class| class.size == size).unwrap_or_else(|| {
            let stacks = Stacks::new(identity::stack_bytes(size.unwrap_or(self.default_size)));
            classes.push(Class { size, stacks, spares: VecDeque::new() });
            classes.len() - 1
        });
        &mut classes[index]
    }

    /// Up to `count` spares, warmest last.
    pub(super) fn take(&self, size: Option<usize>, count: usize) -> Vec<Ready> {
        let mut classes = self.classes.lock();
        let spares = &mut self.class(&mut classes, size).spares;
        spares.drain(spares.len().saturating_sub(count)..).map(|(fiber, _)| fiber).collect()
    }

    pub(super) fn put(&self, fibers: impl IntoIterator<Item = Ready>) {
        let (now, mut classes) = (time::now(), self.classes.lock());
        for fiber in fibers {
            self.class(&mut classes, fiber.stack_size).spares.push_back((fiber, now));
        }
    }

    /// `None` if it would take a thread and the cap has no room just now. Call it as the OS thread.
    pub(super) fn make_identity(&self, shared: &Shared, size: Option<usize>) -> io::Result<Option<Identity>> {
        let stacks = Arc::clone(&self.class(&mut self.classes.lock(), size).stacks);
        let factory = Factory::get()?.expect("this executor is not started without one");
        let needs_thread = factory.needs_thread();
        if needs_thread && !shared.threads.reserve(Role::Donor) {
            return Ok(None);
        }
        let identity = factory.make(&stacks);
        if needs_thread {
            shared.threads.release(Role::Donor);
        }
        identity.map(Some)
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
}

impl Class {
    fn oldest(&self) -> Option<Instant> {
        self.spares.front().map(|(_, since)| *since)
    }
}
