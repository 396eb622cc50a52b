//! The epoll instance, and the table that leads from its events to sources.

use crate::facade::{Alarm, AtomicBool, AtomicU64, Events, Interrupter, Mutex, Poll, Registry};
use crate::readiness::Readiness;
use crate::{Direction, Process, lock, poll_descriptors};
use mio::unix::SourceFd;
use mio::{Interest, Token};
use slab::Slab;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

const INTERRUPT: Token = Token(usize::MAX);
const ALARM: Token = Token(usize::MAX - 1);
const EVENTS_PER_POLL: usize = 1024;

/// An epoll instance. One thread at a time may [`wait`](Self::wait); any may [`poll`](Self::poll).
pub struct Poller {
    driver: Mutex<(Poll, Events)>,
    registry: Registry,
    interrupter: Interrupter,
    alarm: Alarm,
    /// An interrupt or alarm that a brief poll took from the kernel, and owes to the next wait.
    wake_owed: AtomicBool,
    /// Indexed by token, and `None` once shut down. A fetched event can outlive its source and
    /// reach the next holder of the token. That is a spurious wake-up, which is harmless.
    sources: Mutex<Option<Slab<Arc<Readiness>>>>,
    has_sources: AtomicBool,
    /// Written only under `driver`.
    polls: AtomicU64,
}

impl Poller {
    /// Opens a poller, which takes four descriptors.
    pub fn new() -> io::Result<Arc<Self>> {
        Process::count_forks();
        let poll = Poll::new()?;
        let registry = poll.registry().try_clone()?;
        let alarm = Alarm::new()?;
        registry.register(&mut SourceFd(&alarm.as_raw_fd()), ALARM, Interest::READABLE)?;
        Ok(Arc::new(Self {
            driver: Mutex::new((poll, Events::with_capacity(EVENTS_PER_POLL))),
            interrupter: Interrupter::new(&registry, INTERRUPT)?,
            registry,
            alarm,
            wake_owed: AtomicBool::new(false),
            sources: Mutex::new(Some(Slab::new())),
            has_sources: AtomicBool::new(false),
            polls: AtomicU64::new(0),
        }))
    }

    /// Blocks until an event, an interrupt, the alarm or a signal, and adds to `woken` the wakers
    /// that the caller must wake.
    pub fn wait(&self, woken: &mut Vec<Waker>) {
        let mut driver = lock(&self.driver);
        let timeout = self.wake_owed.swap(false, Relaxed).then_some(Duration::ZERO);
        self.fetch(&mut driver, timeout, woken);
    }

    /// As [`wait`](Self::wait), without blocking. Does nothing while another thread polls or waits.
    pub fn poll(&self, woken: &mut Vec<Waker>) {
        if let Ok(mut driver) = self.driver.try_lock()
            && self.fetch(&mut driver, Some(Duration::ZERO), woken)
        {
            self.wake_owed.store(true, Relaxed);
        }
    }

    /// Ends the wait that is under way, or else the next one.
    pub fn interrupt(&self) {
        self.interrupter.wake().expect("an open eventfd takes a write");
    }

    /// Makes a wait end by `deadline`. Only the earliest deadline is kept, so whoever waits next
    /// must set the later ones again.
    pub fn wake_by(&self, deadline: Instant) {
        self.alarm.ring_by(deadline);
    }

    /// Whether any descriptor is registered.
    pub fn has_sources(&self) -> bool {
        self.has_sources.load(Relaxed)
    }

    /// How many times it has called into epoll.
    pub fn polls(&self) -> u64 {
        self.polls.load(Relaxed)
    }

    /// Whether a poll would fetch something. Takes no event and no lock.
    pub fn has_events(&self) -> bool {
        let epoll = [(self.registry.as_fd(), Direction::Read)];
        poll_descriptors(epoll, Some(Duration::ZERO)).is_ok_and(|[ready]| ready)
    }

    /// Lets go of every source and adds all their waiters to `woken`, to register elsewhere.
    pub fn shut_down(&self, woken: &mut Vec<Waker>) {
        for (_, readiness) in lock(&self.sources).take().into_iter().flatten() {
            readiness.unwatch(woken);
        }
    }

    /// Returns whether an interrupt or the alarm was among the events.
    fn fetch(
        &self,
        (poll, events): &mut (Poll, Events),
        timeout: Option<Duration>,
        woken: &mut Vec<Waker>,
    ) -> bool {
        self.polls.store(self.polls() + 1, Relaxed);
        match poll.poll(events, timeout) {
            Ok(()) if !events.is_empty() => {}
            Err(error) if error.kind() != io::ErrorKind::Interrupted => panic!("epoll_wait: {error}"),
            _ => return false,
        }
        let sources = lock(&self.sources);
        let mut ends_wait = false;
        for event in events.iter() {
            match event.token() {
                INTERRUPT => ends_wait = true,
                ALARM => {
                    self.alarm.rang();
                    ends_wait = true;
                }
                Token(key) => {
                    if let Some(readiness) = sources.as_ref().and_then(|sources| sources.get(key)) {
                        readiness.deliver(event, woken);
                    }
                }
            }
        }
        ends_wait
    }

    /// `epoll_ctl` can sleep, so it is called outside the lock that delivery needs.
    pub(crate) fn register(&self, fd: BorrowedFd<'_>, readiness: &Arc<Readiness>) -> io::Result<Token> {
        let has_shut_down = || io::Error::other("the netpoller has shut down");
        let token = lock(&self.sources).as_mut().map(|sources| {
            self.has_sources.store(true, Relaxed);
            Token(sources.insert(Arc::clone(readiness)))
        });
        let token = token.ok_or_else(has_shut_down)?;
        let interest = Interest::READABLE | Interest::WRITABLE | Interest::PRIORITY;
        self.registry
            .register(&mut SourceFd(&fd.as_raw_fd()), token, interest)
            .inspect_err(|_| self.forget(token))?;
        // Under the lock, so that a source is never watched after `shut_down`.
        lock(&self.sources).as_ref().map(|_| readiness.watch()).ok_or_else(has_shut_down)?;
        Ok(token)
    }

    pub(crate) fn deregister(&self, fd: BorrowedFd<'_>, token: Token) {
        // Closing is not enough: epoll keeps the entry while any duplicate stays open.
        _ = self.registry.deregister(&mut SourceFd(&fd.as_raw_fd()));
        self.forget(token);
    }

    fn forget(&self, Token(key): Token) {
        if let Some(sources) = &mut *lock(&self.sources) {
            sources.remove(key);
            self.has_sources.store(!sources.is_empty(), Relaxed);
        }
    }
}
