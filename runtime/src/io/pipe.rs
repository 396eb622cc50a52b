//! Pipes that park, and whatever else is read and written as they are.
//!
//! An end of a pipe is often shared with a child, which would see `O_NONBLOCK` too. So each call asks
//! not to block, where the kernel allows that.

use super::{Assurance, Evented, Patience, Site, file_call};
use crate::sys::descriptor::{self, HERE};
use greenroom_netpoll::Direction;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::os::fd::{AsFd, OwnedFd};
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
    Ok((
        PipeReader(End::new(reader.into(), Location::caller())),
        PipeWriter(End::new(writer.into(), Location::caller())),
    ))
}

/// Either end of a pipe, or a terminal.
pub(crate) struct End<T: AsFd = OwnedFd>(pub Evented<T>);

impl<T: AsFd> End<T> {
    /// For a descriptor that nobody else has had.
    pub(crate) fn new(io: T, site: Site) -> Self {
        Self(Evented::new(io, site))
    }

    /// For a descriptor with a past, whose mode it obeys.
    pub(crate) fn adopt(io: T, site: Site) -> Self {
        let this = Self::new(io, site);
        this.0.expose();
        this
    }

    fn read_slices(&self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        if buffers.iter().all(|buffer| buffer.is_empty()) {
            return Ok(0);
        }
        self.0.retry(Direction::Read, self.patience(), |io| {
            let mut read = |flags| descriptor::read(io.as_fd(), buffers, HERE, flags);
            match read(libc::RWF_NOWAIT) {
                outcome if !is_refused(&outcome) => outcome,
                _ if descriptor::has_paced_reads(io.as_fd()) => {
                    self.0.expose();
                    file_call(|| read(0))
                }
                _ => self.0.sharing.without_blocking(
                    io.as_fd(),
                    Direction::Read,
                    |assurance| match assurance {
                        Assurance::NonBlocking => read(0),
                        Assurance::Ready => file_call(|| read(0)),
                    },
                ),
            }
        })
    }

    pub(crate) fn write(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.write_whole_vectored(self.patience(), buffers, |fd, _, rest| {
            match descriptor::write(fd, rest, libc::RWF_NOWAIT) {
                outcome if !is_refused(&outcome) => outcome,
                _ => self.0.sharing.without_blocking(fd, Direction::Write, |assurance| match assurance {
                    Assurance::NonBlocking => descriptor::write(fd, rest, 0),
                    // A pipe that is writable is sure to have room only for this much.
                    Assurance::Ready => {
                        let bytes = rest.iter().flat_map(|buffer| buffer.iter().copied());
                        let bytes = Vec::from_iter(bytes.take(libc::PIPE_BUF));
                        file_call(|| descriptor::write(fd, &[IoSlice::new(&bytes)], 0))
                    }
                }),
            }
        })
    }

    fn patience(&self) -> Patience {
        if self.0.sharing.is_exposed() { Patience::AsSet } else { Patience::Unlimited }
    }
}

impl<T: AsFd> Read for &End<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_slices(&mut [IoSliceMut::new(buffer)])
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.read_slices(buffers)
    }
}

/// Terminals, named pipes, and all pipes on older kernels, refuse `RWF_NOWAIT`.
fn is_refused(outcome: &io::Result<usize>) -> bool {
    outcome.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EOPNOTSUPP))
}

/// Defines a public type for one end of a pipe, in place of `$std`.
macro_rules! pipe_end {
    ($(#[$doc:meta])* $name:ident, $std:ty, $direction:ident) => {
        $(#[$doc])*
        pub struct $name($crate::io::pipe::End);

        $crate::io::pipe::pipe_end!($direction $name);
        $crate::io::macros::descriptor_traits!($name, $std, |end| std::os::fd::AsFd::as_fd(end.0.0.expose()));

        impl From<$std> for $name {
            #[track_caller]
            fn from(end: $std) -> Self {
                Self($crate::io::pipe::End::adopt(end.into(), std::panic::Location::caller()))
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
                (&self.0).read(buffer)
            }

            fn read_vectored(&mut self, buffers: &mut [std::io::IoSliceMut<'_>]) -> std::io::Result<usize> {
                (&self.0).read_vectored(buffers)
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
    /// The reading end of a [`pipe`]. Reads park.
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
        Ok(Self(End::adopt(self.as_fd().try_clone_to_owned()?, Location::caller())))
    }
}

impl PipeWriter {
    /// Another descriptor for the same end.
    #[track_caller]
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(End::adopt(self.as_fd().try_clone_to_owned()?, Location::caller())))
    }
}
