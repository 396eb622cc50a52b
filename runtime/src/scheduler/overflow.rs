//! The process-wide hooks: naming the task that overflows its stack, and leaving a forked child.

use super::active::Active;
use crate::identity::Carrier;
use crate::sys;
use libc::{SA_ONSTACK, SA_SIGINFO, SIGSEGV, c_int, c_void, siginfo_t};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{mem, ptr};

/// The action that ours replaced.
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();
static HAS_DEDICATED_THREADS: AtomicBool = AtomicBool::new(false);

/// For a task's own thread. Returns where an overflow of its stack would fault.
pub(super) fn watch_this_thread() -> Range<usize> {
    HAS_DEDICATED_THREADS.store(true, Relaxed);
    sys::thread::own_guard()
}

pub(super) fn install_handlers() {
    extern "C" fn in_forked_child() {
        Active::forget();
    }
    // SAFETY: all zeroes is a valid action, and both handlers are safe in a signal's context.
    PREVIOUS.get_or_init(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_forked_child));
        let (mut action, mut previous): (libc::sigaction, _) = mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = SA_SIGINFO | SA_ONSTACK;
        libc::sigaction(SIGSEGV, &action, &mut previous);
        previous
    });
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // A thread's first use of a thread-local can allocate, so it is looked at only if it may matter.
    if Carrier::beneath().is_some() || HAS_DEDICATED_THREADS.load(Relaxed) {
        // SAFETY: the kernel passes a valid `siginfo_t`.
        let address = unsafe { (*info).si_addr() } as usize;
        Active::with(|active| {
            active.filter(|active| active.guard.contains(&address)).map(abort_for_overflow)
        });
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

fn abort_for_overflow(active: &Active<'_>) {
    let job = active.job();
    let size = job.stack_size().unwrap_or(active.scheduler().config.stack_size);
    sys::write_to_stderr(format_args!(
        "stack overflow in {job}, whose stack is {} KiB; raise it with task::Builder::stack_size",
        size / 1024
    ));
    std::process::abort();
}
