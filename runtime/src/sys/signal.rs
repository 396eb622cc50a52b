//! The kernel's own actions for signals.

use super::check;
use libc::c_int;
use std::{io, mem, ptr};

/// Whether the signal is neither handled nor ignored.
pub(crate) fn has_default_action(signal: c_int) -> io::Result<bool> {
    // SAFETY: all zeroes is a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    // SAFETY: `action` is a live local, and nothing is changed.
    check(unsafe { libc::sigaction(signal, ptr::null(), &mut action) })?;
    Ok(action.sa_sigaction == libc::SIG_DFL)
}

/// From the signal's own handler, this takes effect as the handler returns.
pub(crate) fn raise_with_default_action(signal: c_int) {
    // SAFETY: neither call takes a pointer.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
