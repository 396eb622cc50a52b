//! `setuid` and its kin signal every thread, and wait until each has answered in its own control
//! block. So glibc's handler must run as the carrier, whichever identity the signal interrupts.

use super::as_carrier;
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::{io, mem};

/// glibc keeps this signal for itself, and its `sigaction` refuses it.
const SIGSETXID: c_int = 33;

static GLIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// Call it after a thread has been started: glibc installs its handler with the first.
pub(super) fn wrap_handler() -> io::Result<()> {
    if GLIBC_HANDLER.load(Acquire) != 0 {
        return Ok(());
    }
    // The kernel's `struct sigaction`: handler, flags, restorer, mask.
    let mut action = [0_usize; 4];
    // SAFETY: `action` has the size that the kernel writes.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, SIGSETXID, 0_usize, &mut action, 8_usize) };
    if action[0] <= libc::SIG_IGN {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "glibc has no handler for its setuid signal"));
    }
    GLIBC_HANDLER.store(mem::replace(&mut action[0], handler as *const () as usize), Release);
    // SAFETY: only the handler differs from the action that was there.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, SIGSETXID, &action, 0_usize, 8_usize) };
    Ok(())
}

extern "C" fn handler(signal: c_int, info: usize, context: usize) {
    // SAFETY: this is the `SA_SIGINFO` handler that we replaced.
    let original: extern "C" fn(c_int, usize, usize) = unsafe { mem::transmute(GLIBC_HANDLER.load(Acquire)) };
    // SAFETY: the signal was sent to the carrier, and glibc's handler does not unwind.
    unsafe { as_carrier(|| original(signal, info, context)) };
}
