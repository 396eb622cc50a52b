//! Thin wrappers over Linux. Nothing here knows of tasks.

pub(crate) mod census;
pub(crate) mod clock;
pub(crate) mod descriptor;
#[cfg_attr(all(test, loom), path = "loom/facade.rs")]
pub(crate) mod facade;
pub(crate) mod futex;
pub(crate) mod library;
pub(crate) mod limits;
pub(crate) mod lock;
pub(crate) mod signal;
pub(crate) mod socket;
pub(crate) mod stack;
#[cfg_attr(all(test, loom), path = "loom/thread.rs")]
pub(crate) mod thread;

pub(crate) use facade::{Lock, LockGuard};

use std::io;

/// Turns a C call's -1 into the error that it stands for.
pub(crate) fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Writes to standard error without std's lock, which a parked task may hold. Does not allocate,
/// so a signal handler may call it.
pub(crate) fn write_to_stderr(message: std::fmt::Arguments<'_>) {
    use io::Write;
    let mut line = io::Cursor::new([0; 1024]);
    if writeln!(line, "greenroom: {message}").is_err() {
        line.get_mut()[1020..].copy_from_slice(b"...\n");
    }
    // SAFETY: the cursor's position is within its buffer.
    unsafe { libc::write(libc::STDERR_FILENO, line.get_ref().as_ptr().cast(), line.position() as usize) };
}

/// As `write_to_stderr`, for text of any length.
pub(crate) fn write_all_to_stderr(text: &str) {
    use std::os::fd::FromRawFd;
    // SAFETY: as std does, this takes the descriptor to be open for good, and never closes it.
    let stderr = std::mem::ManuallyDrop::new(unsafe { std::fs::File::from_raw_fd(libc::STDERR_FILENO) });
    _ = io::Write::write_all(&mut &*stderr, text.as_bytes());
}

/// Hints that `address` will soon be used. Stable Rust offers that on x86-64 alone.
#[inline(always)]
pub(crate) fn prefetch(_address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address as _)
    }
}

/// Runs a closure when dropped, on return and on unwinding alike.
pub(crate) struct Defer<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Defer<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
    }
}
