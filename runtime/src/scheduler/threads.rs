//! The cap on threads. A thread counts from before it is started until the kernel has removed it.

use crate::sys::Lock;
use crate::sys::thread::KernelThread;

/// Threads that are not workers: the monitor, and one that donates or retires an identity.
pub(crate) const SERVICE_THREADS: usize = 2;

#[derive(Clone, Copy)]
pub(super) enum Role {
    Worker,
    /// Donates or retires an identity.
    Helper,
}

pub(super) struct Threads {
    max: usize,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    census: Census,
    /// Workers that have said goodbye. They are still in the census.
    leaving: Vec<KernelThread>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Census {
    pub workers: usize,
    pub helpers: usize,
    pub peak: usize,
}

impl Census {
    /// The monitor included.
    pub(super) fn total(&self) -> usize {
        self.workers + self.helpers + 1
    }

    fn count(&mut self, role: Role) -> &mut usize {
        match role {
            Role::Worker => &mut self.workers,
            Role::Helper => &mut self.helpers,
        }
    }
}

impl Threads {
    pub(super) fn new(max: usize) -> Self {
        Self { max, state: Lock::default() }
    }

    /// Workers leave room for one helper, so that identities can be made and retired at the cap.
    #[must_use]
    pub(super) fn reserve(&self, role: Role) -> bool {
        let census = &mut self.state.lock().census;
        let role_has_room = matches!(role, Role::Helper) || census.workers < self.max - SERVICE_THREADS;
        let granted = role_has_room && census.total() < self.max;
        *census.count(role) += usize::from(granted);
        census.peak = census.peak.max(census.total());
        granted
    }

    /// For a thread that never started, or that the kernel has removed.
    pub(super) fn release(&self, role: Role) {
        *self.state.lock().census.count(role) -= 1;
    }

    pub(super) fn announce_leaving(&self, worker: KernelThread) {
        self.state.lock().leaving.push(worker);
    }

    /// Releases the workers that are gone, and returns whether more are on their way out.
    pub(super) fn reap(&self) -> bool {
        let leaving = std::mem::take(&mut self.state.lock().leaving);
        if leaving.is_empty() {
            return false;
        }
        let (gone, lingering): (Vec<_>, Vec<_>) = leaving.into_iter().partition(|worker| worker.is_gone());
        let mut state = self.state.lock();
        state.census.workers -= gone.len();
        state.leaving.extend(lingering);
        !state.leaving.is_empty()
    }

    pub(super) fn census(&self) -> Census {
        self.state.lock().census
    }
}
