//! Catching signals, so that each has its usual effect again once nobody catches it.

use super::check;
use libc::{
    SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH, c_int, c_void, siginfo_t,
};
use signal_hook_registry::{SigId, register, unregister};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock, PoisonError};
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

pub(crate) type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// A handler for a signal that ends the process, in front of the one that was there.
pub(crate) struct Interception {
    previous: OnceLock<libc::sigaction>,
}

impl Interception {
    pub(crate) const fn new() -> Self {
        Self { previous: OnceLock::new() }
    }

    /// Only the first call does anything.
    ///
    /// # Safety
    /// `handler` does only what a signal handler may.
    pub(crate) unsafe fn install(&self, signal: c_int, flags: c_int, handler: Handler) {
        // SAFETY: all zeroes is a valid action; the rest is the caller's promise.
        self.previous.get_or_init(|| unsafe {
            let (mut action, mut previous): (libc::sigaction, libc::sigaction) = mem::zeroed();
            action.sa_sigaction = handler as usize;
            // The handler that we call must find the signal mask that it asked for.
            libc::sigaction(signal, ptr::null(), &mut previous);
            action.sa_mask = previous.sa_mask;
            action.sa_flags = libc::SA_SIGINFO | flags | (previous.sa_flags & libc::SA_NODEFER);
            libc::sigaction(signal, &action, &mut previous);
            previous
        });
    }

    /// Does what would have been done without the handler.
    ///
    /// # Safety
    /// The arguments must be the handler's own.
    pub(crate) unsafe fn pass_on(&self, signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
        // Until it is set, returning has the signal come again.
        let Some(previous) = self.previous.get() else { return };
        // SAFETY: a handler is called as the type that its flags give it.
        unsafe {
            if previous.sa_flags & libc::SA_RESETHAND != 0 {
                libc::signal(signal, libc::SIG_DFL);
            }
            match previous.sa_sigaction {
                libc::SIG_DFL | libc::SIG_IGN => {
                    libc::sigaction(signal, previous, ptr::null_mut());
                    libc::raise(signal);
                }
                handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                    mem::transmute::<usize, Handler>(handler)(signal, info, context);
                }
                handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
            }
        }
    }
}
