//! A count of permits with a line of waiters. A mutex is one permit; a reader takes one of many and
//! a writer all of them; a semaphore is the thing itself.
//!
//! Only the first in line competes with newcomers, who may overtake it, since handing over on every
//! release would make each one cost a switch. It shuts them out once it has been first for a
//! millisecond, or as soon as it needs several permits and smaller requests could starve it.

use super::queue::{Key, WaitQueue, unlock_and_wake};
use super::{Limit, Stop, Waiter};
use crate::record::Awaited;
use crate::sys::Lock;
use crate::sys::facade::AtomicUsize;
use crate::time;
use std::hint;
use std::sync::atomic::Ordering::*;
use std::task::Waker;
use std::time::Duration;

/// The first in line is parked, so a release must look at the line. Both flags change only under it.
const FIRST_ASLEEP: usize = 1;
/// Only the first in line may acquire.
const RESERVED: usize = 1 << 1;
const FLAG_BITS: u32 = 2;

const PATIENCE: Duration = Duration::from_millis(1);
/// A holder on another core is usually done before a park would be.
const SPIN_ROUNDS: u32 = 3;

pub(crate) struct Permits {
    /// The free permits, above the flags.
    state: AtomicUsize,
    /// With how many each wants.
    line: Lock<WaitQueue<usize>>,
}

impl Permits {
    pub(crate) const MAX: usize = usize::MAX >> (FLAG_BITS + 1);

    pub(crate) const fn new(permits: usize) -> Self {
        Self { state: AtomicUsize::new(permits << FLAG_BITS), line: Lock::new(WaitQueue::new()) }
    }

    pub(crate) fn available(&self) -> usize {
        self.state.load(Relaxed) >> FLAG_BITS
    }

    #[inline]
    pub(crate) fn try_acquire(&self, count: usize) -> bool {
        let take = |state: usize| state.checked_sub(count << FLAG_BITS).filter(|_| state & RESERVED == 0);
        self.state.fetch_update(Acquire, Relaxed, take).is_ok()
    }

    /// As `acquire`, for a lock, all of whose `total` permits are usually free. Guessing so saves a read.
    #[inline]
    pub(crate) fn acquire_of(&self, total: usize, count: usize, awaited: Awaited) {
        if self
            .state
            .compare_exchange(total << FLAG_BITS, (total - count) << FLAG_BITS, Acquire, Relaxed)
            .is_err()
        {
            self.acquire(count, awaited);
        }
    }

    #[inline]
    pub(crate) fn acquire(&self, count: usize, awaited: Awaited) {
        if !self.try_acquire(count) {
            _ = self.wait(count, awaited, Limit::NONE);
        }
    }

    pub(crate) fn acquire_within(&self, count: usize, awaited: Awaited, limit: Limit) -> Result<(), Stop> {
        limit.check_cancelled()?;
        if self.try_acquire(count) { Ok(()) } else { self.wait(count, awaited, limit) }
    }

    #[inline]
    pub(crate) fn release(&self, count: usize) {
        if self.state.fetch_add(count << FLAG_BITS, Release) & FIRST_ASLEEP != 0 {
            self.wake_first();
        }
    }

    #[cold]
    fn wait(&self, count: usize, awaited: Awaited, limit: Limit) -> Result<(), Stop> {
        for round in 0..SPIN_ROUNDS {
            if self.line.lock().first().is_some() {
                break;
            }
            (0..4 << round).for_each(|_| hint::spin_loop());
            if self.try_acquire(count) {
                return Ok(());
            }
        }
        let waiter = Waiter::current();
        let key = self.line.lock().push(waiter.waker(), count);
        let mut first_since = None;
        let attempt = || {
            let mut line = self.line.lock();
            line.rearm(key, || waiter.waker());
            let is_first = line.first() == Some(key);
            let starving =
                is_first.then(time::now).is_some_and(|now| now - *first_since.get_or_insert(now) >= PATIENCE);
            (is_first && self.take_or_sleep(count, starving)).then_some(())
        };
        let waited = waiter.in_line(|| self.leave(key), || waiter.until(limit.on(awaited.at(self)), attempt));
        self.leave(key);
        waited
    }

    /// The first in line's attempt. Failing and falling asleep are one step, so no release is missed.
    fn take_or_sleep(&self, count: usize, starving: bool) -> bool {
        let wanted = count << FLAG_BITS;
        let before = self.state.fetch_update(Acquire, Relaxed, |state| {
            let reserve = starving || state >> FLAG_BITS > 0;
            state.checked_sub(wanted).or(Some(state | FIRST_ASLEEP | if reserve { RESERVED } else { 0 }))
        });
        before.is_ok_and(|before| before >= wanted)
    }

    fn leave(&self, key: Key) {
        let mut line = self.line.lock();
        let was_first = line.first() == Some(key);
        line.remove(key);
        if was_first {
            self.state.fetch_and(!(FIRST_ASLEEP | RESERVED), Relaxed);
            let next = self.rouse(&mut line);
            unlock_and_wake(line, next);
        }
    }

    #[cold]
    fn wake_first(&self) {
        let mut line = self.line.lock();
        let first = self.rouse(&mut line);
        unlock_and_wake(line, first);
    }

    /// Returns the waker of the first in line if it could acquire now, and otherwise marks it asleep.
    fn rouse(&self, line: &mut WaitQueue<usize>) -> Option<Waker> {
        let first = line.first()?;
        let wanted = line[first] << FLAG_BITS;
        let before = self.state.fetch_update(Relaxed, Relaxed, |state| match state {
            _ if state >= wanted => Some(state & !FIRST_ASLEEP),
            _ if state >> FLAG_BITS > 0 => Some(state | FIRST_ASLEEP | RESERVED),
            _ => Some(state | FIRST_ASLEEP),
        });
        before.is_ok_and(|before| before >= wanted).then(|| line.take_waker(first))?
    }
}
