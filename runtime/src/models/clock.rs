//! Loom replays each execution, so time must depend on nothing but the steps taken.

use std::cell::Cell;
use std::time::Duration;

thread_local! {
    /// Shared by a model's threads, which Loom runs on one OS thread.
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static STEP: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub(super) fn reset() {
    NOW.set(Duration::ZERO);
    set_step(Duration::from_micros(1));
    // The epoch is set by whichever execution asks first, and its reading must not be counted.
    crate::time::now_nanos();
    NOW.set(Duration::from_secs(1));
}

/// Sets how long each reading takes, for the rest of this execution.
pub(crate) fn set_step(step: Duration) {
    STEP.set(step);
}

pub(crate) fn advance(by: Duration) {
    NOW.set(NOW.get() + by);
}

/// Takes the place of the C library's in this test program, and so lies under `Instant::now`. Each
/// reading takes time, so that a spin on the clock ends.
#[unsafe(no_mangle)]
extern "C" fn clock_gettime(
    _: libc::clockid_t,
    time: &mut std::mem::MaybeUninit<libc::timespec>,
) -> libc::c_int {
    advance(STEP.get());
    let now = NOW.get();
    time.write(libc::timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos().into() });
    0
}
