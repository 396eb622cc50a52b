//! "Try the call, wait for readiness, try again", for every descriptor that epoll can watch.

use super::sharing::Sharing;
use super::{Origin, Patience, Site};
use crate::executor::Current;
use crate::record::{Awaited, Cause};
use crate::sys::descriptor::MAX_SLICES;
use crate::time;
use crate::wait::{self, Limit, RECHECK_INTERVAL, Stop, Waiter, cancel};
use greenroom_netpoll::{Direction, Poller, Source, Tick, Waiting, poll_descriptors};
use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

/// A descriptor whose calls park.
pub(crate) struct Evented<T: AsFd> {
    _origin: Origin,
    source: Source<Watched<T>>,
    closed: AtomicBool,
    pub sharing: Sharing,
}

/// What the netpoller is given. epoll takes each number once, so if another `Evented` has registered
/// this one, a duplicate stands in for it.
pub(super) struct Watched<T> {
    io: T,
    stand_in: OnceLock<OwnedFd>,
}

impl<T: AsFd> AsFd for Watched<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stand_in.get().map_or_else(|| self.io.as_fd(), AsFd::as_fd)
    }
}

impl<T: AsFd> Evented<T> {
    pub(crate) fn new(io: T, site: Site) -> Self {
        Self::with_origin(Origin::record(&io, site), io)
    }

    pub(super) fn with_origin(_origin: Origin, io: T) -> Self {
        let source = Source::new(Watched { io, stand_in: OnceLock::new() });
        Self { _origin, source, closed: AtomicBool::new(false), sharing: Sharing::default() }
    }

    /// For calls that neither change the descriptor's settings behind our back nor let it out.
    #[inline]
    pub(crate) fn get(&self) -> &T {
        &self.source.get().io
    }

    /// For code that may do anything with the descriptor, now or later.
    pub(crate) fn expose(&self) -> &T {
        self.source.distrust_short_reads();
        self.sharing.expose(self.get().as_fd());
        self.get()
    }

    pub(crate) fn into_inner(self) -> T {
        self.expose();
        self.source.into_inner().io
    }

    pub(super) fn source(&self) -> &Source<Watched<T>> {
        &self.source
    }

    /// As [`Source::enlist`].
    pub(super) fn enlist(
        &self,
        waiting: &mut Waiting<'_>,
        seen: Tick,
        waker: impl Fn() -> Waker,
        poller: impl Fn() -> Arc<Poller>,
    ) -> io::Result<bool> {
        match self.source.enlist(waiting, seen, &waker, &poller) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                _ = self.source.get().stand_in.set(self.get().as_fd().try_clone_to_owned()?);
                self.source.enlist(waiting, seen, &waker, &poller)
            }
            enlisted => enlisted,
        }
    }

    /// Makes every call fail from now on, and wakes the tasks that wait.
    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.source.deregister();
    }

    #[inline]
    pub(crate) fn check_open(&self) -> io::Result<()> {
        if self.closed.load(Acquire) {
            Err(io::Error::new(ErrorKind::NotConnected, "the socket was closed"))
        } else {
            Ok(())
        }
    }

    /// Calls `attempt`, which must not block, until it returns anything but `WouldBlock`.
    #[inline]
    pub(crate) fn retry<R>(
        &self,
        direction: Direction,
        patience: Patience,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.drive(direction, patience, false, |_| attempt(self.get()))
    }

    /// As `retry`, for reading up to `capacity` bytes of a TCP stream. A read that came up short
    /// has emptied it, so the next one waits first and saves a call that would fail.
    #[inline]
    pub(crate) fn retry_tcp_read(
        &self,
        patience: Patience,
        capacity: usize,
        mut read: impl FnMut(&T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        self.drive(Direction::Read, patience, capacity > 0, |seen| {
            read(self.get()).inspect(|count| {
                if (1..capacity).contains(count) {
                    self.source.note_drained(seen);
                }
            })
        })
    }

    /// Writes `length` bytes to a stream, telling `write` how many have gone. As with a blocking
    /// descriptor, only an error or a timeout leaves part unsent. The count is then the result, so `write`
    /// must keep any error that the next call would not meet again.
    #[inline]
    pub(crate) fn write_whole(
        &self,
        patience: Patience,
        length: usize,
        write: impl Fn(BorrowedFd<'_>, usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut sent = 0;
        let outcome = self.retry(Direction::Write, patience, |io| {
            loop {
                sent += write(io.as_fd(), sent)?;
                if sent == length {
                    return Ok(());
                }
            }
        });
        if sent > 0 { Ok(sent) } else { outcome.map(|()| 0) }
    }

    /// As `write_whole`, giving `write` what is left as well.
    pub(crate) fn write_whole_vectored(
        &self,
        patience: Patience,
        buffers: &[IoSlice<'_>],
        write: impl Fn(BorrowedFd<'_>, usize, &[IoSlice<'_>]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let buffers = &buffers[..buffers.len().min(MAX_SLICES)];
        self.write_whole(patience, buffers.iter().map(|buffer| buffer.len()).sum(), |fd, sent| {
            if sent == 0 {
                return write(fd, sent, buffers);
            }
            let mut rest = &mut buffers.to_vec()[..];
            IoSlice::advance_slices(&mut rest, sent);
            write(fd, sent, rest)
        })
    }

    #[inline]
    fn drive<R>(
        &self,
        direction: Direction,
        patience: Patience,
        mut may_skip: bool,
        mut attempt: impl FnMut(Tick) -> io::Result<R>,
    ) -> io::Result<R> {
        cancel::check()?;
        wait::spend_budget();
        let mut waiting = self.source.waiting(direction);
        let mut limit = None;
        loop {
            let seen = self.source.tick(direction);
            self.check_open()?;
            let skipped = std::mem::take(&mut may_skip) && self.source.is_drained(seen);
            if !skipped {
                match attempt(seen) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Err(error) => return self.check_open().and(Err(error)),
                    done => return done,
                }
            }
            let limit = *limit.get_or_insert_with(|| match patience.timeout(self.get().as_fd(), direction) {
                None => Some(Limit::CANCEL),
                Some(timeout) => (!timeout.is_zero()).then(|| Limit::after(timeout).or_cancel()),
            });
            let waited = limit.map_or(Ok(false), |limit| self.wait(&mut waiting, direction, seen, limit))?;
            if !waited && !skipped {
                return Err(io::Error::from_raw_os_error(libc::EAGAIN));
            }
        }
    }

    /// Returns false if the limit's own deadline has passed.
    fn wait(
        &self,
        waiting: &mut Waiting<'_>,
        direction: Direction,
        seen: Tick,
        limit: Limit,
    ) -> io::Result<bool> {
        let waited = match Current::with(|current| {
            let current = current.filter(|current| current.can_park())?;
            let poller =
                || current.executor.poller(self.get().as_fd().as_raw_fd()).expect("a task's runtime has one");
            Some(self.enlist(waiting, seen, || current.waker(), poller))
        }) {
            // `close` wakes only those who had enlisted.
            Some(Ok(true)) => {
                self.check_open()?;
                let waiting = RefCell::new(waiting);
                Waiter::Task.in_line(
                    || waiting.borrow_mut().leave(),
                    || Waiter::Task.park(limit.on(self.cause(direction))),
                )
            }
            Some(Ok(false)) => limit.check().map(drop),
            Some(Err(error)) => return Err(error),
            None => match limit.check() {
                Ok(deadline) => Ok(self.block_thread(direction, deadline)?),
                Err(stop) => Err(stop),
            },
        };
        match waited {
            Ok(()) => Ok(true),
            Err(Stop::TimedOut) => Ok(false),
            Err(Stop::Cancelled(cancelled)) => Err(cancelled.into()),
        }
    }

    fn cause(&self, direction: Direction) -> Cause {
        let awaited = if direction == Direction::Read { Awaited::Readable } else { Awaited::Writable };
        awaited.with(self.get().as_fd().as_raw_fd() as usize)
    }

    /// A plain thread asks the kernel directly, and so needs no runtime.
    fn block_thread(&self, direction: Direction, deadline: Option<Instant>) -> io::Result<()> {
        let look_at_token = cancel::current_token().map(|_| time::now() + RECHECK_INTERVAL);
        let timeout =
            wait::earlier(deadline, look_at_token).map(|time| time.saturating_duration_since(time::now()));
        poll_descriptors([(self.get().as_fd(), direction)], timeout).map(drop)
    }
}
