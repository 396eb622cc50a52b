//! A descriptor that registers with a poller when it first has to wait.

use crate::alarm::timespec;
use crate::facade::Mutex;
use crate::readiness::{Enlisted, Readiness};
use crate::{Direction, Poller, Process, Tick, Waiting, lock};
use mio::Token;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;
use std::time::Duration;
use std::{io, ptr};

/// An I/O object and its readiness. It can predate a poller and outlive one.
pub struct Source<T: AsFd> {
    /// `None` only inside `into_inner`.
    io: Option<T>,
    watch: Watch,
}

/// What one process knows of a source. A forked child shares its parent's epoll, and must leave that alone.
struct Watch {
    process: Process,
    readiness: Arc<Readiness>,
    registration: Mutex<Option<(Weak<Poller>, Token)>>,
    in_child: OnceLock<Box<Watch>>,
}

impl Watch {
    fn new() -> Self {
        let (process, registration) = (Process::current(), Mutex::new(None));
        Self { process, readiness: Arc::default(), registration, in_child: OnceLock::new() }
    }

    #[inline]
    fn current(&self) -> &Self {
        if self.process.is_current() { self } else { self.inherited() }
    }

    #[cold]
    fn inherited(&self) -> &Self {
        let afresh = || {
            let watch = Self::new();
            watch.readiness.distrust_short_reads();
            Box::new(watch)
        };
        self.in_child.get_or_init(afresh).current()
    }
}

impl<T: AsFd> Source<T> {
    /// Wraps `io` without a system call. The caller's own calls on it must not block.
    pub fn new(io: T) -> Self {
        Self { io: Some(io), watch: Watch::new() }
    }

    /// The wrapped object.
    pub fn get(&self) -> &T {
        self.io.as_ref().expect("present until the source is consumed")
    }

    /// Deregisters the object and returns it.
    pub fn into_inner(mut self) -> T {
        self.deregister();
        self.io.take().expect("present until the source is consumed")
    }

    /// Read this before trying a call, and give it to [`enlist`](Self::enlist) afterwards.
    #[inline]
    pub fn tick(&self, direction: Direction) -> Tick {
        self.watch.current().readiness.tick(direction)
    }

    /// Records that a read of a TCP stream, begun at `seen`, did not fill its buffer.
    #[inline]
    pub fn note_drained(&self, seen: Tick) {
        self.watch.current().readiness.note_drained(seen);
    }

    /// Whether a read at `seen` can be skipped, because any data will come with an event.
    #[inline]
    pub fn is_drained(&self, seen: Tick) -> bool {
        self.watch.current().readiness.is_drained(seen)
    }

    /// Makes [`is_drained`](Self::is_drained) false for good. For a descriptor that other code can
    /// reach: it may turn on kernel TLS, say, whose reads stop at each record.
    pub fn distrust_short_reads(&self) {
        self.watch.current().readiness.distrust_short_reads();
    }

    /// A place to wait from. It costs nothing until it is enlisted.
    #[inline]
    pub fn waiting(&self, direction: Direction) -> Waiting<'_> {
        Waiting::new(&self.watch.current().readiness, direction)
    }

    /// Arranges for `waker` to be woken after the next event, registering with `poller` if no other
    /// watches this source. Returns false, and arranges nothing, if the tick has moved past `seen`.
    pub fn enlist(
        &self,
        waiting: &mut Waiting<'_>,
        seen: Tick,
        waker: impl Fn() -> Waker,
        poller: impl Fn() -> Arc<Poller>,
    ) -> io::Result<bool> {
        loop {
            match waiting.enlist(seen, &waker) {
                Enlisted::Yes => return Ok(true),
                Enlisted::TickMoved => return Ok(false),
                Enlisted::Unwatched => self.register(&poller())?,
            }
        }
    }

    /// Leaves the poller, and wakes every waiter.
    pub fn deregister(&self) {
        let (watch, mut woken) = (self.watch.current(), Vec::new());
        let mut registration = lock(&watch.registration);
        if let Some((poller, token)) = registration.take() {
            if let Some(poller) = poller.upgrade() {
                poller.deregister(self.get().as_fd(), token);
            }
            watch.readiness.unwatch(&mut woken);
        }
        drop(registration);
        woken.into_iter().for_each(Waker::wake);
    }

    #[cold]
    fn register(&self, poller: &Arc<Poller>) -> io::Result<()> {
        let watch = self.watch.current();
        let mut registration = lock(&watch.registration);
        if !watch.readiness.is_watched() {
            let token = poller.register(self.get().as_fd(), &watch.readiness)?;
            *registration = Some((Arc::downgrade(poller), token));
        }
        Ok(())
    }
}

impl<T: AsFd> Drop for Source<T> {
    fn drop(&mut self) {
        self.deregister();
    }
}

/// Blocks this thread, with no poller, until a descriptor is ready, the timeout passes or a signal
/// arrives. Returns which are ready.
pub fn poll_descriptors<const N: usize>(
    descriptors: [(BorrowedFd<'_>, Direction); N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let mut entries = descriptors.map(|(fd, direction)| libc::pollfd {
        fd: fd.as_raw_fd(),
        events: match direction {
            Direction::Read => libc::POLLIN,
            Direction::Write => libc::POLLOUT,
        },
        revents: 0,
    });
    let timeout = timeout.map(timespec);
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: `entries` has `N` elements, and `timeout` is null or points to a live local.
    if unsafe { libc::ppoll(entries.as_mut_ptr(), N as libc::nfds_t, timeout, ptr::null()) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(entries.map(|entry| entry.revents != 0))
}
