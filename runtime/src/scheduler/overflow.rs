//! The process-wide hooks: naming the task that overflows its stack, and leaving a forked child.

use super::active::Active;
use super::{Job, Scheduler};
use crate::identity::Carrier;
use crate::sys::{self, Defer, stack::page_size};
use libc::{SA_ONSTACK, SA_SIGINFO, SIGSEGV, c_int, c_void, siginfo_t};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::{mem, ptr};

/// The action that ours replaced.
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();
static HAS_DEDICATED_THREADS: AtomicBool = AtomicBool::new(false);

/// For a task's own thread. Returns where an overflow of its stack would fault.
pub(super) fn watch_this_thread() -> Range<usize> {
    HAS_DEDICATED_THREADS.store(true, Relaxed);
    sys::thread::own_guard()
}

/// Holds each worker's scheduler. Unlike a thread-local, any thread can read it without allocating.
static HOME: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
    let mut key = 0;
    // SAFETY: `key` is a live local.
    (unsafe { libc::pthread_key_create(&mut key, None) } == 0).then_some(key)
});

/// Runs a worker's `body`, so that an overflow inside `as_os_thread` can be traced to its task.
pub(super) fn watch_worker(scheduler: &Scheduler, body: impl FnOnce()) {
    let set = |home: *const Scheduler| {
        // SAFETY: the key is ours, and the pointer is withdrawn before the borrow ends.
        HOME.map(|key| unsafe { libc::pthread_setspecific(key, home.cast()) })
    };
    set(scheduler);
    let _withdraw = Defer(|| _ = set(ptr::null()));
    body();
}

pub(super) fn install_handlers() {
    LazyLock::force(&HOME);
    extern "C" fn in_forked_child() {
        Active::forget();
    }
    // SAFETY: all zeroes is a valid action, and both handlers are safe in a signal's context.
    PREVIOUS.get_or_init(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_forked_child));
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        // The handler that we call must find the signal mask that it asked for.
        libc::sigaction(SIGSEGV, ptr::null(), &mut previous);
        action.sa_mask = previous.sa_mask;
        action.sa_flags = SA_SIGINFO | SA_ONSTACK | (previous.sa_flags & libc::SA_NODEFER);
        libc::sigaction(SIGSEGV, &action, &mut previous);
        previous
    });
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let address = unsafe { (*info).si_addr() } as usize;
    // A thread's first use of a thread-local can allocate, so it is looked at only if it may matter.
    if Carrier::beneath().is_some() || HAS_DEDICATED_THREADS.load(Relaxed) {
        Active::with(|active| {
            let overflowed = active.filter(|active| active.guard.contains(&address));
            overflowed.map(|active| abort_for_overflow(active.job(), active.scheduler()))
        });
    }
    // SAFETY: `watch_worker` keeps the pointer only while it borrows the scheduler.
    let home = HOME.and_then(|key| unsafe { libc::pthread_getspecific(key).cast::<Scheduler>().as_ref() });
    let guards = |bottom: usize| (bottom.saturating_sub(page_size())..bottom).contains(&address);
    if let Some(home) = home
        && let Some(job) = home.pool.find(|fiber| guards(fiber.memory.start)).and_then(|fiber| fiber.job())
    {
        abort_for_overflow(&job, home);
    }
    // Until `PREVIOUS` is set, returning faults again.
    let Some(previous) = PREVIOUS.get() else { return };
    // SAFETY: a handler is called as the type that its flags give it.
    unsafe {
        match previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, previous, ptr::null_mut());
                libc::raise(signal);
            }
            handler if previous.sa_flags & SA_SIGINFO != 0 => {
                mem::transmute::<usize, extern "C" fn(c_int, *mut siginfo_t, *mut c_void)>(handler)(
                    signal, info, context,
                );
            }
            handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

fn abort_for_overflow(job: &Job, home: &Scheduler) {
    let size = job.stack_size().unwrap_or(home.config.stack_size);
    sys::write_to_stderr(format_args!(
        "stack overflow in {job}, whose stack is {} KiB; raise it with task::Builder::stack_size",
        size / 1024
    ));
    std::process::abort();
}
