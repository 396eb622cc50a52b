//! What every kind of socket shares: timeouts, connecting, accepting, closing and conversion.

use crate::io::{Evented, Patience, Site, retry_with_pauses, would_block};
use crate::sys::{self, Lock};
use crate::task;
use greenroom_netpoll::Direction;
use socket2::{SockAddr, SockRef, Type};
use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// How long a call that found no descriptor or memory waits, before it says so or tries again.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(10);

/// A std socket whose calls park. Clones of the public type share one, and so one descriptor.
///
/// Its settings are made in the kernel. While nobody else can change them, copies here save asking.
pub(super) struct Socket<T: AsFd> {
    pub io: Evented<T>,
    /// In nanoseconds, by direction. Zero is none.
    timeouts: [AtomicU64; 2],
    /// An error that the kernel, which reports it once, gave to a write that had a count to return.
    unreported: Lock<Option<io::Error>>,
}

impl<T: AsFd + From<OwnedFd>> Socket<T> {
    /// For a socket that we have just made.
    pub(super) fn new(socket: T, site: Site) -> Arc<Self> {
        let (timeouts, unreported) = Default::default();
        Arc::new(Self { io: Evented::new(socket, site), timeouts, unreported })
    }

    #[track_caller]
    pub(super) fn pair<S>((one, other): (T, T), wrap: fn(Arc<Self>) -> S) -> (S, S) {
        (wrap(Self::new(one, Location::caller())), wrap(Self::new(other, Location::caller())))
    }

    /// For a socket with a past, whose settings it obeys.
    pub(super) fn adopt(socket: T, site: Site) -> Arc<Self> {
        let this = Self::new(socket, site);
        this.io.expose();
        this
    }

    /// For a connection that `listener` has accepted, and whose timeouts it may have inherited.
    pub(super) fn accepted(socket: T, listener: &Socket<impl AsFd>, site: Site) -> Arc<Self> {
        let this = Self::new(socket, site);
        if listener.io.sharing.is_exposed() {
            for direction in [Direction::Read, Direction::Write] {
                this.note_timeout(direction, Patience::AsSet.timeout(this.io.get().as_fd(), direction));
            }
        }
        this
    }

    pub(super) fn into_std(self: Arc<Self>) -> io::Result<T> {
        self.or_unreported(Ok(()))?;
        self.try_into_std().map_err(|(_, error)| error)
    }

    /// For conversions that have no error to return.
    pub(super) fn into_std_eventually(mut self: Arc<Self>) -> T {
        loop {
            match self.try_into_std() {
                Ok(socket) => return socket,
                Err((shared, _)) => self = shared,
            }
            task::sleep(SHORTAGE_PAUSE);
        }
    }

    /// Needs a second descriptor only while clones exist.
    fn try_into_std(self: Arc<Self>) -> Result<T, (Arc<Self>, io::Error)> {
        Arc::try_unwrap(self).map(|this| this.io.into_inner()).or_else(|shared| {
            shared.io.expose().as_fd().try_clone_to_owned().map(T::from).map_err(|error| (shared, error))
        })
    }

    pub(super) fn connect(address: &SockAddr, patience: Patience, site: Site) -> io::Result<Arc<Self>> {
        crate::check_cancelled()?;
        let this = Self::begin_connecting(address, site)?;
        let attempt = |_: &T| this.try_connect(address);
        let outcome = match address.is_unix() {
            true => this.retry_with_pauses(patience, attempt),
            false => this.io.retry(Direction::Write, patience, attempt),
        };
        if would_block(&outcome) {
            return Err(io::Error::new(ErrorKind::TimedOut, "connection timed out"));
        }
        outcome.map(|()| this)
    }

    /// A socket for `try_connect`.
    pub(super) fn begin_connecting(address: &SockAddr, site: Site) -> io::Result<Arc<Self>> {
        let socket = socket2::Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
        // On loopback this all but finishes, so that the next call needs no wait.
        if !address.is_unix()
            && let Err(error) = socket.connect(address)
            && error.raw_os_error() != Some(libc::EINPROGRESS)
        {
            return Err(error);
        }
        Ok(Self::new(OwnedFd::from(socket).into(), site))
    }

    /// Asking again reports how an attempt that was under way has ended.
    pub(super) fn try_connect(&self, address: &SockAddr) -> io::Result<()> {
        match SockRef::from(self.io.get()).connect(address) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EALREADY)) => {
                Err(ErrorKind::WouldBlock.into())
            }
            Err(error) if error.raw_os_error() != Some(libc::EISCONN) => Err(error),
            _ => self.set_nonblocking(false),
        }
    }

    pub(super) fn accept<R>(&self, accept: impl Fn(&T) -> io::Result<R>) -> io::Result<R> {
        let accepted = self.retry(Direction::Read, |listener| {
            self.io.sharing.without_blocking(listener.as_fd(), Direction::Read, |_| accept(listener))
        });
        let code = accepted.as_ref().err().and_then(io::Error::raw_os_error);
        // The connection stays in the backlog, so a loop that carries on would spin.
        if matches!(code, Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
            && self.may_wait_to_read()
        {
            task::sleep_cancellable(SHORTAGE_PAUSE)?;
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
        retry_with_pauses(
            || patience.timeout(self.io.get().as_fd(), Direction::Write),
            || self.io.retry(Direction::Write, Patience::None, &mut attempt),
        )
    }

    #[inline]
    pub(super) fn patience(&self, direction: Direction) -> Patience {
        match self.timeouts[direction as usize].load(Relaxed) {
            _ if self.io.sharing.is_exposed() => Patience::AsSet,
            _ if self.io.sharing.is_nonblocking() => Patience::None,
            0 => Patience::Unlimited,
            nanos => Patience::For(Duration::from_nanos(nanos)),
        }
    }

    pub(super) fn may_wait_to_read(&self) -> bool {
        self.patience(Direction::Read).timeout(self.io.get().as_fd(), Direction::Read) != Some(Duration::ZERO)
    }

    /// Keeps the end-of-file that follows `close` or a reset from passing for the peer's.
    #[inline]
    pub(super) fn unless_closed(&self, count: usize) -> io::Result<usize> {
        if count == 0 { self.io.check_open().and_then(|()| self.or_unreported(Ok(0))) } else { Ok(count) }
    }

    fn or_unreported<R>(&self, outcome: io::Result<R>) -> io::Result<R> {
        self.unreported.lock().take().map_or(outcome, Err)
    }

    pub(super) fn take_error(&self) -> io::Result<Option<io::Error>> {
        let pending = SockRef::from(self.io.get()).take_error()?;
        Ok(pending.or_else(|| self.unreported.lock().take()))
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
        let send = |fd: BorrowedFd<'_>, sent| self.send_part(sent, || sys::socket::send(fd, &buffer[sent..]));
        self.io.write_whole(self.patience(Direction::Write), buffer.len(), send)
    }

    pub(super) fn write_vectored(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.io.write_whole_vectored(self.patience(Direction::Write), buffers, |fd, sent, rest| {
            self.send_part(sent, || sys::socket::send_vectored(fd, rest))
        })
    }

    /// One system call of a write, of which `sent` bytes have gone.
    #[inline]
    fn send_part(&self, sent: usize, send: impl FnOnce() -> io::Result<usize>) -> io::Result<usize> {
        if sent == 0 {
            return send().or_else(|error| self.or_unreported(Err(error)));
        }
        // Locked first, or a reader could find the error gone from the kernel and not yet here.
        let mut unreported = self.unreported.lock();
        send().inspect_err(|error| match error.raw_os_error() {
            // These pass, or are reported again.
            None | Some(libc::EAGAIN | libc::EINTR | libc::ENOBUFS | libc::ENOMEM | libc::EPIPE) => {}
            Some(code) => *unreported = Some(io::Error::from_raw_os_error(code)),
        })
    }

    /// Records a timeout that the kernel has accepted.
    pub(super) fn note_timeout(&self, direction: Direction, timeout: Option<Duration>) {
        let nanos = timeout.map_or(0, |timeout| timeout.as_nanos().try_into().unwrap_or(0));
        self.timeouts[direction as usize].store(nanos, Relaxed);
    }

    pub(super) fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.io.sharing.set_nonblocking(self.io.get().as_fd(), nonblocking)
    }

    /// The descriptor's number stays ours until the last handle is dropped, since it may be borrowed.
    pub(super) fn close(&self) {
        self.io.close();
        // This tells the peer, and wakes plain threads. It fails only if there was no connection.
        _ = SockRef::from(self.io.get()).shutdown(Shutdown::Both);
    }
}
