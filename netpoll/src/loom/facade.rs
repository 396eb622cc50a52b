//! `facade` for the model checks: the same names, on Loom, over a pretend edge-triggered epoll.
//!
//! A model has at most one source, and no alarm.

use loom::sync::Condvar;
use mio::unix::SourceFd;
use mio::{Interest, Token};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64};
pub(crate) use loom::sync::{Mutex, MutexGuard};

#[derive(Default)]
struct Epoll {
    pending: Mutex<Vec<Event>>,
    raised: Condvar,
}

impl Epoll {
    /// Reports `token` as readable, once.
    fn raise(&self, token: Token) {
        let mut pending = self.pending.lock().unwrap();
        if !pending.contains(&Event(token)) {
            pending.push(Event(token));
        }
        self.raised.notify_one();
    }
}

/// The kernel's side of the source.
#[derive(Default)]
struct Descriptor {
    is_readable: bool,
    watchers: Vec<(Arc<Epoll>, Token)>,
}

loom::lazy_static! {
    static ref DESCRIPTOR: Mutex<Descriptor> = Mutex::default();
}

/// An edge for each epoll that watches the source, and for each that comes to.
#[cfg(test)]
pub(crate) fn make_readable() {
    let mut descriptor = DESCRIPTOR.lock().unwrap();
    descriptor.is_readable = true;
    descriptor.watchers.iter().for_each(|(epoll, token)| epoll.raise(*token));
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

pub(crate) struct Poll(Registry);

impl Poll {
    pub(crate) fn new() -> io::Result<Self> {
        // Made now, since its first use would order the threads that come after.
        _ = &*DESCRIPTOR;
        Ok(Self(Registry(Arc::default())))
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.0
    }

    pub(crate) fn poll(&mut self, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
        let Registry(epoll) = &self.0;
        let mut pending = epoll.pending.lock().unwrap();
        while pending.is_empty() && timeout.is_none() {
            pending = epoll.raised.wait(pending).unwrap();
        }
        *events = std::mem::take(&mut pending);
        Ok(())
    }
}

pub(crate) struct Registry(Arc<Epoll>);

impl Registry {
    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(Arc::clone(&self.0)))
    }

    pub(crate) fn register(&self, fd: &mut SourceFd<'_>, token: Token, _: Interest) -> io::Result<()> {
        if *fd.0 == Alarm.as_raw_fd() {
            return Ok(());
        }
        let mut descriptor = DESCRIPTOR.lock().unwrap();
        if descriptor.watchers.iter().any(|(epoll, _)| Arc::ptr_eq(epoll, &self.0)) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        descriptor.watchers.push((Arc::clone(&self.0), token));
        if descriptor.is_readable {
            self.0.raise(token);
        }
        Ok(())
    }

    pub(crate) fn deregister(&self, _: &mut SourceFd<'_>) -> io::Result<()> {
        DESCRIPTOR.lock().unwrap().watchers.retain(|(epoll, _)| !Arc::ptr_eq(epoll, &self.0));
        Ok(())
    }
}

impl AsFd for Registry {
    fn as_fd(&self) -> BorrowedFd<'_> {
        unreachable!("a model makes no system call")
    }
}

pub(crate) struct Interrupter(Arc<Epoll>, Token);

impl Interrupter {
    pub(crate) fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        Ok(Self(Arc::clone(&registry.0), token))
    }

    pub(crate) fn wake(&self) -> io::Result<()> {
        self.0.raise(self.1);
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
