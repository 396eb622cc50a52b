//! Tasks that a shutdown cannot unwind: one that keeps catching the unwind, and one in which it would
//! abort the process, as a destructor's panic or a C frame makes it. Each is parked for good, and reported.

use super::current::Current;
use super::fiber::Exit;
use crate::sys;
use crate::sys::signal::Interception;
use crate::sys::thread_state::SignalMask;
use greenroom_netpoll::Critical;
use libc::{c_int, c_void, siginfo_t};
use std::thread;

/// Code may catch an unwind to clean up, at several levels. Beyond this it is going round in a loop.
const MAX_UNWINDS: u8 = 16;

static ABORTS: Interception = Interception::new();

impl Current<'_> {
    /// Call it before a shutdown unwinds the task.
    pub(crate) fn begin_unwind(&self) {
        if self.unwinds.replace(self.unwinds.get() + 1) == MAX_UNWINDS {
            self.leak("it keeps catching the unwind");
        }
        // std aborts when all is said, with no lock held, and neither a hook nor a catch can stop it sooner.
        // SAFETY: the handler does no more than a task may wherever it calls `abort` itself.
        unsafe { ABORTS.install(libc::SIGABRT, 0, on_abort) };
    }

    fn leak(&self, reason: &str) -> ! {
        sys::write_to_stderr(format_args!(
            "the shutdown has leaked {}, and the process goes on: {reason}",
            self.task()
        ));
        self.task().abandon();
        if !self.blocking.get() && self.fiber.has_identity() {
            self.switch(Exit::Leaked);
        }
        loop {
            self.fiber.parker.park(None);
        }
    }
}

extern "C" fn on_abort(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, and a context that begins its mask with these bits.
    let (raised_here, mask) = unsafe {
        let mask =
            (&raw const (*context.cast::<libc::ucontext_t>()).uc_sigmask).cast::<u64>().read_unaligned();
        ((*info).si_code == libc::SI_TKILL && (*info).si_pid() == libc::getpid(), SignalMask(mask))
    };
    // A fault's handler, such as the one that reports a stack overflow, runs with that signal blocked.
    let in_fault =
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE].iter().any(|&fault| mask.blocks(fault));
    if raised_here && !in_fault && !Critical::is_entered() {
        Current::with(|current| {
            if let Some(current) = current.filter(|current| current.unwinds.get() > 0 && thread::panicking())
            {
                mask.apply();
                current.leak(
                    "unwinding it would abort, because a destructor panicked or a C function is in the way",
                );
            }
        });
    }
    // SAFETY: these are the handler's arguments.
    unsafe { ABORTS.pass_on(signal, info, context) };
}
