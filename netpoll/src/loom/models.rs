//! Loom models of readiness and of the poller. A lost wake-up shows as a deadlock.

use crate::facade::{Mutex, make_readable};
use crate::{Direction::Read, Poller, Source, lock};
use loom::thread;
use std::io::{Stdin, stdin};
use std::sync::Arc;
use std::task::{Wake, Waker};

fn check(preemptions: Option<usize>, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(preemptions);
    builder.check(model);
}

#[derive(Default)]
struct Parker(Mutex<bool>, loom::sync::Condvar);

impl Parker {
    fn park(&self) {
        let mut woken = self.0.lock().unwrap();
        while !std::mem::take(&mut *woken) {
            woken = self.1.wait(woken).unwrap();
        }
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        *lock(&self.0) = true;
        self.1.notify_one();
    }
}

struct Socket {
    /// The descriptor is never used.
    source: Source<Stdin>,
    unread: Mutex<usize>,
    poller: Arc<Poller>,
}

impl Socket {
    fn new() -> Arc<Self> {
        Arc::new(Self { source: Source::new(stdin()), unread: Mutex::new(0), poller: Poller::new().unwrap() })
    }

    fn registered() -> Arc<Self> {
        let socket = Self::new();
        let Self { source, poller, .. } = &*socket;
        let (seen, waker) = (source.tick(Read), || Waker::noop().clone());
        source.enlist(&mut source.waiting(Read), seen, waker, || Arc::clone(poller)).unwrap();
        socket
    }

    fn receive(&self, bytes: usize) {
        *lock(&self.unread) = bytes;
        make_readable();
    }

    /// Takes one byte as a caller should: tick, try, enlist, park. Fails if there is no poller.
    fn read(&self, poller: &Arc<Poller>) -> std::io::Result<()> {
        let (parker, mut waiting) = (Arc::<Parker>::default(), self.source.waiting(Read));
        loop {
            let seen = self.source.tick(Read);
            if let unread @ 1.. = &mut *lock(&self.unread) {
                *unread -= 1;
                return Ok(());
            }
            let waker = || Arc::clone(&parker).into();
            if self.source.enlist(&mut waiting, seen, waker, || Arc::clone(poller))? {
                parker.park();
            }
        }
    }

    fn start_reader(self: &Arc<Self>) -> thread::JoinHandle<std::io::Result<()>> {
        let socket = Arc::clone(self);
        thread::spawn(move || socket.read(&socket.poller))
    }
}

fn drive(poller: &Poller, step: fn(&Poller, &mut Vec<Waker>)) {
    let mut woken = Vec::new();
    step(poller, &mut woken);
    woken.into_iter().for_each(Waker::wake);
}

fn one_edge_serves(readers: usize) {
    let socket = Socket::registered();
    let threads: Vec<_> = (0..readers).map(|_| socket.start_reader()).collect();
    socket.receive(readers);
    drive(&socket.poller, Poller::wait);
    threads.into_iter().for_each(|thread| thread.join().unwrap().unwrap());
}

#[test]
fn an_edge_between_the_try_and_the_wait_is_not_lost() {
    check(None, || one_edge_serves(1));
}

#[test]
fn a_reader_that_leaves_wakes_the_next() {
    check(Some(3), || one_edge_serves(2));
}

#[test]
fn a_poller_that_shuts_down_leaves_no_waiter_behind() {
    check(None, || {
        let socket = Socket::new();
        let reader = socket.start_reader();
        drive(&socket.poller, Poller::shut_down);
        assert!(reader.join().unwrap().is_err());
    });
}

#[test]
fn an_edge_during_registration_is_not_lost() {
    check(None, || {
        let socket = Socket::new();
        let other = Arc::clone(&socket);
        let reader = thread::spawn(move || {
            other.read(&other.poller).unwrap();
            // If it found the byte at its first try, no event will end the wait.
            other.poller.interrupt();
        });
        socket.receive(1);
        drive(&socket.poller, Poller::wait);
        reader.join().unwrap();
    });
}

#[test]
fn a_source_moves_on_from_a_poller_that_shuts_down_as_it_registers() {
    check(None, || {
        let (socket, successor) = (Socket::new(), Poller::new().unwrap());
        let (other, next) = (Arc::clone(&socket), Arc::clone(&successor));
        let reader = thread::spawn(move || {
            other.read(&other.poller).or_else(|_| other.read(&next)).unwrap();
            next.interrupt();
        });
        drive(&socket.poller, Poller::shut_down);
        socket.receive(1);
        drive(&successor, Poller::wait);
        reader.join().unwrap();
    });
}

#[test]
fn a_brief_poll_does_not_swallow_an_interrupt() {
    check(None, || {
        let poller = Poller::new().unwrap();
        let other = Arc::clone(&poller);
        let waiter = thread::spawn(move || other.wait(&mut Vec::new()));
        poller.interrupt();
        poller.poll(&mut Vec::new());
        waiter.join().unwrap();
    });
}
