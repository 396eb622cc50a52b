//! The cap on threads. A thread counts from before it is started until the kernel has removed it.

use super::config::SERVICE_THREADS;
use crate::record::trace::{self, TraceEvent};
use crate::sys::Lock;
use crate::sys::thread::KernelThread;

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Worker,
    /// Retires an identity or reports a stall. Both run user code, so there is one at a time.
    Helper,
    /// A helper that donates an identity, and is gone at once. There can be several if there is room.
    Donor,
}

pub(crate) struct Threads {
    max: usize,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    census: Census,
    /// Threads that have said goodbye. They are still in the census.
    leaving: Vec<(Role, KernelThread)>,
    /// How many workers there were when the OS refused one, unless it has given one since.
    refused_at: Option<usize>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Census {
    pub workers: usize,
    pub helpers: usize,
    pub peak: usize,
}

impl Census {
    /// The monitor included.
    pub(crate) fn total(&self) -> usize {
        self.workers + self.helpers + 1
    }

    fn count(&mut self, role: Role) -> &mut usize {
        match role {
            Role::Worker => &mut self.workers,
            Role::Helper | Role::Donor => &mut self.helpers,
        }
    }
}

impl Threads {
    pub(crate) fn new(max: usize) -> Self {
        Self { max, state: Lock::default() }
    }

    /// Workers leave room for one helper, so that identities can be made and retired at the cap.
    #[must_use]
    pub(crate) fn reserve(&self, role: Role) -> bool {
        let census = &mut self.state.lock().census;
        let role_has_room = match role {
            Role::Worker => census.workers < self.max - SERVICE_THREADS,
            Role::Helper => census.helpers == 0,
            Role::Donor => true,
        };
        let granted = role_has_room && census.total() < self.max;
        *census.count(role) += usize::from(granted);
        census.peak = census.peak.max(census.total());
        if granted {
            self.note(census);
        }
        granted
    }

    /// For a thread that never started, or that the kernel has removed.
    pub(crate) fn release(&self, role: Role) {
        let census = &mut self.state.lock().census;
        *census.count(role) -= 1;
        self.note(census);
    }

    /// Records whether the OS gave a worker its thread.
    pub(crate) fn note_start(&self, started: bool) {
        let state = &mut *self.state.lock();
        state.refused_at = (!started).then_some(state.census.workers);
    }

    pub(crate) fn refused_at(&self) -> Option<usize> {
        self.state.lock().refused_at
    }

    /// The most workers that the cap and the OS allow, as far as is known.
    pub(crate) fn worker_limit(&self) -> usize {
        self.refused_at().unwrap_or(self.max - SERVICE_THREADS)
    }

    pub(crate) fn announce_leaving(&self, role: Role, thread: KernelThread) {
        self.state.lock().leaving.push((role, thread));
    }

    /// Releases the threads that are gone, and returns whether more are on their way out.
    pub(crate) fn reap(&self) -> bool {
        let State { census, leaving, .. } = &mut *self.state.lock();
        for (role, _) in leaving.extract_if(.., |(_, thread)| thread.is_gone()) {
            *census.count(role) -= 1;
            self.note(census);
        }
        !leaving.is_empty()
    }

    pub(crate) fn note_count(&self) {
        self.note(&self.census());
    }

    fn note(&self, census: &Census) {
        let runtime = std::ptr::from_ref(self).addr();
        trace::note(|| (KernelThread::current(), TraceEvent::Threads { runtime, count: census.total() }));
    }

    pub(crate) fn census(&self) -> Census {
        self.state.lock().census
    }
}
