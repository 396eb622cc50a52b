//! A task that changes what the kernel keeps for its thread: the signal mask, affinity, priority or
//! namespaces. That cannot move with the task, and no other task may see it.
//!
//! So until the change is undone, the task keeps its thread and the thread has no processor. If the task
//! ends first, the thread ends too.

use crate::sys::thread::KernelThread;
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
pub(crate) struct Alteration {
    noted: Cell<bool>,
    /// From the thread's start, since a signal handler runs under another.
    mask: SignalMask,
    /// From just before the change, since an administrator may have changed the whole process.
    scheduling: Cell<Option<Scheduling>>,
    namespaces: Cell<Option<Namespaces>>,
    for_good: Cell<bool>,
}

impl Alteration {
    pub(super) fn none() -> Self {
        let (noted, scheduling, namespaces, for_good) = Default::default();
        Self { noted, mask: SignalMask::current(), scheduling, namespaces, for_good }
    }

    /// Call it before the change. `thread` is the caller's.
    pub(super) fn note(&self, thread: KernelThread, aspect: Aspect) {
        let Self { noted, scheduling, namespaces, for_good, .. } = self;
        match aspect {
            Aspect::SignalMask => {}
            Aspect::Scheduling => scheduling.set(scheduling.get().or_else(|| Some(Scheduling::of(thread)))),
            Aspect::Namespaces => namespaces.set(namespaces.get().or_else(Namespaces::current)),
            Aspect::ForGood => for_good.set(true),
        }
        for_good.set(for_good.get() || aspect == Aspect::Namespaces && namespaces.get().is_none());
        noted.set(true);
    }

    /// Whether `thread`, which is the caller's, differs from how it began.
    #[inline(always)]
    pub(super) fn stands(&self, thread: KernelThread) -> bool {
        self.noted.get() && self.review(thread)
    }

    #[cold]
    fn review(&self, thread: KernelThread) -> bool {
        let Self { noted, mask, scheduling, namespaces, for_good } = self;
        let altered = for_good.get()
            || SignalMask::current() != *mask
            || scheduling.get().is_some_and(|before| Scheduling::of(thread) != before)
            || namespaces.get().is_some_and(|before| Namespaces::current() != Some(before));
        noted.set(altered);
        if !altered {
            scheduling.set(None);
            namespaces.set(None);
        }
        altered
    }
}
