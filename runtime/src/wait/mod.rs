//! Waiting, written once. Everything that waits hands out a [`Waiter`]'s waker, then loops: it looks
//! at its condition and parks. A task gives up its thread; a plain thread blocks.
//!
//! A park can end for no reason, and can unwind when the runtime shuts down. So a wait that
//! stands in a line says how to withdraw it: see [`Waiter::in_line`].

pub(crate) mod cancel;
pub(crate) mod event;
pub(crate) mod permits;
pub(crate) mod queue;
pub(crate) mod token;

pub(crate) use crate::time::earlier;

use crate::executor::Current;
use crate::record::{Awaited, Cause};
use crate::sys::{Defer, facade};
use crate::time;
use crate::time::Parker;
use cancel::Cancelled;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

/// How often a thread looks at its cancel token while it waits where no waker reaches it.
pub(crate) const RECHECK_INTERVAL: Duration = Duration::from_millis(10);

/// A shorter sleep may be over by the time that it would park.
const SHORTEST_PARK: Duration = Duration::from_micros(1);

facade::thread_local! {
    static PARKER: Arc<Parker> = Arc::default();
}

/// What ends a wait besides its condition.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub deadline: Option<Instant>,
    /// Whether the task's own deadline and cancellation apply.
    pub cancellable: bool,
    /// For dumps and stall reports.
    pub cause: Cause,
}

impl Limit {
    pub(crate) const NONE: Self = Self { deadline: None, cancellable: false, cause: Awaited::Other.with(0) };
    pub(crate) const CANCEL: Self = Self { cancellable: true, ..Self::NONE };

    pub(crate) fn at(deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..Self::NONE }
    }

    /// A timeout too long for the clock is none.
    pub(crate) fn after(timeout: Duration) -> Self {
        Self { deadline: time::now().checked_add(timeout), ..Self::NONE }
    }

    #[inline]
    pub(crate) fn on(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    pub(crate) fn or_cancel(self) -> Self {
        Self { cancellable: true, ..self }
    }

    /// A call that is already cancelled fails even if it need not wait, so that a busy loop ends.
    #[inline]
    pub(crate) fn check_cancelled(self) -> Result<(), Cancelled> {
        if self.cancellable { cancel::check_cancelled() } else { Ok(()) }
    }

    /// Fails if the wait is over. Otherwise returns when it must next look at the clock.
    #[inline]
    pub(crate) fn check(self) -> Result<Option<Instant>, Stop> {
        let carried = if self.cancellable { cancel::check()? } else { None };
        if self.deadline.is_some_and(|deadline| deadline <= time::now()) {
            return Err(Stop::TimedOut);
        }
        Ok(earlier(self.deadline, carried))
    }
}

/// Why a wait ended without its condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    TimedOut,
    Cancelled(Cancelled),
}

impl From<Cancelled> for Stop {
    fn from(cancelled: Cancelled) -> Self {
        Self::Cancelled(cancelled)
    }
}

impl Stop {
    /// For a wait that had no deadline of its own.
    pub(crate) fn into_cancelled(self) -> Cancelled {
        match self {
            Self::Cancelled(cancelled) => cancelled,
            Self::TimedOut => Cancelled::Deadline,
        }
    }
}

/// The caller, as something that can be parked and woken.
pub(crate) enum Waiter {
    Task,
    Thread(Arc<Parker>),
    /// A thread in its thread-locals' destructors, which the waker that a token holds cannot reach.
    Exiting(Arc<Parker>),
}

impl Waiter {
    #[inline(always)]
    pub(crate) fn current() -> Self {
        if Current::with(|current| current.is_some_and(Current::can_park)) {
            Self::Task
        } else {
            Self::thread()
        }
    }

    #[cold]
    fn thread() -> Self {
        PARKER.try_with(Arc::clone).map_or_else(|_| Self::Exiting(Arc::default()), Self::Thread)
    }

    #[inline(always)]
    pub(crate) fn waker(&self) -> Waker {
        match self {
            Self::Task => with_task(|current| current.waker()),
            Self::Thread(parker) | Self::Exiting(parker) => Arc::clone(parker).into(),
        }
    }

    /// Fails at once if `limit` has been reached, so the caller always looks at its condition once
    /// more after the deadline has woken it.
    #[inline(always)]
    pub(crate) fn park(&self, limit: Limit) -> Result<(), Stop> {
        if !matches!((self, limit), (Self::Task, Limit { deadline: None, cancellable: false, .. })) {
            return self.park_within(&limit);
        }
        cancel::unwind_if_shutting_down();
        with_task(
            #[inline(always)]
            |current| current.park(limit.cause, true),
        );
        Ok(())
    }

    #[inline(never)]
    fn park_within(&self, limit: &Limit) -> Result<(), Stop> {
        if limit.cancellable {
            cancel::subscribe(self);
        } else {
            cancel::unwind_if_shutting_down();
        }
        self.park_until(limit.check()?, limit.cause);
        Ok(())
    }

    #[inline(always)]
    fn park_until(&self, deadline: Option<Instant>, cause: Cause) {
        match self {
            Self::Task => with_task(
                #[inline(always)]
                |current| {
                    let _timer = deadline.map(|deadline| current.set_timer(deadline));
                    current.park(cause, false);
                },
            ),
            Self::Thread(parker) => parker.park(deadline),
            Self::Exiting(parker) => parker.park(earlier(deadline, Some(time::now() + RECHECK_INTERVAL))),
        }
    }

    /// Runs `wait` for a waiter that stands in a line which others share. If the task is unwound, or
    /// abandoned by its runtime, `withdraw` takes it out and passes on any turn that it was given.
    #[inline(always)]
    pub(crate) fn in_line<R>(&self, withdraw: impl Fn(), wait: impl FnOnce() -> R) -> R {
        let if_unwound = Defer(&withdraw);
        let result = match self {
            Self::Task => with_task(
                #[inline(always)]
                |current| current.lending_withdrawal(&mut &withdraw, wait),
            ),
            _ => wait(),
        };
        std::mem::forget(if_unwound);
        result
    }

    /// Parks until `condition` gives a value.
    #[inline]
    pub(crate) fn until<T>(&self, limit: Limit, mut condition: impl FnMut() -> Option<T>) -> Result<T, Stop> {
        loop {
            if let Some(value) = condition() {
                return Ok(value);
            }
            self.park(limit)?;
        }
    }
}

#[inline(always)]
fn with_task<R>(f: impl FnOnce(&Current<'_>) -> R) -> R {
    Current::with(
        #[inline(always)]
        |current| f(current.expect("a task's waiter stays on its task")),
    )
}

/// Lets other tasks run now and then. For calls that may never have to wait.
#[inline(always)]
pub(crate) fn spend_budget() {
    if Current::with(|current| current.is_some_and(Current::spend_budget)) {
        cancel::unwind_if_shutting_down();
    }
}

/// Lets other tasks, or threads, run.
#[inline]
pub(crate) fn give_way() {
    Current::with(
        #[inline(always)]
        |current| match current {
            Some(current) if current.can_park() => current.yield_now(),
            _ => std::thread::yield_now(),
        },
    );
}

/// As `give_way`, for a caller that has not asked to.
pub(crate) fn make_way() {
    Current::with(|current| match current {
        Some(current) if current.can_park() => current.yield_unasked(),
        _ => std::thread::yield_now(),
    });
}

/// Fails only if `cancellable` and cancelled.
pub(crate) fn sleep(duration: Duration, cancellable: bool) -> Result<(), Cancelled> {
    let cause = Awaited::Sleep.with(duration.as_micros().try_into().unwrap_or(usize::MAX));
    let (waiter, limit) = (Waiter::current(), Limit { cancellable, cause, ..Limit::after(duration) });
    if !cancellable && duration >= SHORTEST_PARK {
        // The deadline cannot have come, which saves a look at the clock.
        cancel::unwind_if_shutting_down();
        waiter.park_until(limit.deadline, cause);
    }
    match waiter.until(limit, || None::<()>) {
        Err(Stop::Cancelled(cancelled)) => Err(cancelled),
        _ => {
            spend_budget();
            Ok(())
        }
    }
}
