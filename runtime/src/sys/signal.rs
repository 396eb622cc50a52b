//! Catching signals, so that each has its usual effect again once nobody catches it.

use super::check;
use libc::{SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH, c_int};
use signal_hook_registry::{SigId, register, unregister};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::{io, mem, ptr};

/// Linux numbers its signals from 1 to this.
pub(crate) const LAST_SIGNAL: c_int = 64;

/// How many catch each signal.
static CATCHERS: [AtomicUsize; LAST_SIGNAL as usize + 1] = [const { AtomicUsize::new(0) }; _];

/// Catches a signal until it is dropped.
pub(crate) struct Catcher(c_int, SigId);

/// # Safety
/// `action` does only what a signal handler may, and does not panic.
pub(crate) unsafe fn catch(signal: c_int, action: impl Fn() + Send + Sync + 'static) -> io::Result<Catcher> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _installing = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
    if has_default_action(signal)? {
        // The registry never takes its handler away, so the handler must do what the kernel would.
        // SAFETY: the action is an atomic load and calls that a handler may make.
        unsafe { register(signal, move || act_if_uncaught(signal)) }?;
    }
    // SAFETY: the caller's promise.
    let id = unsafe { register(signal, action) }?;
    CATCHERS[signal as usize].fetch_add(1, SeqCst);
    Ok(Catcher(signal, id))
}

impl Drop for Catcher {
    fn drop(&mut self) {
        CATCHERS[self.0 as usize].fetch_sub(1, SeqCst);
        unregister(self.1);
    }
}

/// Whether the signal is neither handled nor ignored.
fn has_default_action(signal: c_int) -> io::Result<bool> {
    // SAFETY: all zeroes is a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    // SAFETY: `action` is a live local, and nothing is changed.
    check(unsafe { libc::sigaction(signal, ptr::null(), &mut action) })?;
    Ok(action.sa_sigaction == libc::SIG_DFL)
}

fn act_if_uncaught(signal: c_int) {
    match signal {
        _ if CATCHERS[signal as usize].load(SeqCst) > 0 => {}
        SIGCHLD | SIGCONT | SIGURG | SIGWINCH => {}
        // The kernel gives init no default action, and the handler must stay for a later catcher.
        _ if std::process::id() == 1 => {}
        // SAFETY: the call takes no pointers.
        SIGTSTP | SIGTTIN | SIGTTOU => _ = unsafe { libc::raise(SIGSTOP) },
        // SAFETY: as above. The signal is blocked in its handler, and ends the process after it.
        _ => unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        },
    }
}
