//! Permits for calls that hold a thread. They keep those calls under the thread cap, and keep a
//! flood of one kind from starving another.
//!
//! Each kind has some permits reserved, and all kinds share the rest. A processor keeps the permits
//! of its calls that have ended until someone has to queue, so the usual call touches nothing shared.
//!
//! The OS may allow fewer threads than the cap does, and says so only by refusing one. So beyond a few for
//! each processor, a permit is issued only once there is a thread for it.

use super::config::{CallKind, Config, SERVICE_THREADS};
use crate::sys::Lock;
use crate::sys::facade::{AtomicBool, AtomicUsize};
use crate::time;
use crossbeam_utils::CachePadded;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::task::Waker;
use std::time::{Duration, Instant};

/// Calls of one kind that hold a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallStats {
    /// Under way.
    pub running: usize,
    /// Parked until there is room.
    pub queued: usize,
    /// The most that can be under way at once.
    pub limit: usize,
    /// The time that admitted calls spent queued, in all.
    pub time_queued: Duration,
}

pub(crate) struct Admission {
    /// By processor and kind.
    kept: Box<[CachePadded<[AtomicUsize; CallKind::COUNT]>]>,
    /// Set while anyone is queued, and then `kept` is collected. A call that ends adds to `kept` and then reads
    /// this, so either its permit is collected or it sees the flag.
    contended: AtomicBool,
    /// How many permits need no thread behind them: most calls are quick, and never take one.
    unbacked: usize,
    state: CachePadded<Lock<State>>,
}

struct State {
    lanes: [Lane; CallKind::COUNT],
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
        for (kind, lane) in CallKind::ALL.into_iter().zip(&mut self.lanes) {
            lane.reserved = (permits / if kind == CallKind::Compute { 8 } else { 16 }).clamp(1, lane.limit);
        }
        self.permits = permits;
        self.shared = permits - self.lanes.iter().map(|lane| lane.reserved).sum::<usize>();
    }

    /// The threads that would be needed with `more` calls of each kind. One is kept for the kinds that have none
    /// under way, since a flood of another may take all that the OS gives.
    fn threads_needed(&self, more: impl Fn(CallKind) -> usize) -> usize {
        let calls = CallKind::ALL.map(|kind| self.lanes[kind as usize].issued + more(kind));
        let is_flood = |kind: CallKind| more(kind) > 0 && calls[kind as usize] > 1;
        calls.iter().sum::<usize>()
            + usize::from(calls.contains(&0) && CallKind::ALL.into_iter().any(is_flood))
    }

    fn has_room(&self, kind: CallKind) -> bool {
        self.has_share(kind) && self.threads_needed(|other| usize::from(other == kind)) <= self.backed
    }

    fn has_share(&self, kind: CallKind) -> bool {
        let lane = &self.lanes[kind as usize];
        let shared_in_use: usize =
            self.lanes.iter().map(|lane| lane.issued.saturating_sub(lane.reserved)).sum();
        lane.issued < lane.limit && (lane.issued < lane.reserved || shared_in_use < self.shared)
    }

    /// The lane of the longest-queued caller that there is room for.
    fn first_admissible(&self) -> Option<usize> {
        let first =
            |kind: CallKind| Some((*self.lanes[kind as usize].queue.first_key_value()?.0, kind as usize));
        Some(CallKind::ALL.into_iter().filter(|&kind| self.has_room(kind)).filter_map(first).min()?.1)
    }

    fn grant_one(&mut self) -> Option<Waker> {
        let index = self.first_admissible()?;
        let lane = &mut self.lanes[index];
        let (_, (waker, since)) = lane.queue.pop_first()?;
        lane.issued += 1;
        lane.time_queued += *lane.last_grant.insert(time::now()) - since;
        if lane.issued > lane.reserved {
            self.last_shared_grant = lane.last_grant;
        }
        Some(waker)
    }
}

impl Admission {
    pub(crate) fn new(config: &Config) -> Self {
        let capacity = config.max_threads - SERVICE_THREADS - config.processors;
        let lanes = CallKind::ALL.map(|kind| {
            let natural_limit = if kind == CallKind::Compute { config.processors } else { capacity };
            Lane { limit: natural_limit.min(config.call_limits[kind as usize]), ..Lane::default() }
        });
        // A task that has a thread of its own needs no other.
        let unbacked =
            if config.thread_per_task { capacity } else { CallKind::COUNT * (config.processors + 1) };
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
        let kept = (0..config.processors).map(|_| CachePadded::default()).collect();
        Self { kept, contended: false.into(), unbacked, state: Lock::new(state).into() }
    }

    /// Takes note that there are `threads` beyond the processors', and whether the OS has `refused` more.
    /// Returns how many more threads the callers in the queue could use.
    pub(crate) fn back_with(&self, threads: usize, refused: bool) -> usize {
        let mut state = self.state.lock();
        let permits = if refused { threads.clamp(CallKind::COUNT, state.capacity) } else { state.capacity };
        if state.permits != permits {
            state.share_out(permits);
        }
        state.backed = threads.max(self.unbacked.min(permits));
        drop(state);
        self.grant_all();

        let state = self.state.lock();
        let wanted = |kind: CallKind| {
            let Lane { queue, limit, issued, .. } = &state.lanes[kind as usize];
            if refused || state.has_share(kind) { queue.len().min(limit.saturating_sub(*issued)) } else { 0 }
        };
        let anyone_waits = CallKind::ALL.into_iter().any(|kind| wanted(kind) > 0);
        if anyone_waits {
            state.threads_needed(wanted).min(state.capacity).saturating_sub(threads)
        } else {
            0
        }
    }

    #[inline]
    fn is_contended(&self) -> bool {
        self.contended.load(Relaxed)
    }

    #[inline]
    pub(crate) fn try_acquire(&self, kind: CallKind, processor: usize) -> bool {
        let kept = &self.kept[processor][kind as usize];
        kept.fetch_update(AcqRel, Relaxed, |kept| kept.checked_sub(1)).is_ok() || self.try_issue(kind)
    }

    fn try_issue(&self, kind: CallKind) -> bool {
        let mut state = self.state.lock();
        let granted = state.has_room(kind) && state.lanes[kind as usize].queue.is_empty();
        state.lanes[kind as usize].issued += usize::from(granted);
        granted
    }

    #[inline]
    pub(crate) fn release(&self, kind: CallKind, processor: usize) {
        self.kept[processor][kind as usize].fetch_add(1, AcqRel);
        if self.is_contended() {
            self.collect(processor, kind);
        }
    }

    fn collect(&self, processor: usize, kind: CallKind) {
        let kept = self.kept[processor][kind as usize].swap(0, AcqRel);
        if kept > 0 {
            self.change(|state| state.lanes[kind as usize].issued -= kept);
            self.grant_all();
        }
    }

    /// Takes back the permits that the processors keep.
    pub(crate) fn collect_all(&self) {
        for processor in 0..self.kept.len() {
            CallKind::ALL.into_iter().for_each(|kind| self.collect(processor, kind));
        }
    }

    /// Queues for a permit. `waker` is woken when it is granted.
    pub(crate) fn enqueue(&self, kind: CallKind, waker: Waker) -> Ticket<'_> {
        let (number, is_first) = self.change(|state| {
            state.last_ticket += 1;
            state.lanes[kind as usize].queue.insert(state.last_ticket, (waker, time::now()));
            (state.last_ticket, !self.is_contended())
        });
        if is_first {
            self.collect_all();
        }
        Ticket { admission: self, kind, number }
    }

    /// Whether a caller is queued for want of nothing but a thread.
    pub(crate) fn lacks_thread(&self, kind: CallKind) -> bool {
        self.state.lock().has_share(kind) && self.is_contended()
    }

    fn grant_all(&self) {
        while self.is_contended() && self.change(|state| state.first_admissible().is_some()) {}
    }

    /// Applies a change, and admits one queued caller if there is room.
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
    pub(crate) fn stuck_at_cap_since(&self, kind: CallKind) -> Option<Instant> {
        let state = self.is_contended().then(|| self.state.lock())?;
        let lane = Some(&state.lanes[kind as usize]).filter(|lane| lane.issued < lane.limit)?;
        let (_, (_, first_queued)) = lane.queue.first_key_value()?;
        lane.last_grant.max(state.last_shared_grant).max(Some(*first_queued))
    }

    /// How many calls are under way.
    pub(crate) fn running(&self) -> usize {
        CallKind::ALL.into_iter().map(|kind| self.stats(kind).running).sum()
    }

    pub(crate) fn stats(&self, kind: CallKind) -> CallStats {
        let kept = self.kept.iter().map(|kept| kept[kind as usize].load(Relaxed)).sum();
        let state = self.state.lock();
        let Lane { issued, limit, queue, time_queued, .. } = &state.lanes[kind as usize];
        let reserved_for_others: usize = CallKind::ALL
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
    pub(crate) kind: CallKind,
    number: u64,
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
