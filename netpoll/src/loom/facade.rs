//! `facade` for the model checks: the same names, on Loom, over a pretend edge-triggered epoll.
//!
//! A model has one poller, at most one source, and no alarm.

use loom::sync::Condvar;
use mio::unix::SourceFd;
use mio::{Interest, Token};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64};
pub(crate) use loom::sync::{Mutex, MutexGuard};

loom::lazy_static! {
    static ref EPOLL: (Mutex<Vec<Event>>, Condvar) = Default::default();
}

/// Has epoll report `token` as readable, once.
pub(crate) fn raise(token: Token) {
    let mut pending = EPOLL.0.lock().unwrap();
    if !pending.contains(&Event(token)) {
        pending.push(Event(token));
    }
    EPOLL.1.notify_one();
}

#[derive(PartialEq)]
pub(crate) struct Event(Token);

macro_rules! readiness {
    ($($name:ident: $is:literal),*) => {
        $(pub(crate) fn $name(&self) -> bool { $is })*
    };
}

impl Event {
    pub(crate) fn token(&self) -> Token {
        self.0
    }

    readiness!(is_readable: true, is_writable: false, is_error: false);
    readiness!(is_priority: false, is_read_closed: false, is_write_closed: false);
}

pub(crate) type Events = Vec<Event>;

pub(crate) struct Poll;

impl Poll {
    pub(crate) fn new() -> io::Result<Self> {
        // Made now, since its first use would order the threads that come after.
        _ = &*EPOLL;
        Ok(Self)
    }

    pub(crate) fn registry(&self) -> &Registry {
        &Registry
    }

    pub(crate) fn poll(&mut self, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
        let mut pending = EPOLL.0.lock().unwrap();
        while pending.is_empty() && timeout.is_none() {
            pending = EPOLL.1.wait(pending).unwrap();
        }
        *events = std::mem::take(&mut pending);
        Ok(())
    }
}

pub(crate) struct Registry;

impl Registry {
    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn register(&self, _: &mut SourceFd<'_>, _: Token, _: Interest) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn deregister(&self, _: &mut SourceFd<'_>) -> io::Result<()> {
        Ok(())
    }
}

impl AsFd for Registry {
    fn as_fd(&self) -> BorrowedFd<'_> {
        unreachable!("a model makes no system call")
    }
}

pub(crate) struct Interrupter(Token);

impl Interrupter {
    pub(crate) fn new(_: &Registry, token: Token) -> io::Result<Self> {
        Ok(Self(token))
    }

    pub(crate) fn wake(&self) -> io::Result<()> {
        raise(self.0);
        Ok(())
    }
}

pub(crate) struct Alarm;

impl Alarm {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn ring_by(&self, _: Instant) {
        unreachable!("a model sets no alarm")
    }

    pub(crate) fn rang(&self) {}
}

impl AsRawFd for Alarm {
    fn as_raw_fd(&self) -> RawFd {
        -1
    }
}
