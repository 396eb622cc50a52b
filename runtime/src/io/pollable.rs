//! Parking on any descriptor that epoll can watch.

use super::{DescriptorKind, Evented, Patience};
use crate::sys::descriptor::{self, HERE};
use greenroom_netpoll::Direction;
use std::fmt;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::Location;

/// Makes the calls on a descriptor park: inotify, an eventfd, a serial port, a raw socket.
///
/// [`Read`] and [`Write`] go straight to the descriptor; [`read_with`](Self::read_with) and
/// [`write_with`](Self::write_with) run any other call. All obey deadlines and cancellation, and any
/// number of tasks may wait at once. [`readable`](super::readable) makes it an arm of a select.
///
/// The descriptor has `O_NONBLOCK` while it is wrapped, and its duplicates share that flag. So do not
/// wrap one that another process uses, such as an inherited terminal.
///
/// ```
/// use greenroom::io::Pollable;
/// use std::os::unix::net::UnixDatagram;
///
/// let (ours, theirs) = UnixDatagram::pair()?;
/// let ours = Pollable::new(ours)?;
/// greenroom::spawn(move || theirs.send(b"ping"));
/// assert_eq!(ours.read_with(|socket| socket.recv(&mut [0; 16]))?, 4);
/// # std::io::Result::Ok(())
/// ```
pub struct Pollable<T: AsFd> {
    /// `None` only inside `into_inner`.
    evented: Option<Evented<T>>,
    was_nonblocking: bool,
}

impl<T: AsFd> Pollable<T> {
    /// Wraps `io`. Fails with [`InvalidInput`](ErrorKind::InvalidInput), and says what it was given, if
    /// that cannot be polled, as a regular file cannot.
    #[track_caller]
    pub fn new(io: T) -> io::Result<Self> {
        if !descriptor::is_pollable(io.as_fd())? {
            let kind = DescriptorKind::of_file_type(descriptor::file_type(io.as_fd())?);
            let cause = format!("epoll cannot watch this {kind}; use greenroom::fs::File, which hands off");
            return Err(io::Error::new(ErrorKind::InvalidInput, cause));
        }
        let was_nonblocking = descriptor::is_nonblocking(io.as_fd());
        descriptor::set_nonblocking(io.as_fd(), true)?;
        Ok(Self { evented: Some(Evented::new(io, Location::caller())), was_nonblocking })
    }

    /// What it wraps.
    pub fn get_ref(&self) -> &T {
        self.evented().get()
    }

    /// Gives back what it wraps, in the mode that it came in.
    pub fn into_inner(mut self) -> T {
        self.release().expect("present until it is consumed")
    }

    /// Calls `attempt` until it returns anything but [`WouldBlock`](ErrorKind::WouldBlock), and parks in
    /// between until the descriptor is readable. That error must come from the descriptor, since only
    /// a change in the kernel ends the wait.
    pub fn read_with<R>(&self, attempt: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.evented().retry(Direction::Read, Patience::Unlimited, attempt)
    }

    /// As [`read_with`](Self::read_with), parking until the descriptor is writable.
    pub fn write_with<R>(&self, attempt: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.evented().retry(Direction::Write, Patience::Unlimited, attempt)
    }

    fn evented(&self) -> &Evented<T> {
        self.evented.as_ref().expect("present until it is consumed")
    }

    fn release(&mut self) -> Option<T> {
        let io = self.evented.take()?.into_inner();
        _ = descriptor::set_nonblocking(io.as_fd(), self.was_nonblocking);
        Some(io)
    }
}

impl<T: AsFd> Drop for Pollable<T> {
    fn drop(&mut self) {
        self.release();
    }
}

/// Implements `Read` and `Write` for the wrapper and for its shared reference.
macro_rules! transfers {
    ($($name:ty),*) => {$(
        impl<T: AsFd> Read for $name {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.read_vectored(&mut [IoSliceMut::new(buffer)])
            }

            fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                self.read_with(|io| descriptor::read(io.as_fd(), buffers, HERE, 0))
            }
        }

        impl<T: AsFd> Write for $name {
            fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
                self.write_vectored(&[IoSlice::new(buffer)])
            }

            fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
                self.write_with(|io| descriptor::write(io.as_fd(), buffers, 0))
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
    )*};
}
transfers!(Pollable<T>, &Pollable<T>);

impl<T: AsFd> AsFd for Pollable<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.get_ref().as_fd()
    }
}

impl<T: AsFd + fmt::Debug> fmt::Debug for Pollable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pollable").field(self.get_ref()).finish()
    }
}
