//! Moving tasks from another processor's queue.

use super::run_queue::{Queued, RunQueue, Stolen, View};
use crate::policy::Line;
use crate::sys::facade::Deque;
use std::ops::DerefMut;

/// A worker's room for the tasks that it is moving. See `View::steal` for where it may be used.
pub(super) struct Thief<T> {
    scratch: Deque<T>,
    pub stolen: Stolen<T>,
}

impl<T: Queued> Thief<T> {
    pub(super) fn new() -> Self {
        Self { scratch: Deque::new_fifo(), stolen: Vec::new() }
    }

    /// Takes from each line that is served what `share` makes of its length. `lock` leads to the victim's queue.
    pub(super) fn take<Q: DerefMut<Target: AsMut<RunQueue<T>>>>(
        &mut self,
        victim: &View<T>,
        hold: bool,
        share: impl Fn(Line, usize) -> usize,
        lock: impl Fn() -> Q,
    ) {
        for line in Line::ALL.into_iter().filter(|line| line.is_served(hold)) {
            let wanted = share(line, victim.len(line));
            let taken =
                if wanted > 0 { victim.steal(line, wanted, &self.scratch, &mut self.stolen) } else { 0 };
            if taken < wanted && victim.has_overflow(line) {
                lock().as_mut().give_overflow(line, wanted - taken, &mut self.stolen);
            }
        }
    }

    /// The first step of `RunQueue::pop_oldest`.
    pub(super) fn take_oldest(&mut self, own: &View<T>) {
        own.steal(Line::Spawned, 1, &self.scratch, &mut self.stolen);
    }
}
