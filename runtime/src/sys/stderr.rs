//! Standard error without std's lock, which a parked task may hold.

use super::descriptor;
use std::fmt::Arguments;
use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, FromRawFd};

fn stderr() -> ManuallyDrop<File> {
    // SAFETY: as std does, this takes the descriptor to be open for good, and never closes it.
    ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) })
}

/// Writes one line, of limited length. Does not allocate, so a signal handler may call it.
pub(crate) fn write_to_stderr(message: Arguments<'_>) {
    with_line(message, |line| _ = stderr().write(line));
}

/// As `write_to_stderr`, for a thread that must not wait: if nobody is reading, the line is dropped.
pub(crate) fn offer_to_stderr(message: Arguments<'_>) {
    let mut stderr = stderr();
    with_line(message, |line| {
        let written = descriptor::write(stderr.as_fd(), &[IoSlice::new(line)], libc::RWF_NOWAIT);
        // Terminals, most files and the pipes of older kernels refuse the flag.
        if written.is_err() && descriptor::pending(stderr.as_fd(), libc::POLLOUT) == libc::POLLOUT {
            _ = stderr.write(line);
        }
    });
}

/// For text of any length.
pub(crate) fn write_all_to_stderr(text: &str) {
    _ = stderr().write_all(text.as_bytes());
}

fn with_line(message: Arguments<'_>, write: impl FnOnce(&[u8])) {
    let mut line = io::Cursor::new([0; 1024]);
    if writeln!(line, "greenroom: {message}").is_err() {
        line.get_mut()[1020..].copy_from_slice(b"...\n");
    }
    write(&line.get_ref()[..line.position() as usize]);
}
