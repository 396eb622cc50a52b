//! An announced blocking call. It runs in place; what moves, if anything, is the processor.
//!
//! A call that is expected to be quick keeps its processor, and the monitor takes it if the call is
//! not. One that is expected to be slow gives it up at once.

use super::Scheduler;
use super::active::Active;
use super::admission::{Kind, Ticket};
use super::diagnostics::timeline::{self, Event};
use super::job::Site;
use super::processor::{Activity, Core};
use super::retake::SLOW_CALL;
use super::worker::Worker;
use crate::sys::thread::times_blocked;
use crate::sys::{LockGuard, clock};
use greenroom_netpoll::Poller;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Instant;
use std::{mem, ptr};

const UNKNOWN: u8 = 0;
const QUICK: u8 = 1;
/// Counts down to `QUICK` with each call that proves quick.
const SLOW: u8 = 5;

/// How long the calls from one place have been taking.
pub(crate) struct Pace(AtomicU8);

impl Pace {
    pub(crate) const fn unknown() -> Self {
        Self(AtomicU8::new(UNKNOWN))
    }

    pub(crate) const fn quick() -> Self {
        Self(AtomicU8::new(QUICK))
    }

    /// Sites may share one, which costs a needless or a late hand-off and nothing worse.
    #[inline]
    pub(crate) fn of(site: Site) -> &'static Self {
        static PACES: [Pace; 4096] = [const { Pace::unknown() }; 4096];
        &PACES[ptr::from_ref(site).addr() / 8 % PACES.len()]
    }

    #[inline]
    fn record(&self, was: u8, slow: bool) {
        let is = if slow { SLOW } else { was.saturating_sub(1).max(QUICK) };
        if is != was {
            self.0.store(is, Relaxed);
        }
    }
}

/// A call under way, which holds a permit. Dropping it ends the call, and may switch.
pub(crate) struct Call<'a> {
    active: &'a Active<'a>,
    kind: Kind,
    pace: &'a Pace,
    expected: u8,
    /// For a call that is not known to be quick: when it began, and how often its thread had slept.
    began: Option<(Instant, u64)>,
}

impl<'a> Call<'a> {
    /// `None` if there is no permit to be had.
    #[inline]
    pub(crate) fn try_begin(active: &'a Active<'a>, kind: Kind, pace: &'a Pace) -> Option<Self> {
        active.with_worker(|worker| {
            let mut core = worker.last_processor().core.lock();
            let admitted =
                mem::take(&mut core.permits[kind as usize]) || worker.scheduler.admission.try_acquire(kind);
            admitted.then(|| Self::enter(active, worker, core, kind, pace))
        })
    }

    /// `ticket` must have been granted.
    pub(crate) fn begin(active: &'a Active<'a>, ticket: Ticket<'_>, pace: &'a Pace) -> Self {
        let kind = mem::ManuallyDrop::new(ticket).kind;
        active.with_worker(|worker| {
            Self::enter(active, worker, worker.last_processor().core.lock(), kind, pace)
        })
    }

    #[inline]
    fn enter(
        active: &'a Active<'a>,
        worker: &Worker,
        mut core: LockGuard<'_, Core>,
        kind: Kind,
        pace: &'a Pace,
    ) -> Self {
        let mut expected = pace.0.load(Relaxed);
        let address = ptr::from_ref(pace).addr();
        active.blocking.set(true);
        let owned = core.is_owned_by(&worker.seat);
        // A flood of slow calls should not wait for the first of them to return and say so.
        if owned && mem::take(&mut core.call_overdue) && core.call_pace == address {
            pace.record(mem::replace(&mut expected, SLOW), true);
        }
        if !owned {
            worker.seat.stray.store(None);
            drop(core);
        } else if expected > QUICK {
            worker.give_up_processor(core);
        } else {
            core.calls += 1;
            core.activity = Activity::Blocking;
            core.call_pace = address;
            drop(core);
            if expected == UNKNOWN {
                worker.scheduler.hurry_monitor();
            }
        }
        let began = (expected != QUICK).then(|| (Instant::now(), times_blocked()));
        Self { active, kind, pace, expected, began }
    }

    /// Returns whether the worker has a processor.
    #[inline]
    pub(super) fn leave(&self, worker: &Worker) -> bool {
        // A call that slept is slow however soon it woke, since it may have waited for another task.
        let measured =
            self.began.map(|(time, blocked)| time.elapsed() >= SLOW_CALL || times_blocked() != blocked);
        let admission = &worker.scheduler.admission;
        let mut core = worker.last_processor().core.lock();
        let owned = core.is_owned_by(&worker.seat);
        let overdue = !owned || core.call_overdue;
        if owned {
            core.activity = Activity::Running;
        }
        let kept =
            owned && !admission.is_contended() && !mem::replace(&mut core.permits[self.kind as usize], true);
        drop(core);

        self.pace.record(self.expected, measured.unwrap_or(overdue));
        if !kept {
            admission.release(self.kind);
        }
        owned || worker.scheduler.is_thread_per_task() || worker.take_idle_processor(self.active.job().site())
    }
}

impl Call<'_> {
    /// Records where it was made, for dumps.
    #[inline]
    pub(crate) fn made_at(self, site: Site) -> Self {
        self.active.record().call.store(Some(site));
        self.active.record().note_stamp(self.active.with_worker(|worker| worker.stamp.get()));
        self
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        // The call has forked, and this is the child.
        if self.active.scheduler().is_inherited() {
            return;
        }
        let has_processor =
            self.active.keeping_errno(|| self.active.with_worker(|worker| self.leave(worker)));
        self.active.blocking.set(false);
        self.active.record().call.store(None);
        if has_processor {
            self.active.spend_budget();
        } else if self.active.can_park() {
            self.active.yield_unasked();
        }
    }
}

impl Worker {
    pub(super) fn give_up_processor(&self, mut core: LockGuard<'_, Core>) {
        core.counts.handoffs += 1;
        core.disown();
        drop(core);
        self.scheduler.hand_off(self.processor.get(), &self.poller);
    }

    pub(super) fn take_idle_processor(&self, site: Site) -> bool {
        self.set_clock(clock::now());
        let processor = self.scheduler.idle.roster().take_processor();
        processor.map(|processor| self.adopt(processor).begin_slice(site)).is_some()
    }
}

impl Scheduler {
    /// Lists a processor that has just lost its owner as idle, and finds it a worker if it needs one.
    pub(super) fn hand_off(self: &Arc<Self>, processor: usize, poller: &Poller) {
        timeline::note(|| Event::Handoff { processor });
        self.idle.roster().put_processor(processor);
        if self.has_work() || self.lacks_poller(poller) {
            self.summon(|_| true);
        } else if let Some(deadline) = self.earliest_timer() {
            // The owner was to fire its own timers, and may not have told the netpoller of them.
            poller.wake_by(deadline);
        }
    }

    pub(super) fn hurry_monitor(&self) {
        self.hurry.store(true, Relaxed);
        self.idle.monitor.unpark();
    }
}
