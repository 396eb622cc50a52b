//! When a processor is taken from a task that does not stop.

use super::tuning::{LONG_BLOCK, MONITOR_TICK};
use std::time::Duration;

/// What a task that holds a thread without having said so is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stuck {
    Blocked,
    Computing,
}

/// One run of a task, which the monitor has seen at two looks or more.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub age: Duration,
    /// Since the second look.
    pub has_used_slice: bool,
    /// Whether other work waits for the processor.
    pub is_in_the_way: bool,
    /// Whether another has just been caught blocked. They tend to come in floods.
    pub follows_a_block: bool,
}

/// What the kernel is asked about the run's thread. Asking is slow, so only what decides is asked.
pub(crate) trait Probe {
    /// `None` without `/proc`.
    fn is_runnable(&mut self) -> Option<bool>;
    /// Whether some worker waits for a core, and so may be holding up this one with a lock.
    fn may_wait_for_preempted(&mut self) -> bool;
}

impl Run {
    pub(crate) fn deserves_a_look(self) -> bool {
        self.is_in_the_way || self.age >= LONG_BLOCK
    }

    /// `None` if it is too soon to say, or if the thread only waits for a core.
    pub(crate) fn diagnose(self, thread: &mut impl Probe) -> Option<Stuck> {
        let may_be_blocked = self.follows_a_block || self.age >= MONITOR_TICK / 2;
        if !may_be_blocked || thread.is_runnable().unwrap_or(self.age < LONG_BLOCK || self.has_used_slice) {
            return self.has_used_slice.then_some(Stuck::Computing);
        }
        // Each new thread would block on the same lock, and be replaced in its turn.
        let will_pass =
            !self.follows_a_block && self.age < 10 * LONG_BLOCK && thread.may_wait_for_preempted();
        (!will_pass).then_some(Stuck::Blocked)
    }

    pub(crate) fn loses_processor(self, stuck: Stuck) -> bool {
        self.is_in_the_way || stuck == Stuck::Blocked
    }
}
