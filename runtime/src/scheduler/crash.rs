//! Naming the task that overflows its stack. The handler takes no lock, and looks only at its own thread.

use super::Job;
use super::active::Active;
use super::worker::Worker;
use crate::identity::as_carrier;
use crate::sys::signal::Interception;
use crate::sys::{self, Defer};
use libc::{SA_ONSTACK, SIGSEGV, c_int, c_void, siginfo_t};
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;

static FAULTS: Interception = Interception::new();

/// Holds each worker's `Watched`. Unlike a thread-local, any thread can read it without allocating.
static WATCHED: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

pub(super) struct Watched<'a> {
    pub worker: &'a Worker,
    /// Where an overflow of the OS thread's own stack faults.
    own_guard: Range<usize>,
}

/// Runs all that a worker's thread does.
pub(super) fn watching(worker: &Worker, body: impl FnOnce()) {
    let watched = Watched { worker, own_guard: sys::thread::own_guard() };
    set_watched(&watched);
    let _stop = Defer(stop_watching);
    body();
}

pub(super) fn stop_watching() {
    set_watched(ptr::null());
}

fn set_watched(watched: *const Watched<'_>) {
    // SAFETY: the key is ours, and `watching` withdraws the pointer before the borrow ends.
    key().map(|key| unsafe { libc::pthread_setspecific(key, watched.cast()) });
}

fn key() -> Option<libc::pthread_key_t> {
    *WATCHED.get()?
}

/// Calls `f` if the calling OS thread is a worker's, under whichever identity.
pub(super) fn with_watched(f: impl FnOnce(&Watched<'_>)) {
    // SAFETY: the call only reads the carrier's own word, which `watching` keeps valid while it is set.
    let watched = key().and_then(|key| unsafe {
        as_carrier(|| libc::pthread_getspecific(key)).cast::<Watched<'_>>().as_ref()
    });
    watched.map(f);
}

pub(super) fn install_handlers() {
    WATCHED.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is a live local.
        (unsafe { libc::pthread_key_create(&mut key, None) } == 0).then_some(key)
    });
    // SAFETY: the handler neither locks nor allocates.
    unsafe { FAULTS.install(SIGSEGV, SA_ONSTACK, on_fault) };
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let address = unsafe { (*info).si_addr() } as usize;
    with_watched(|Watched { worker, own_guard }| {
        let own_size = |job: &Job| job.stack_size().unwrap_or(worker.scheduler.config.stack_size);
        let Some(fiber) = worker.stage.running() else {
            return Active::with(|active| {
                if let Some(job) = active.filter(|_| own_guard.contains(&address)).map(Active::job) {
                    abort_for_overflow(job, own_size(job), "task::Builder");
                }
            });
        };
        match &fiber.job.try_lock().and_then(|job| job.clone()) {
            Some(job) if fiber.guard().contains(&address) => {
                abort_for_overflow(job, own_size(job), "task::Builder")
            }
            // Inside `as_os_thread`.
            Some(job) if own_guard.contains(&address) => {
                abort_for_overflow(job, worker.scheduler.worker_stack_size(), "runtime::Builder");
            }
            _ => {}
        }
    });
    // SAFETY: these are the handler's arguments.
    unsafe { FAULTS.pass_on(signal, info, context) };
}

fn abort_for_overflow(job: &Job, size: usize, builder: &str) -> ! {
    sys::write_to_stderr(format_args!(
        "stack overflow in {job}, whose stack is {} KiB; raise it with {builder}::stack_size",
        size / 1024
    ));
    std::process::abort();
}
