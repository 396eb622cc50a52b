//! "Try the call, wait for readiness, try again", for every descriptor that epoll can watch.

use super::{Origin, Site};
use crate::scheduler::{Active, Awaited, Cause};
use crate::sys::descriptor::MAX_SLICES;
use crate::wait::{self, DEAF_INTERVAL, Limit, Stop, Waiter, cancel};
use greenroom_netpoll::{Direction, Source, Tick, Waiting, poll_descriptors};
use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::time::{Duration, Instant};

/// How long a call may wait for its descriptor. When that runs out, it fails with `WouldBlock`.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    None,
    For(Duration),
    Unlimited,
}

/// A descriptor whose calls park.
pub(crate) struct Evented<T: AsFd> {
    _origin: Origin,
    source: Source<T>,
    closed: AtomicBool,
}

impl<T: AsFd> Evented<T> {
    pub(crate) fn new(io: T, site: Site) -> Self {
        Self { _origin: Origin::record(&io, site), source: Source::new(io), closed: AtomicBool::new(false) }
    }

    #[inline]
    pub(crate) fn get(&self) -> &T {
        self.source.get()
    }

    pub(crate) fn into_inner(self) -> T {
        self.source.into_inner()
    }

    pub(crate) fn source(&self) -> &Source<T> {
        &self.source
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
    /// descriptor, only an error or a timeout leaves part unsent.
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

    /// As `write_whole`, giving `write` what is left.
    pub(crate) fn write_whole_vectored(
        &self,
        patience: Patience,
        buffers: &[IoSlice<'_>],
        write: impl Fn(BorrowedFd<'_>, &[IoSlice<'_>]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let buffers = &buffers[..buffers.len().min(MAX_SLICES)];
        self.write_whole(patience, buffers.iter().map(|buffer| buffer.len()).sum(), |fd, sent| {
            if sent == 0 {
                return write(fd, buffers);
            }
            let mut rest = &mut buffers.to_vec()[..];
            IoSlice::advance_slices(&mut rest, sent);
            write(fd, rest)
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
            let mut wait = |limit| self.wait(&mut waiting, direction, seen, limit);
            let waited = match patience {
                Patience::None => false,
                Patience::For(timeout) => {
                    wait(*limit.get_or_insert_with(|| Limit::after(timeout).or_cancel()))?
                }
                Patience::Unlimited => wait(Limit::CANCEL)?,
            };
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
        let waited = match Active::with(|active| {
            let active = active.filter(|active| active.can_park())?;
            Some(self.source.enlist(waiting, seen, || active.waker(), || active.poller()))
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
        let look_at_token = cancel::current_token().map(|_| Instant::now() + DEAF_INTERVAL);
        let timeout =
            wait::earlier(deadline, look_at_token).map(|time| time.saturating_duration_since(Instant::now()));
        poll_descriptors([(self.get().as_fd(), direction)], timeout).map(drop)
    }
}
