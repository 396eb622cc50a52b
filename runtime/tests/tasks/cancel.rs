//! Deadlines, tokens, `JoinHandle::cancel`, `shield`, and closing a socket under its waiters.

use crate::support;

use greenroom::channel::{self, RecvCancelError, Select, SendCancelError, select};
use greenroom::net::{TcpListener, TcpStream};
use greenroom::sync::{Condvar, Mutex, RwLock, Semaphore, WaitGroup};
use greenroom::task::{self, sleep_cancellable};
use greenroom::{
    CancelToken, Cancelled, check_cancelled, current_deadline, shield, with_deadline, with_timeout,
};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use support::mix::Mix;
use support::parking::{connected, fail, panic_message, spawn_parked};
use support::{Drops, bounded, in_task, millis};

const HOUR: Duration = Duration::from_secs(3600);

fn cause<T>(result: io::Result<T>) -> Option<Cancelled> {
    Cancelled::of(&result.err()?)
}

type Wait = fn() -> Option<Cancelled>;

/// Every wait that ends early, each for something that never happens.
const WAITS: &[Wait] = &[
    || sleep_cancellable(HOUR).err(),
    || cause(shield(connected).0.read_exact(&mut [0])),
    || cause(shield(connected).0.peek(&mut [0])),
    || cause(io::copy(&mut io::repeat(0), &mut shield(connected).0)),
    || cause(shield(|| TcpListener::bind("127.0.0.1:0")).unwrap().accept()),
    || cause(greenroom::io::pipe().unwrap().0.read(&mut [0])),
    || match channel::bounded(0).0.send_cancellable(7) {
        Err(SendCancelError::Cancelled(7, cause)) => Some(cause),
        _ => None,
    },
    || match channel::unbounded::<()>().1.recv_cancellable() {
        Err(RecvCancelError::Cancelled(cause)) => Some(cause),
        _ => None,
    },
    || select! { recv(channel::after(HOUR)) -> _ => None, default(HOUR) => None, cancelled -> cause => Some(cause) },
    || Select::new().select_cancellable().err(),
    || {
        let mutex = Mutex::new(());
        (mutex.lock(), mutex.lock_cancellable()).1.err()
    },
    || {
        let lock = RwLock::new(());
        (lock.read(), lock.write_cancellable()).1.err()
    },
    || {
        let lock = RwLock::new(());
        (lock.write(), lock.read_cancellable()).1.err()
    },
    || Condvar::new().wait_cancellable(Mutex::new(()).lock().unwrap()).err(),
    || Semaphore::new(0).acquire_cancellable().err(),
    || WaitGroup::new().clone().wait_cancellable().err(),
    || {
        let (_kept, receiver) = channel::bounded::<()>(0);
        greenroom::spawn(move || receiver.recv()).wait_cancellable().err()
    },
    || greenroom::wait_cancellable(std::future::pending::<()>()).err(),
];

/// Runs every wait in every place, inside `limit`.
fn each_wait_ends(expected: Cancelled, limit: fn(Wait) -> Option<Cancelled>) {
    let count = WAITS.len() * Mix::PLACES;
    let causes = bounded(move || Mix::new().run(count, move |index| limit(WAITS[index / Mix::PLACES])));
    assert_eq!(causes, vec![Some(expected); count]);
}

#[test]
fn a_deadline_ends_every_cancellable_wait_and_never_early() {
    each_wait_ends(Cancelled::Deadline, |wait| {
        let deadline = Instant::now() + millis(20);
        with_deadline(deadline, wait).filter(|_| Instant::now() >= deadline)
    });
}

#[test]
fn a_token_ends_every_cancellable_wait() {
    each_wait_ends(Cancelled::Requested, |wait| {
        let parent = CancelToken::new();
        let child = parent.child();
        greenroom::spawn(move || (greenroom::sleep(millis(20)), parent.cancel()));
        child.run(wait)
    });
}

#[test]
fn cancelling_a_task_ends_every_cancellable_wait_before_or_during_it() {
    each_wait_ends(Cancelled::Requested, |wait| {
        let [early, mut late] = [wait; 2].map(greenroom::spawn);
        early.cancel();
        assert!(!late.wait_timeout(millis(20)));
        late.cancel();
        early.join().unwrap().and(late.join().unwrap())
    });
}

#[test]
fn a_cancelled_call_fails_even_if_it_need_not_wait() {
    in_task(1, || {
        let ((sender, receiver), (mut near, _far)) = (channel::unbounded(), connected());
        let (mutex, mut ended) = (Mutex::new(()), greenroom::spawn(|| ()));
        assert!(ended.wait_timeout(HOUR) && sender.send(()).is_ok());
        let failed = with_timeout(Duration::ZERO, || {
            [
                sender.send_cancellable(()).is_err(),
                receiver.recv_cancellable().is_err(),
                select! { recv(receiver) -> _ => false, cancelled => true },
                mutex.lock_cancellable().is_err(),
                WaitGroup::new().wait_cancellable().is_err(),
                ended.wait_cancellable().is_err(),
                greenroom::wait_cancellable(async {}).is_err(),
                near.write(b"x").is_err(),
                TcpStream::connect(near.peer_addr().unwrap())
                    .is_err_and(|error| Cancelled::of(&error).is_some()),
            ]
        });
        assert_eq!((failed, receiver.len()), ([true; 9], 1));
    });
}

#[test]
fn waits_with_the_signatures_of_std_run_their_course() {
    in_task(1, || {
        let ((sender, receiver), began) = (channel::bounded(0), Instant::now());
        with_timeout(Duration::ZERO, || {
            let child = greenroom::spawn(move || {
                (greenroom::sleep(millis(10)), sender.send(1), greenroom::sleep(millis(5))).1
            });
            assert_eq!((receiver.recv(), child.join().unwrap()), (Ok(1), Ok(())));
            greenroom::sleep(millis(5));
            assert_eq!(greenroom::blocking(|| sleep_cancellable(millis(5))), Ok(()));
        });
        assert!(began.elapsed() >= millis(25));
    });
}

#[test]
fn the_earliest_of_nested_deadlines_holds_and_each_is_undone() {
    let (soon, late) = (Instant::now() + HOUR, Instant::now() + 2 * HOUR);
    assert_eq!(with_deadline(soon, || with_deadline(late, current_deadline)), Some(soon));
    with_deadline(late, || {
        assert_eq!(with_deadline(soon, current_deadline), Some(soon));
        assert_eq!(with_timeout(Duration::MAX, current_deadline), Some(late));
        panic_message(|| with_deadline(soon, || shield(|| fail("on purpose"))));
        assert_eq!(current_deadline(), Some(late));
    });
    assert_eq!(current_deadline(), None);
    assert_eq!(with_timeout(Duration::from_nanos(1), || sleep_cancellable(HOUR)), Err(Cancelled::Deadline));
}

#[test]
fn a_deadline_ends_a_request_that_drips_through_a_library() {
    in_task(1, || {
        let (near, mut far) = connected();
        greenroom::spawn(move || {
            while far.write(b"x").is_ok() {
                greenroom::sleep(millis(1));
            }
        });
        near.set_read_timeout(Some(HOUR)).unwrap();
        let mut reader = BufReader::new(near);
        let error = with_timeout(millis(20), || reader.read_line(&mut String::new())).unwrap_err();
        assert_eq!((error.kind(), Cancelled::of(&error)), (ErrorKind::TimedOut, Some(Cancelled::Deadline)));
        reader.read_exact(&mut [0]).unwrap();
    });
}

#[test]
fn tokens_cancel_downwards_only() {
    let root = CancelToken::new();
    let (left, right) = (root.child(), root.child());
    let leaf = left.child().child();
    left.clone().cancel();
    assert_eq!([&root, &left, &right, &leaf].map(CancelToken::is_cancelled), [false, true, false, true]);
    assert!(left.child().is_cancelled());
    assert_eq!(left.run(|| right.run(check_cancelled)), Err(Cancelled::Requested));
    assert_eq!(right.run(|| (left.run(check_cancelled).is_err(), check_cancelled())), (true, Ok(())));
}

#[test]
fn a_long_chain_of_tokens_is_cancelled_and_dropped_on_a_small_stack() {
    in_task(1, || {
        let chain = greenroom::spawn(|| {
            let root = CancelToken::new();
            let [_dropped, leaf] = [(); 2].map(|()| (0..20_000).fold(root.clone(), |token, _| token.child()));
            root.cancel();
            leaf.is_cancelled()
        });
        assert!(chain.join().unwrap());
    });
}

#[test]
fn a_tokens_channel_wakes_every_select() {
    in_task(1, || {
        let token = CancelToken::new();
        let waiters = [token.done(), token.child().done()].map(|done| {
            spawn_parked(move || select! { recv(done) -> closed => closed.is_err(), default(HOUR) => false })
        });
        token.cancel();
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [true; 2]);
        assert!(token.done().is_empty(), "a closed channel holds no message");
    });
}

#[test]
fn a_shield_hides_what_is_outside_it_and_not_what_is_inside() {
    in_task(1, || {
        let token = CancelToken::new();
        token.cancel();
        let clean_up = || [sleep_cancellable(millis(2)), with_timeout(millis(1), || sleep_cancellable(HOUR))];
        let task = spawn_parked(move || {
            _ = sleep_cancellable(HOUR);
            token.run(|| with_timeout(Duration::ZERO, || (shield(clean_up), check_cancelled())))
        });
        task.cancel();
        assert_eq!(task.join().unwrap(), ([Ok(()), Err(Cancelled::Deadline)], Err(Cancelled::Requested)));
    });
}

#[test]
fn a_cancel_does_not_outlive_its_task() {
    in_task(1, || {
        let first = spawn_parked(|| with_timeout(HOUR, || sleep_cancellable(HOUR)));
        first.cancel();
        assert!(first.join().unwrap().is_err());
        let next = greenroom::spawn(|| (check_cancelled(), current_deadline()));
        assert_eq!(next.join().unwrap(), (Ok(()), None));
    });
}

#[test]
fn cancelling_a_task_that_holds_a_lock_drops_once_and_poisons_nothing() {
    static MUTEX: Mutex<()> = Mutex::new(());
    in_task(1, || {
        let drops = Drops::default();
        let guard = drops.guard();
        let task = spawn_parked(move || {
            std::panic::catch_unwind(move || {
                let _held = (guard, MUTEX.lock());
                sleep_cancellable(HOUR)
            })
        });
        task.cancel();
        assert_eq!(task.join().unwrap().unwrap(), Err(Cancelled::Requested));
        assert!(drops.count() == 1 && MUTEX.try_lock().is_ok());
    });
}

#[test]
// Only one processor makes tasks take turns; the kernel promises threads no such order.
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_loop_that_ignores_the_error_lets_others_run_each_time() {
    in_task(1, || {
        let (mut near, _far) = connected();
        let other = greenroom::spawn(|| ());
        assert!(with_timeout(Duration::ZERO, || near.read(&mut [0])).is_err());
        assert!(other.is_finished());
    });
}

#[test]
fn incoming_ends_after_a_cancellation_or_a_close() {
    in_task(1, || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let [cancelled, closed] = [(); 2].map(|()| {
            let listener = listener.try_clone().unwrap();
            spawn_parked(move || Vec::from_iter(listener.incoming().map(|stream| stream.unwrap_err().kind())))
        });
        cancelled.cancel();
        assert_eq!(cancelled.join().unwrap(), [ErrorKind::Other]);
        listener.close();
        assert_eq!(closed.join().unwrap(), [ErrorKind::NotConnected]);
    });
}

#[test]
fn close_wakes_readers_writers_and_acceptors_in_every_place_with_an_error() {
    bounded(|| {
        let mix = Mix::new();
        for round in 0..20 {
            let ((near, _far), listener) = (connected(), TcpListener::bind("127.0.0.1:0").unwrap());
            let [mut reader, mut writer] = [(); 2].map(|()| near.try_clone().unwrap());
            let acceptor = listener.try_clone().unwrap();
            let waiters = [
                mix.spawn(round, move || reader.read(&mut [0]).map(drop)),
                mix.spawn(round, move || io::copy(&mut io::repeat(0), &mut writer).map(drop)),
                mix.spawn(round, move || acceptor.accept().map(drop)),
            ];
            task::sleep(millis(round as u64 / 4 * 3));
            near.close();
            listener.close();
            assert_eq!(waiters.map(|waiter| waiter.join().unwrap_err().kind()), [ErrorKind::NotConnected; 3]);
        }
    });
}

#[test]
fn a_reader_of_a_closed_socket_never_gets_the_next_sockets_bytes() {
    in_task(1, || {
        let (near, mut far) = connected();
        let mut shared = near.try_clone().unwrap();
        assert_eq!(shared.as_raw_fd(), near.as_raw_fd(), "sharing took a second descriptor");
        let reader = spawn_parked(move || shared.read(&mut [0]));
        near.close();
        drop(near);
        let (mut next, mut next_far) = connected();
        next.write_all(b"a").and(next_far.write_all(b"b")).unwrap();
        assert_eq!(reader.join().unwrap().unwrap_err().kind(), ErrorKind::NotConnected);
        assert_eq!(far.read(&mut [0]).unwrap(), 0, "the peer sees the end");
    });
}
