//! Calls that hold an OS thread.

use crate::Cancelled;
use crate::executor::{Call, CallKind, Current, queue_for_call};
use crate::policy::CallSpeed;
use crate::record::Awaited;
use crate::wait::cancel::shield_blocking_call;
use crate::wait::{Limit, Stop, Waiter};
use std::panic::Location;

/// Runs `f`, which may block its thread, without holding up other tasks.
///
/// `f` runs in place, so it may borrow and need not be `Send`. If it is slow, another thread takes
/// over the processor; a quick call costs a few nanoseconds. At the thread cap the task parks until
/// there is room, in order of arrival.
///
/// Cancellation and deadlines do not reach into `f`, and any wait inside it blocks the
/// thread. Outside a task, or inside another such call, this only calls `f`.
///
/// ```
/// use std::time::Duration;
///
/// let naps: Vec<_> = (0..50)
///     .map(|_| greenroom::spawn(|| greenroom::blocking(|| std::thread::sleep(Duration::from_millis(20)))))
///     .collect();
/// naps.into_iter().for_each(|nap| nap.join().unwrap());
/// ```
#[inline]
#[track_caller]
pub fn blocking<R>(f: impl FnOnce() -> R) -> R {
    call(CallKind::Blocking, CallSpeed::of(Location::caller()), f)
}

/// As [`blocking`], for work that keeps a CPU busy. At most one call for each processor runs at
/// once, so that they leave the cores free enough for sockets and timers to be served promptly.
#[inline]
#[track_caller]
pub fn compute<R>(f: impl FnOnce() -> R) -> R {
    call(CallKind::Compute, CallSpeed::of(Location::caller()), f)
}

/// As [`blocking`], but a deadline or a cancellation ends the wait for room under the thread cap, and then
/// `f` is not called. Once `f` has begun, nothing ends it.
///
/// ```
/// use std::time::Duration;
///
/// let answer = greenroom::with_timeout(Duration::from_secs(5), || greenroom::blocking_cancellable(|| 42));
/// assert_eq!(answer, Ok(42));
/// ```
#[inline]
#[track_caller]
pub fn blocking_cancellable<R>(f: impl FnOnce() -> R) -> Result<R, Cancelled> {
    crate::check_cancelled()?;
    call_within(Limit::CANCEL, CallKind::Blocking, CallSpeed::of(Location::caller()), f)
}

/// As [`compute`], with the wait of [`blocking_cancellable`].
#[inline]
#[track_caller]
pub fn compute_cancellable<R>(f: impl FnOnce() -> R) -> Result<R, Cancelled> {
    crate::check_cancelled()?;
    call_within(Limit::CANCEL, CallKind::Compute, CallSpeed::of(Location::caller()), f)
}

#[inline]
#[track_caller]
pub(crate) fn call<R>(kind: CallKind, speed: &CallSpeed, f: impl FnOnce() -> R) -> R {
    call_within(Limit::NONE, kind, speed, f).unwrap_or_else(|_| unreachable!("the wait had no limit"))
}

/// `limit` applies to the wait for admission only.
#[inline]
#[track_caller]
pub(crate) fn call_within<R>(
    limit: Limit,
    kind: CallKind,
    speed: &CallSpeed,
    f: impl FnOnce() -> R,
) -> Result<R, Cancelled> {
    let site = Location::caller();
    Current::with(|current| {
        let call = match current.filter(|current| current.can_park()) {
            Some(current) => Some(match Call::try_begin(current, kind, speed) {
                Some(call) => call,
                None => queue_for(current, kind, speed, limit).map_err(Stop::into_cancelled)?,
            }),
            None => None,
        };
        let _call = call.map(|call| call.made_at(site));
        Ok(shield_blocking_call(f))
    })
}

#[cold]
fn queue_for<'a>(
    current: &'a Current<'a>,
    kind: CallKind,
    speed: &'a CallSpeed,
    limit: Limit,
) -> Result<Call<'a>, Stop> {
    let ticket = queue_for_call(current, kind);
    Waiter::Task
        .until(limit.on(Awaited::Admission.with(kind as usize)), || ticket.is_granted().then_some(()))?;
    Ok(Call::begin(current, ticket, speed))
}
