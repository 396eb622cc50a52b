//! The netpoller by itself, on Unix socket pairs, whose events are queued before a write returns.

use greenroom_netpoll::Direction::{self, Read, Write};
use greenroom_netpoll::{Poller, Source, Waiting, poll_descriptors};
use std::io::{self, Write as _};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

const SOON: Duration = Duration::from_millis(20);
/// Only turns a hang into a failure.
const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// An enlisted waiter that counts its wake-ups.
struct Waiter<'a> {
    _place: Waiting<'a>,
    wakes: Arc<Wakes>,
}

impl<'a> Waiter<'a> {
    fn new(source: &'a Source<UnixStream>, direction: Direction, poller: &Arc<Poller>) -> Self {
        Self::try_new(source, direction, poller).unwrap()
    }

    fn try_new<T: AsFd>(
        source: &'a Source<T>,
        direction: Direction,
        poller: &Arc<Poller>,
    ) -> io::Result<Self> {
        let (mut place, wakes) = (source.waiting(direction), Arc::<Wakes>::default());
        let waker = || Arc::clone(&wakes).into();
        assert!(source.enlist(&mut place, source.tick(direction), waker, || Arc::clone(poller))?);
        Ok(Self { _place: place, wakes })
    }

    fn wakes(&self) -> usize {
        self.wakes.0.load(SeqCst)
    }
}

/// A poller, a source that it does not know yet, and that source's peer.
fn setup() -> (Arc<Poller>, Source<UnixStream>, UnixStream) {
    let (near, far) = UnixStream::pair().unwrap();
    near.set_nonblocking(true).unwrap();
    (Poller::new().unwrap(), Source::new(near), far)
}

fn dispatch(poller: &Poller) {
    let mut woken = Vec::new();
    poller.poll(&mut woken);
    woken.into_iter().for_each(Waker::wake);
}

/// Starts a wait on another thread. The receiver hears when it ends.
fn begin_wait(poller: &Arc<Poller>) -> mpsc::Receiver<Instant> {
    let (poller, (sender, ended)) = (Arc::clone(poller), mpsc::channel());
    thread::spawn(move || {
        let mut woken = Vec::new();
        poller.wait(&mut woken);
        woken.into_iter().for_each(Waker::wake);
        sender.send(Instant::now())
    });
    ended
}

fn end_of(wait: mpsc::Receiver<Instant>) -> Instant {
    wait.recv_timeout(TIME_LIMIT).expect("the wait did not end")
}

#[test]
fn a_source_is_registered_from_its_first_wait_until_it_is_dropped() {
    let (poller, source, _peer) = setup();
    assert!(!poller.has_sources());
    drop(Waiter::new(&source, Read, &poller));
    assert!(poller.has_sources());
    drop(source);
    assert!(!poller.has_sources());
}

#[test]
fn data_ends_a_wait_and_wakes_the_reader_once() {
    let (poller, source, mut peer) = setup();
    let reader = Waiter::new(&source, Read, &poller);
    dispatch(&poller);
    let wait = begin_wait(&poller);
    assert!(wait.recv_timeout(SOON).is_err() && reader.wakes() == 0);
    peer.write_all(b"x").unwrap();
    end_of(wait);
    assert!(!poller.has_events());
    assert_eq!(reader.wakes(), 1);
}

#[test]
fn a_writer_is_woken_by_room_and_not_by_data() {
    let (poller, source, mut peer) = setup();
    let sent: usize = std::iter::from_fn(|| source.get().write(&[0; 4096]).ok()).sum();
    let writer = Waiter::new(&source, Write, &poller);
    peer.write_all(b"x").unwrap();
    dispatch(&poller);
    assert_eq!(writer.wakes(), 0);
    io::Read::read_exact(&mut peer, &mut vec![0; sent]).unwrap();
    dispatch(&poller);
    assert_eq!(writer.wakes(), 1);
}

#[test]
fn a_hang_up_wakes_both_directions() {
    let (poller, source, peer) = setup();
    while source.get().write(&[0; 4096]).is_ok() {}
    let waiters = [Read, Write].map(|direction| Waiter::new(&source, direction, &poller));
    drop(peer);
    dispatch(&poller);
    assert_eq!(waiters.each_ref().map(Waiter::wakes), [1, 1]);
}

#[test]
fn an_event_between_the_call_and_the_wait_is_not_lost() {
    let (poller, source, mut peer) = setup();
    drop(Waiter::new(&source, Read, &poller));
    let seen = source.tick(Read);
    peer.write_all(b"x").unwrap();
    dispatch(&poller);
    let enlisted =
        source.enlist(&mut source.waiting(Read), seen, || Waker::noop().clone(), || Arc::clone(&poller));
    assert!(!enlisted.unwrap());
}

#[test]
fn data_from_before_registration_is_an_event() {
    let (poller, source, mut peer) = setup();
    peer.write_all(b"x").unwrap();
    let reader = Waiter::new(&source, Read, &poller);
    assert!(poller.has_events() && poller.has_events());
    dispatch(&poller);
    assert_eq!(reader.wakes(), 1);
}

#[test]
fn an_event_wakes_one_waiter_who_passes_it_on() {
    let (poller, source, mut peer) = setup();
    let [gives_up, first, second, third] = [(); 4].map(|()| Waiter::new(&source, Read, &poller));
    drop(gives_up);
    assert_eq!(first.wakes(), 0);
    peer.write_all(b"x").unwrap();
    dispatch(&poller);
    assert_eq!([&first, &second, &third].map(Waiter::wakes), [1, 0, 0]);
    drop(first);
    assert_eq!([&second, &third].map(Waiter::wakes), [1, 0]);
}

#[test]
fn a_short_read_is_trusted_until_the_next_event_and_never_after_a_close() {
    let (poller, source, mut peer) = setup();
    drop(Waiter::new(&source, Read, &poller));
    let trusts_a_short_read = || {
        dispatch(&poller);
        assert!(!source.is_drained(source.tick(Read)));
        source.note_drained(source.tick(Read));
        source.is_drained(source.tick(Read))
    };
    assert!(!trusts_a_short_read());
    for _ in 0..2 {
        peer.write_all(b"x").unwrap();
        assert!(trusts_a_short_read());
    }
    drop(peer);
    assert!(!trusts_a_short_read());
}

#[test]
fn a_source_that_has_left_causes_no_event_though_its_descriptor_is_open() {
    let (poller, source, mut peer) = setup();
    let reader = Waiter::new(&source, Read, &poller);
    source.deregister();
    assert_eq!(reader.wakes(), 1);
    peer.write_all(b"x").unwrap();
    assert!(!poller.has_events());
}

#[test]
fn waiters_of_a_poller_that_shuts_down_are_woken_and_can_register_elsewhere() {
    let (old, source, mut peer) = setup();
    let readers = [(); 3].map(|()| Waiter::new(&source, Read, &old));
    let mut woken = Vec::new();
    old.shut_down(&mut woken);
    woken.into_iter().for_each(Waker::wake);
    assert_eq!(readers.each_ref().map(Waiter::wakes), [1; 3]);
    drop(readers);
    assert!(Waiter::try_new(&source, Read, &old).is_err());

    let new = Poller::new().unwrap();
    let reader = Waiter::new(&source, Read, &new);
    peer.write_all(b"x").unwrap();
    dispatch(&new);
    assert_eq!(reader.wakes(), 1);
}

#[test]
fn a_regular_file_is_refused_and_leaves_no_trace() {
    let poller = Poller::new().unwrap();
    let file = Source::new(std::fs::File::open(std::env::current_exe().unwrap()).unwrap());
    let error = Waiter::try_new(&file, Read, &poller).err().unwrap();
    assert_eq!((error.raw_os_error(), poller.has_sources()), (Some(libc::EPERM), false));
}

#[test]
fn an_interrupt_ends_one_wait_even_if_a_brief_poll_took_it() {
    let poller = Poller::new().unwrap();
    poller.interrupt();
    dispatch(&poller);
    end_of(begin_wait(&poller));

    let wait = begin_wait(&poller);
    assert!(wait.recv_timeout(SOON).is_err());
    dispatch(&poller);
    poller.interrupt();
    end_of(wait);
}

#[test]
fn the_earliest_deadline_ends_a_wait_and_never_early() {
    let poller = Poller::new().unwrap();
    for delay in [Duration::ZERO, Duration::from_micros(100), SOON] {
        let (wait, deadline) = (begin_wait(&poller), Instant::now() + delay);
        for deadline in [deadline + 2 * TIME_LIMIT, deadline, deadline + 3 * TIME_LIMIT] {
            poller.wake_by(deadline);
        }
        assert!(end_of(wait) >= deadline);
    }
}

#[test]
fn poll_descriptors_tells_which_are_ready_or_waits_out_the_timeout() {
    let (near, mut far) = UnixStream::pair().unwrap();
    let began = Instant::now();
    assert_eq!(poll_descriptors([(near.as_fd(), Read)], Some(SOON)).unwrap(), [false]);
    assert!(began.elapsed() >= SOON);
    far.write_all(b"x").unwrap();
    let all = [(near.as_fd(), Read), (far.as_fd(), Read), (far.as_fd(), Write)];
    assert_eq!(poll_descriptors(all, Some(Duration::MAX)).unwrap(), [true, false, true]);
}
