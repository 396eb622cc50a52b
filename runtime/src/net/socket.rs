//! What every kind of socket shares: timeouts, connecting, accepting, closing and conversion.

use crate::io::{Evented, Patience, Site};
use crate::sys::{self, Lock};
use crate::task;
use greenroom_netpoll::Direction;
use socket2::{SockAddr, SockRef, Type};
use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long an `accept` that found no descriptor or memory waits before it says so.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(10);
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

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
    pub(super) fn new(socket: T, site: Site) -> Arc<Self> {
        let (nonblocking, timeouts, listening) = Default::default();
        Arc::new(Self { io: Evented::new(socket, site), nonblocking, timeouts, listening })
    }

    #[track_caller]
    pub(super) fn pair<S>((one, other): (T, T), wrap: fn(Arc<Self>) -> S) -> (S, S) {
        (wrap(Self::new(one, Location::caller())), wrap(Self::new(other, Location::caller())))
    }

    /// For a socket with a past, whose settings it keeps.
    pub(super) fn adopt(socket: T, site: Site) -> Arc<Self> {
        let this = Self::new(socket, site);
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

    pub(super) fn connect(address: &SockAddr, patience: Patience, site: Site) -> io::Result<Arc<Self>> {
        let socket = socket2::Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
        let this = Self::new(OwnedFd::from(socket).into(), site);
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
            Err(error) if error.kind() == ErrorKind::WouldBlock && address.is_unix() => {
                this.retry_with_pauses(patience, attempt)
            }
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

    /// As `retry`, for calls that wait for room in the queue of a Unix socket to which this one is not
    /// connected. The kernel sends no event for that.
    pub(super) fn retry_with_pauses<R>(
        &self,
        patience: Patience,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        let began = Instant::now();
        loop {
            let outcome = self.io.retry(Direction::Write, Patience::None, &mut attempt);
            let waited = began.elapsed();
            let left = match patience {
                Patience::None => Duration::ZERO,
                Patience::For(timeout) => timeout.saturating_sub(waited),
                Patience::Unlimited => Duration::MAX,
            };
            if left.is_zero() || !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                return outcome;
            }
            task::sleep_cancellable(waited.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(left))?;
        }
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

    pub(super) fn receive(&self, buffer: &mut [u8], flags: i32) -> io::Result<usize> {
        self.unless_closed(
            self.retry(Direction::Read, |socket| sys::socket::receive(socket.as_fd(), buffer, flags))?,
        )
    }

    /// Sends a datagram to the peer.
    pub(super) fn send(&self, datagram: &[u8]) -> io::Result<usize> {
        self.retry(Direction::Write, |socket| sys::socket::send(socket.as_fd(), datagram))
    }

    #[inline]
    pub(super) fn write(&self, buffer: &[u8]) -> io::Result<usize> {
        let send = |fd: BorrowedFd<'_>, sent| sys::socket::send(fd, &buffer[sent..]);
        self.io.write_whole(self.patience(Direction::Write), buffer.len(), send)
    }

    pub(super) fn write_vectored(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.io.write_whole_vectored(self.patience(Direction::Write), buffers, sys::socket::send_vectored)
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
