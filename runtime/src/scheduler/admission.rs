//! Permits for calls that hold a thread. They keep those calls under the thread cap, and keep a
//! flood of one kind from starving another.
//!
//! Each kind has some permits reserved, and all kinds share the rest. A processor keeps one permit
//! of each kind between calls, so the usual call touches nothing shared.
//!
//! The OS may allow fewer threads than the cap does, and says so only by refusing one. So beyond what the
//! processors can keep, a permit is issued only once there is a thread for it.

use super::diagnostics::CallStats;
use super::{Config, SERVICE_THREADS, Scheduler};
use crate::sys::Lock;
use crate::sys::facade::AtomicBool;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Blocking,
    File,
    Lookup,
    Compute,
}

impl Kind {
    pub(crate) const COUNT: usize = 4;
    pub(super) const ALL: [Self; Self::COUNT] = [Self::Blocking, Self::File, Self::Lookup, Self::Compute];

    pub(super) fn name(self) -> &'static str {
        ["blocking", "file", "look-up", "compute"][self as usize]
    }
}

pub(super) struct Admission {
    /// Set while anyone is queued. Read under a processor's lock, which `enqueue` then takes too:
    /// either the permit is put back before the sweep finds it, or its holder sees the flag.
    contended: AtomicBool,
    /// How many permits need no thread behind them: most calls are quick, and never take one.
    unbacked: usize,
    state: Lock<State>,
}

struct State {
    lanes: [Lane; Kind::COUNT],
    shared: usize,
    /// The permits under the cap, and how many of them are shared out.
    capacity: usize,
    permits: usize,
    /// How many there are threads for.
    backed: usize,
    last_ticket: u64,
    /// When a queued caller last got one of the shared permits, which every kind waits for.
    last_shared_grant: Option<Instant>,
}

#[derive(Default)]
struct Lane {
    reserved: usize,
    limit: usize,
    /// Permits that calls hold or processors keep.
    issued: usize,
    /// By ticket. Leaving this queue by another's hand is being granted a permit.
    queue: BTreeMap<u64, (Waker, Instant)>,
    time_queued: Duration,
    last_grant: Option<Instant>,
}

impl State {
    /// Gives each kind its reserve of `permits`, which is at least one for each.
    fn share_out(&mut self, permits: usize) {
        for (kind, lane) in Kind::ALL.into_iter().zip(&mut self.lanes) {
            lane.reserved = (permits / if kind == Kind::Compute { 8 } else { 16 }).clamp(1, lane.limit);
        }
        self.permits = permits;
        self.shared = permits - self.lanes.iter().map(|lane| lane.reserved).sum::<usize>();
    }

    /// The threads that would be needed with `more` calls of each kind. One is kept for a kind that has
    /// none under way, since a flood of another may take all that the OS gives.
    fn threads_needed(&self, more: impl Fn(Kind) -> usize) -> usize {
        Kind::ALL.into_iter().map(|kind| (self.lanes[kind as usize].issued + more(kind)).max(1)).sum()
    }

    fn has_room(&self, kind: Kind) -> bool {
        self.has_share(kind) && self.threads_needed(|other| usize::from(other == kind)) <= self.backed
    }

    fn has_share(&self, kind: Kind) -> bool {
        let lane = &self.lanes[kind as usize];
        let shared_in_use: usize =
            self.lanes.iter().map(|lane| lane.issued.saturating_sub(lane.reserved)).sum();
        lane.issued < lane.limit && (lane.issued < lane.reserved || shared_in_use < self.shared)
    }

    /// The lane of the longest-queued caller that there is room for.
    fn first_admissible(&self) -> Option<usize> {
        let first = |kind: Kind| Some((*self.lanes[kind as usize].queue.first_key_value()?.0, kind as usize));
        Some(Kind::ALL.into_iter().filter(|&kind| self.has_room(kind)).filter_map(first).min()?.1)
    }

    fn grant_one(&mut self) -> Option<Waker> {
        let index = self.first_admissible()?;
        let lane = &mut self.lanes[index];
        let (_, (waker, since)) = lane.queue.pop_first()?;
        lane.issued += 1;
        lane.time_queued += *lane.last_grant.insert(Instant::now()) - since;
        if lane.issued > lane.reserved {
            self.last_shared_grant = lane.last_grant;
        }
        Some(waker)
    }
}

impl Admission {
    pub(super) fn new(config: &Config) -> Self {
        let capacity = config.max_threads - SERVICE_THREADS - config.processors;
        let lanes = Kind::ALL.map(|kind| {
            let natural_limit = if kind == Kind::Compute { config.processors } else { capacity };
            Lane { limit: natural_limit.min(config.call_limits[kind as usize]), ..Lane::default() }
        });
        // A task that has a thread of its own needs no other.
        let unbacked = if config.thread_per_task { capacity } else { Kind::COUNT * (config.processors + 1) };
        let mut state = State {
            lanes,
            shared: 0,
            capacity,
            permits: 0,
            backed: unbacked,
            last_ticket: 0,
            last_shared_grant: None,
        };
        state.share_out(capacity);
        Self { contended: AtomicBool::new(false), unbacked, state: Lock::new(state) }
    }

    /// Takes note that there are `threads` beyond the processors', and whether the OS has `refused` more.
    /// Returns how many more threads the callers in the queue could use.
    pub(super) fn back_with(&self, threads: usize, refused: bool) -> usize {
        let mut state = self.state.lock();
        let permits = if refused { threads.clamp(Kind::COUNT, state.capacity) } else { state.capacity };
        if state.permits != permits {
            state.share_out(permits);
        }
        state.backed = threads.max(self.unbacked.min(permits));
        drop(state);
        while self.is_contended() && self.change(|state| state.first_admissible().is_some()) {}

        let state = self.state.lock();
        let wanted = |kind: Kind| {
            let Lane { queue, limit, issued, .. } = &state.lanes[kind as usize];
            if refused || state.has_share(kind) { queue.len().min(limit.saturating_sub(*issued)) } else { 0 }
        };
        let anyone_waits = Kind::ALL.into_iter().any(|kind| wanted(kind) > 0);
        if anyone_waits {
            state.threads_needed(wanted).min(state.capacity).saturating_sub(threads)
        } else {
            0
        }
    }

    /// Whether a permit that comes back must be released, and not kept by its processor.
    #[inline]
    pub(super) fn is_contended(&self) -> bool {
        self.contended.load(Relaxed)
    }

    pub(super) fn try_acquire(&self, kind: Kind) -> bool {
        let mut state = self.state.lock();
        let granted = state.has_room(kind) && state.lanes[kind as usize].queue.is_empty();
        state.lanes[kind as usize].issued += usize::from(granted);
        granted
    }

    pub(super) fn release(&self, kind: Kind) {
        self.change(|state| state.lanes[kind as usize].issued -= 1);
    }

    /// Applies a change that can make at most one queued caller admissible.
    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let granted = state.grant_one();
        self.contended.store(state.lanes.iter().any(|lane| !lane.queue.is_empty()), Relaxed);
        drop(state);
        granted.into_iter().for_each(Waker::wake);
        result
    }

    /// Since when callers have queued with none admitted, if it is the cap that keeps them out and
    /// not a lower limit of their own.
    pub(super) fn stuck_at_cap_since(&self, kind: Kind) -> Option<Instant> {
        let state = self.is_contended().then(|| self.state.lock())?;
        let lane = Some(&state.lanes[kind as usize]).filter(|lane| lane.issued < lane.limit)?;
        let (_, (_, first_queued)) = lane.queue.first_key_value()?;
        lane.last_grant.max(state.last_shared_grant).max(Some(*first_queued))
    }

    /// `kept` is how many permits of this kind the processors have between calls.
    pub(super) fn stats(&self, kind: Kind, kept: usize) -> CallStats {
        let state = self.state.lock();
        let Lane { issued, limit, queue, time_queued, .. } = &state.lanes[kind as usize];
        let reserved_for_others: usize = Kind::ALL
            .iter()
            .filter(|&&other| other != kind)
            .map(|&other| state.lanes[other as usize].reserved)
            .sum();
        let limit = (*limit).min(state.permits - reserved_for_others);
        CallStats {
            running: issued.saturating_sub(kept),
            queued: queue.len(),
            limit,
            time_queued: *time_queued,
        }
    }
}

/// A place in the queue for a permit. Dropping it gives up the place, or the permit.
pub(crate) struct Ticket<'a> {
    admission: &'a Admission,
    pub(super) kind: Kind,
    number: u64,
}

impl Scheduler {
    /// Queues for a permit. `waker` is woken when it is granted.
    pub(crate) fn enqueue(&self, kind: Kind, waker: Waker) -> Ticket<'_> {
        let number = self.admission.change(|state| {
            state.last_ticket += 1;
            state.lanes[kind as usize].queue.insert(state.last_ticket, (waker, Instant::now()));
            state.last_ticket
        });
        for processor in &self.processors {
            let kept = std::mem::take(&mut processor.core.lock().permits);
            Kind::ALL
                .into_iter()
                .filter(|&kind| kept[kind as usize])
                .for_each(|kind| self.admission.release(kind));
        }
        if self.admission.state.lock().has_share(kind) && self.admission.is_contended() {
            // All that it lacks is a thread.
            self.idle.monitor.unpark();
        }
        Ticket { admission: &self.admission, kind, number }
    }
}

impl Ticket<'_> {
    pub(crate) fn is_granted(&self) -> bool {
        !self.admission.state.lock().lanes[self.kind as usize].queue.contains_key(&self.number)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.admission.change(|state| {
            let lane = &mut state.lanes[self.kind as usize];
            lane.issued -= usize::from(lane.queue.remove(&self.number).is_none());
        });
    }
}
