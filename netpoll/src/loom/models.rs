//! Loom models of readiness and of the poller. A lost wake-up shows as a deadlock.

use crate::facade::{Mutex, raise};
use crate::{Direction::Read, Poller, Source, lock};
use loom::thread;
use mio::Token;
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
    fn registered() -> Arc<Self> {
        let (source, poller) = (Source::new(stdin()), Poller::new().unwrap());
        let (seen, waker) = (source.tick(Read), || Waker::noop().clone());
        source.enlist(&mut source.waiting(Read), seen, waker, || Arc::clone(&poller)).unwrap();
        Arc::new(Self { source, unread: Mutex::new(0), poller })
    }

    /// Takes one byte as a caller should: tick, try, enlist, park. Fails if there is no poller.
    fn read(&self) -> std::io::Result<()> {
        let (parker, mut waiting) = (Arc::<Parker>::default(), self.source.waiting(Read));
        loop {
            let seen = self.source.tick(Read);
            if let unread @ 1.. = &mut *lock(&self.unread) {
                *unread -= 1;
                return Ok(());
            }
            let waker = || Arc::clone(&parker).into();
            if self.source.enlist(&mut waiting, seen, waker, || Arc::clone(&self.poller))? {
                parker.park();
            }
        }
    }

    fn start_reader(self: &Arc<Self>) -> thread::JoinHandle<std::io::Result<()>> {
        let socket = Arc::clone(self);
        thread::spawn(move || socket.read())
    }

    fn drive(&self, step: fn(&Poller, &mut Vec<Waker>)) {
        let mut woken = Vec::new();
        step(&self.poller, &mut woken);
        woken.into_iter().for_each(Waker::wake);
    }
}

fn one_edge_serves(readers: usize) {
    let socket = Socket::registered();
    let threads: Vec<_> = (0..readers).map(|_| socket.start_reader()).collect();
    *lock(&socket.unread) = readers;
    raise(Token(0));
    socket.drive(Poller::wait);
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
        let socket = Socket::registered();
        socket.source.deregister();
        let reader = socket.start_reader();
        socket.drive(Poller::shut_down);
        assert!(reader.join().unwrap().is_err());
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
