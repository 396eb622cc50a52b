//! The kernel's futex calls.

use super::check;
use libc::c_long;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use std::{io, ptr};

pub(crate) type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;

/// Where `syscall` is captured, the way round that. The runtime's own waits must block their thread.
pub(crate) static UNCAPTURED: OnceLock<Syscall> = OnceLock::new();

/// Who wakes a futex. The two kinds do not hear each other.
#[derive(Clone, Copy)]
#[repr(i32)]
pub(crate) enum WokenBy {
    ThisProcess = libc::FUTEX_PRIVATE_FLAG,
    /// The kernel, as it clears a word when a thread exits.
    ThreadExit = 0,
}

/// Blocks while `word` holds `expected`, at most for `timeout`. May return for no reason.
pub(crate) fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>, by: WokenBy) {
    let timeout = timeout.and_then(|timeout| {
        Some(libc::timespec {
            tv_sec: timeout.as_secs().try_into().ok()?,
            tv_nsec: timeout.subsec_nanos().into(),
        })
    });
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: `timeout` is null or points to a live local.
    _ = unsafe { call(word.as_ptr().addr(), libc::FUTEX_WAIT | by as i32, expected, timeout) };
}

pub(crate) fn wake_one(word: &AtomicU32) {
    // SAFETY: there is no timeout.
    _ = unsafe { call(word.as_ptr().addr(), libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, 1, ptr::null()) };
}

/// Whether the kernel can read the word at `address`, which is aligned, without a fault.
pub(crate) fn is_readable(address: usize) -> bool {
    let no_time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the timeout is a live local.
    let waited = unsafe { call(address, libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, u32::MAX, &no_time) };
    !waited.is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT))
}

/// # Safety
/// `timeout` must be null or live. The kernel checks `address`, and these operations only read it.
unsafe fn call(
    address: usize,
    operation: i32,
    value: u32,
    timeout: *const libc::timespec,
) -> io::Result<c_long> {
    let syscall = UNCAPTURED.get().copied().unwrap_or(libc::syscall);
    // SAFETY: the caller's promise.
    check(unsafe { syscall(libc::SYS_futex, address, operation, value, timeout) })
}
