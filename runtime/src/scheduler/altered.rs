//! A task that changes what the kernel keeps for its thread: the signal mask, affinity, priority or
//! namespaces. That cannot move with the task, and no other task may see it.
//!
//! So until the change is undone, the task keeps its thread and the thread has no processor. If the task
//! ends first, the thread ends too.

use super::crash;
use super::worker::Worker;
use crate::sys::thread_state::{Namespaces, Scheduling, SignalMask};
use std::cell::Cell;

/// What a call may change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Aspect {
    SignalMask,
    Scheduling,
    Namespaces,
    /// Something that cannot be undone, or cannot be looked at.
    ForGood,
}

/// How a worker's thread was before a task may have changed it.
pub(super) struct Alteration {
    noted: Cell<bool>,
    /// From the thread's start, since a signal handler runs under another.
    mask: SignalMask,
    /// From just before the change, since an administrator may have changed the whole process.
    scheduling: Cell<Option<Scheduling>>,
    namespaces: Cell<Option<Namespaces>>,
    for_good: Cell<bool>,
}

/// Call it before the change. On a thread that is no worker it does nothing. A signal handler may call it.
pub(crate) fn note_alteration(aspect: Aspect) {
    crash::with_watched(|watched| {
        let Worker { alteration, seat, .. } = watched.worker;
        let Alteration { noted, scheduling, namespaces, for_good, .. } = alteration;
        match aspect {
            Aspect::SignalMask => {}
            Aspect::Scheduling => {
                scheduling.set(scheduling.get().or_else(|| Some(Scheduling::of(seat.thread))))
            }
            Aspect::Namespaces => namespaces.set(namespaces.get().or_else(Namespaces::current)),
            Aspect::ForGood => for_good.set(true),
        }
        for_good.set(for_good.get() || aspect == Aspect::Namespaces && namespaces.get().is_none());
        noted.set(true);
    });
}

impl Alteration {
    pub(super) fn none() -> Self {
        let (noted, scheduling, namespaces, for_good) = Default::default();
        Self { noted, mask: SignalMask::current(), scheduling, namespaces, for_good }
    }
}

impl Worker {
    /// Returns whether the thread differs from how it began, and then gives up its processor.
    #[inline(always)]
    pub(super) fn step_aside_if_altered(&self) -> bool {
        self.alteration.noted.get() && self.review_alteration()
    }

    #[cold]
    fn review_alteration(&self) -> bool {
        let Alteration { noted, mask, scheduling, namespaces, for_good } = &self.alteration;
        let altered = for_good.get()
            || SignalMask::current() != *mask
            || scheduling.get().is_some_and(|before| Scheduling::of(self.seat.thread) != before)
            || namespaces.get().is_some_and(|before| Namespaces::current() != Some(before));
        noted.set(altered);
        if !altered {
            scheduling.set(None);
            namespaces.set(None);
        } else if let Some(core) = self.core() {
            self.give_up_processor(core);
        }
        altered
    }
}
