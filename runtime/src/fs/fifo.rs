//! Opening a named pipe, which waits for the other end.
//!
//! A blocking `open` cannot be interrupted. Left to a helper, it would go on counting as a reader, and
//! take the next writer's bytes. So the pipe is opened with `O_NONBLOCK`, and we do the waiting. The
//! kernel sends no event when the other end opens.

use super::call;
use crate::io::retry_with_pauses;
use crate::sys::descriptor;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;

/// `options` must have `O_NONBLOCK`. The result does not.
pub(super) fn open(options: &OpenOptions, path: &Path) -> io::Result<File> {
    crate::check_cancelled()?;
    let unless_no_reader = || match call(|| options.open(path)) {
        Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Err(ErrorKind::WouldBlock.into()),
        opened => opened,
    };
    finish_opening(retry_with_pauses(|| None, unless_no_reader)?)
}

/// Does what `O_NONBLOCK` kept `open` from doing, and clears that flag.
pub(super) fn finish_opening(file: File) -> io::Result<File> {
    let fd = file.as_fd();
    let only_reads = descriptor::flags(fd)? & (libc::O_ACCMODE | libc::O_PATH) == libc::O_RDONLY;
    if only_reads && descriptor::file_type(fd)? == libc::S_IFIFO {
        let writer_came = || descriptor::pending(fd, libc::POLLIN) != 0 || descriptor::pipe_has_writer(fd);
        let look = || if writer_came() { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) };
        // A writer that came during the last pause counts on us.
        retry_with_pauses(|| None, look).or_else(|error| look().or(Err(error)))?;
    }
    // Only `O_PATH` refuses, and that has no mode.
    _ = descriptor::set_nonblocking(fd, false);
    Ok(file)
}
