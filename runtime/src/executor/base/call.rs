//! An announced blocking call. It runs in place, under a permit.

use super::admission::Ticket;
use super::config::CallKind;
use super::current::Current;
use super::interface::CallEnd;
use crate::policy::tuning::SLOW_CALL;
use crate::policy::{CallSpeed, Expected};
use crate::record::Site;
use crate::sys::thread::times_blocked;
use crate::time;
use std::mem::ManuallyDrop;
use std::time::Instant;

/// A call under way. Dropping it ends the call, and may switch.
pub(crate) struct Call<'a> {
    current: &'a Current<'a>,
    kind: CallKind,
    /// Where its permit goes back to.
    processor: usize,
    speed: &'a CallSpeed,
    /// For a call that is not known to be quick: when it began, and how often its thread had slept.
    began: Option<(Instant, u64)>,
}

/// Queues the calling task for a permit. It is woken when that is granted.
pub(crate) fn queue_for_call<'a>(current: &Current<'a>, kind: CallKind) -> Ticket<'a> {
    let ticket = current.shared.admission.enqueue(kind, current.waker());
    if current.shared.admission.lacks_thread(kind) {
        current.shared.bell.ring();
    }
    ticket
}

impl<'a> Call<'a> {
    /// `None` if there is no permit to be had.
    #[inline]
    pub(crate) fn try_begin(current: &'a Current<'a>, kind: CallKind, speed: &'a CallSpeed) -> Option<Self> {
        let processor = current.executor.processor();
        current
            .shared
            .admission
            .try_acquire(kind, processor)
            .then(|| Self::new(current, kind, processor, speed))
    }

    /// `ticket` must have been granted.
    pub(crate) fn begin(current: &'a Current<'a>, ticket: Ticket<'_>, speed: &'a CallSpeed) -> Self {
        Self::new(current, ManuallyDrop::new(ticket).kind, current.executor.processor(), speed)
    }

    #[inline]
    fn new(current: &'a Current<'a>, kind: CallKind, processor: usize, speed: &'a CallSpeed) -> Self {
        current.blocking.set(true);
        current.executor.begin_call(current.fiber, speed);
        let began = (speed.expected() != Expected::Quick).then(|| (time::now(), times_blocked()));
        Self { current, kind, processor, speed, began }
    }

    /// Records where it was made, for dumps.
    #[inline]
    pub(crate) fn made_at(self, site: Site) -> Self {
        self.current.status().call.store(Some(site));
        self
    }

    /// Returns whether the task may run on.
    #[inline]
    fn end(&self) -> bool {
        // A call that slept is slow however soon it woke, since it may have waited for another task.
        let measured =
            self.began.map(|(began, blocked)| time::since(began) >= SLOW_CALL || times_blocked() != blocked);
        self.current.shared.admission.release(self.kind, self.processor);
        let CallEnd { was_seen_slow, may_run_on } = self.current.executor.end_call(self.current.fiber);
        self.speed.record(measured.unwrap_or(was_seen_slow));
        may_run_on
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        // The call has forked, and this is the child.
        if self.current.shared.is_inherited() {
            return;
        }
        let may_run_on = self.current.keeping_errno(|| self.end());
        self.current.blocking.set(false);
        self.current.status().call.store(None);
        if may_run_on {
            self.current.spend_budget();
        } else if self.current.can_park() {
            self.current.yield_unasked();
        }
    }
}
