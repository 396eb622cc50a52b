//! Pipes that park.
//!
//! An end of a pipe is often shared with a child, which would see `O_NONBLOCK` too. So the flag is
//! never set, and each call asks not to block.

use super::{Evented, Patience, Site};
use crate::sys::descriptor::{self, HERE};
use greenroom_netpoll::Direction;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::Location;

/// A pipe, as [`std::io::pipe`]. Reads and writes park, and obey deadlines and cancellation.
///
/// ```
/// use greenroom::io::{self, Write};
///
/// let (reader, mut writer) = io::pipe()?;
/// greenroom::spawn(move || writer.write_all(b"hello"));
/// assert_eq!(io::read_to_string(reader)?, "hello");
/// # io::Result::Ok(())
/// ```
#[track_caller]
pub fn pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    Ok((PipeReader::from(reader), PipeWriter::from(writer)))
}

/// Either end of a pipe.
pub(crate) struct End(pub Evented<OwnedFd>);

impl End {
    pub(crate) fn new(fd: impl Into<OwnedFd>, site: Site) -> Self {
        Self(Evented::new(fd.into(), site))
    }

    pub(crate) fn read(&self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        if buffers.iter().all(|buffer| buffer.is_empty()) {
            return Ok(0);
        }
        self.0.retry(Direction::Read, Patience::Unlimited, |fd| {
            let mut read = |flags| descriptor::read(fd.as_fd(), buffers, HERE, flags);
            let outcome = read(libc::RWF_NOWAIT);
            or_when_ready(outcome, fd.as_fd(), libc::POLLIN, || read(0))
        })
    }

    pub(crate) fn write(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.write_whole_vectored(Patience::Unlimited, buffers, |fd, rest| {
            or_when_ready(descriptor::write(fd, rest, libc::RWF_NOWAIT), fd, libc::POLLOUT, || {
                // A pipe that is writable is sure to have room only for this much.
                let bytes = rest.iter().flat_map(|buffer| buffer.iter().copied());
                descriptor::write(fd, &[IoSlice::new(&Vec::from_iter(bytes.take(libc::PIPE_BUF)))], 0)
            })
        })
    }
}

/// Named pipes, and all pipes on older kernels, refuse `RWF_NOWAIT`. Then the plain call is made once
/// the pipe is ready, as a file call, since someone else may get there first and leave it to block.
fn or_when_ready(
    outcome: io::Result<usize>,
    fd: BorrowedFd<'_>,
    events: i16,
    plain: impl FnOnce() -> io::Result<usize>,
) -> io::Result<usize> {
    match outcome {
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => match descriptor::pending(fd, events)
        {
            0 => Err(ErrorKind::WouldBlock.into()),
            _ => crate::fs::call(plain),
        },
        outcome => outcome,
    }
}

/// Defines a public type for one end of a pipe, in place of `$std`.
macro_rules! pipe_end {
    ($(#[$doc:meta])* $name:ident, $std:ty, $direction:ident) => {
        $(#[$doc])*
        pub struct $name($crate::io::pipe::End);

        $crate::io::pipe::pipe_end!($direction $name);
        $crate::io::macros::descriptor_traits!($name, $std, |end| std::os::fd::AsFd::as_fd(end.0.0.get()));

        impl From<$std> for $name {
            #[track_caller]
            fn from(end: $std) -> Self {
                Self($crate::io::pipe::End::new(end, std::panic::Location::caller()))
            }
        }

        impl From<$name> for $std {
            fn from(end: $name) -> Self {
                end.0.0.into_inner().into()
            }
        }

        impl From<$name> for std::process::Stdio {
            fn from(end: $name) -> Self {
                <$std>::from(end).into()
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($name)).field(self.0.0.get()).finish()
            }
        }
    };
    (reads $name:ident) => {
        $crate::io::macros::reads_through_reference!($name);

        impl std::io::Read for &$name {
            fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
                self.0.read(&mut [std::io::IoSliceMut::new(buffer)])
            }

            fn read_vectored(&mut self, buffers: &mut [std::io::IoSliceMut<'_>]) -> std::io::Result<usize> {
                self.0.read(buffers)
            }
        }
    };
    (writes $name:ident) => {
        $crate::io::macros::writes_through_reference!($name);

        impl std::io::Write for &$name {
            fn write(&mut self, buffer: &[u8]) -> std::io::Result<usize> {
                self.0.write(&[std::io::IoSlice::new(buffer)])
            }

            fn write_vectored(&mut self, buffers: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                self.0.write(buffers)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
    };
}
pub(crate) use pipe_end;

pipe_end! {
    /// The reading end of a [`pipe`]. Reads park. A named pipe that is open converts to one by way of
    /// [`OwnedFd`].
    PipeReader, io::PipeReader, reads
}

pipe_end! {
    /// The writing end of a [`pipe`]. A write parks until all of it is in the pipe.
    PipeWriter, io::PipeWriter, writes
}

impl PipeReader {
    /// Another descriptor for the same end.
    #[track_caller]
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(End::new(self.as_fd().try_clone_to_owned()?, Location::caller())))
    }
}

impl PipeWriter {
    /// Another descriptor for the same end.
    #[track_caller]
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(End::new(self.as_fd().try_clone_to_owned()?, Location::caller())))
    }
}
