//! What every kind of socket shares: timeouts, connecting, accepting, closing and conversions.

use crate::io::{Evented, Patience};
use crate::sys::{self, Lock};
use crate::task;
use greenroom_netpoll::Direction;
use socket2::{SockAddr, SockRef, Type};
use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// How long an `accept` that found no descriptor or memory waits before it says so.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(10);

/// A std socket whose calls park. Clones of the public type share one, and so one descriptor.
///
/// Its settings are also made in the kernel, so that they survive a conversion to std. The
/// descriptor stays in blocking mode unless asked otherwise, except a listener's: `accept` alone has
/// no `MSG_DONTWAIT`.
pub(super) struct Socket<T: AsFd> {
    pub io: Evented<T>,
    nonblocking: AtomicBool,
    /// In nanoseconds, by direction. Zero is none.
    timeouts: [AtomicU64; 2],
    /// Whether we have made the descriptor non-blocking for our own sake.
    listening: Lock<bool>,
}

impl<T: AsFd + From<OwnedFd>> Socket<T> {
    /// For a socket that we have just made.
    pub(super) fn new(socket: T) -> Arc<Self> {
        let (nonblocking, timeouts, listening) = Default::default();
        Arc::new(Self { io: Evented::new(socket), nonblocking, timeouts, listening })
    }

    /// For a socket with a past, whose settings it keeps.
    pub(super) fn adopt(socket: T) -> Arc<Self> {
        let this = Self::new(socket);
        let kernel = SockRef::from(this.io.get());
        this.nonblocking.store(kernel.nonblocking().unwrap_or(false), Relaxed);
        this.note_timeout(Direction::Read, kernel.read_timeout().unwrap_or(None));
        this.note_timeout(Direction::Write, kernel.write_timeout().unwrap_or(None));
        this.expose();
        this
    }

    /// Needs a second descriptor only while clones exist.
    pub(super) fn into_std(self: Arc<Self>) -> io::Result<T> {
        match Arc::try_unwrap(self) {
            Ok(this) => {
                if *this.listening.lock() {
                    SockRef::from(this.io.get()).set_nonblocking(this.nonblocking.load(Relaxed))?;
                }
                Ok(this.io.into_inner())
            }
            Err(shared) => Ok(shared.expose().try_clone_to_owned()?.into()),
        }
    }

    /// The descriptor, for code that may do anything with it.
    pub(super) fn expose(&self) -> BorrowedFd<'_> {
        self.io.source().distrust_short_reads();
        self.io.get().as_fd()
    }

    pub(super) fn connect(address: &SockAddr, patience: Patience) -> io::Result<Arc<Self>> {
        let socket = socket2::Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
        let this = Self::new(OwnedFd::from(socket).into());
        // Asking again reports how the first attempt ended.
        let attempt = |socket: &T| match SockRef::from(socket).connect(address) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EALREADY)) => {
                Err(ErrorKind::WouldBlock.into())
            }
            outcome => outcome,
        };
        crate::check_cancelled()?;
        // On loopback the first call has all but finished, and the second needs no wait.
        match attempt(this.io.get()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                this.io.retry(Direction::Write, patience, attempt)
            }
            outcome => outcome,
        }
        .map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, "connection timed out"),
            _ => error,
        })?;
        SockRef::from(this.io.get()).set_nonblocking(false)?;
        Ok(this)
    }

    pub(super) fn accept<R>(&self, accept: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        let mut listening = self.listening.lock();
        if !*listening {
            SockRef::from(self.io.get()).set_nonblocking(true)?;
            *listening = true;
        }
        drop(listening);
        let accepted = self.retry(Direction::Read, accept);
        let code = accepted.as_ref().err().and_then(io::Error::raw_os_error);
        // The connection stays in the backlog, so a loop that carries on would spin.
        if matches!(code, Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
            && !self.nonblocking.load(Relaxed)
        {
            task::sleep_cancellable(ACCEPT_BACKOFF)?;
        }
        accepted
    }

    #[inline]
    pub(super) fn retry<R>(
        &self,
        direction: Direction,
        attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.io.retry(direction, self.patience(direction), attempt)
    }

    #[inline]
    pub(super) fn patience(&self, direction: Direction) -> Patience {
        match self.timeouts[direction as usize].load(Relaxed) {
            _ if self.nonblocking.load(Relaxed) => Patience::None,
            0 => Patience::Unlimited,
            nanos => Patience::For(Duration::from_nanos(nanos)),
        }
    }

    /// Keeps the end-of-file that `close` causes from passing for the peer's.
    #[inline]
    pub(super) fn unless_closed(&self, count: usize) -> io::Result<usize> {
        if count == 0 { self.io.check_open().map(|()| 0) } else { Ok(count) }
    }

    /// Writes to a stream. As with a blocking socket, only an error or a timeout leaves part unsent.
    #[inline]
    pub(super) fn write(&self, buffer: &[u8]) -> io::Result<usize> {
        self.write_whole(buffer.len(), |fd, sent| sys::socket::send(fd, &buffer[sent..]))
    }

    pub(super) fn write_vectored(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        let buffers = &buffers[..buffers.len().min(sys::socket::MAX_SLICES)];
        self.write_whole(buffers.iter().map(|buffer| buffer.len()).sum(), |fd, sent| {
            if sent == 0 {
                return sys::socket::send_vectored(fd, buffers);
            }
            let mut rest = &mut buffers.to_vec()[..];
            IoSlice::advance_slices(&mut rest, sent);
            sys::socket::send_vectored(fd, rest)
        })
    }

    #[inline]
    fn write_whole(
        &self,
        length: usize,
        send: impl Fn(BorrowedFd<'_>, usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut sent = 0;
        let outcome = self.retry(Direction::Write, |socket| {
            loop {
                sent += send(socket.as_fd(), sent)?;
                if sent == length {
                    return Ok(());
                }
            }
        });
        if sent > 0 { Ok(sent) } else { outcome.map(|()| 0) }
    }

    /// Records a timeout that the kernel has accepted.
    pub(super) fn note_timeout(&self, direction: Direction, timeout: Option<Duration>) {
        let nanos = timeout.map_or(0, |timeout| timeout.as_nanos().try_into().unwrap_or(0));
        self.timeouts[direction as usize].store(nanos, Relaxed);
    }

    pub(super) fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        let listening = self.listening.lock();
        SockRef::from(self.io.get()).set_nonblocking(nonblocking || *listening)?;
        self.nonblocking.store(nonblocking, Relaxed);
        Ok(())
    }

    /// The descriptor's number stays ours until the last handle is dropped, since it may be borrowed.
    pub(super) fn close(&self) {
        self.io.close();
        // This tells the peer, and wakes plain threads. It fails only if there was no connection.
        _ = SockRef::from(self.io.get()).shutdown(Shutdown::Both);
    }
}

/// The methods and traits that every socket type has. `$name` wraps an `Arc<Socket<$std>>`.
macro_rules! socket_basics {
    ($name:ident, $std:ty) => {
        impl $name {
            /// Another handle to the same socket. It shares the descriptor, so this cannot fail.
            pub fn try_clone(&self) -> std::io::Result<Self> {
                Ok(Self(std::sync::Arc::clone(&self.0)))
            }

            /// Closes the socket for all its handles. Calls that wait on it, and later ones, fail
            /// with [`NotConnected`](std::io::ErrorKind::NotConnected).
            ///
            /// It is shut down in the kernel, and so for duplicates of its descriptor too. The
            /// descriptor itself is released with the last handle.
            pub fn close(&self) {
                self.0.close();
            }

            /// Makes calls fail with [`WouldBlock`](std::io::ErrorKind::WouldBlock) where they would park.
            pub fn set_nonblocking(&self, nonblocking: bool) -> std::io::Result<()> {
                self.0.set_nonblocking(nonblocking)
            }

            /// Takes the socket's pending error (`SO_ERROR`).
            pub fn take_error(&self) -> std::io::Result<Option<std::io::Error>> {
                self.0.io.get().take_error()
            }

            /// Converts to std's type, with the same mode and timeouts. While other handles exist
            /// that takes a new descriptor, which can fail.
            pub fn into_std(self) -> std::io::Result<$std> {
                self.0.into_std()
            }
        }

        /// Keeps the socket's mode and timeouts.
        impl From<$std> for $name {
            fn from(socket: $std) -> Self {
                Self($crate::net::socket::Socket::adopt(socket))
            }
        }

        /// Panics where `into_std` would fail.
        impl From<$name> for $std {
            fn from(socket: $name) -> Self {
                socket.into_std().expect("cannot duplicate a shared socket's descriptor")
            }
        }

        impl From<std::os::fd::OwnedFd> for $name {
            fn from(fd: std::os::fd::OwnedFd) -> Self {
                <$std>::from(fd).into()
            }
        }

        impl From<$name> for std::os::fd::OwnedFd {
            fn from(socket: $name) -> Self {
                <$std>::from(socket).into()
            }
        }

        impl std::os::fd::AsFd for $name {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.0.expose()
            }
        }

        impl std::os::fd::AsRawFd for $name {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.0.expose().as_raw_fd()
            }
        }

        impl std::os::fd::IntoRawFd for $name {
            fn into_raw_fd(self) -> std::os::fd::RawFd {
                <$std>::from(self).into_raw_fd()
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.io.get().fmt(f)
            }
        }
    };
}

/// The timeout methods of a socket type that reads and writes.
macro_rules! socket_timeouts {
    ($name:ident) => {
        impl $name {
            /// Limits how long each read waits. One that times out fails with
            /// [`WouldBlock`](std::io::ErrorKind::WouldBlock), as std's does. Zero is an error.
            pub fn set_read_timeout(&self, timeout: Option<std::time::Duration>) -> std::io::Result<()> {
                self.0.io.get().set_read_timeout(timeout)?;
                self.0.note_timeout(greenroom_netpoll::Direction::Read, timeout);
                Ok(())
            }

            /// As [`set_read_timeout`](Self::set_read_timeout), for writes.
            pub fn set_write_timeout(&self, timeout: Option<std::time::Duration>) -> std::io::Result<()> {
                self.0.io.get().set_write_timeout(timeout)?;
                self.0.note_timeout(greenroom_netpoll::Direction::Write, timeout);
                Ok(())
            }

            $crate::net::socket::forward! {
                /// The read timeout.
                fn read_timeout() -> Option<std::time::Duration>;
                /// The write timeout.
                fn write_timeout() -> Option<std::time::Duration>;
            }
        }
    };
}

/// Methods that never wait, and so are std's own.
macro_rules! forward {
    ($($(#[$doc:meta])* fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        $(#[$doc])*
        pub fn $method(&self $(, $argument: $type)*) -> std::io::Result<$output> {
            self.0.io.get().$method($($argument),*)
        }
    )*};
}

pub(super) use {forward, socket_basics, socket_timeouts};
