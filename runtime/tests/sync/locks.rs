//! `Mutex`, `RwLock`, `Condvar` and `Semaphore`: exclusion, order, and poisoning.

use crate::support;

use greenroom::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use greenroom::sync::{Arc, Condvar, Mutex, RwLock, RwLockWriteGuard, Semaphore};
use greenroom::{channel, with_timeout, yield_now};
use std::time::{Duration, Instant};
use support::mix::Mix;
use support::parking::{panic_message, spawn_parked};
use support::{bounded, in_task, millis};

#[test]
fn a_mutex_excludes_across_parks_while_some_waiters_give_up() {
    bounded(|| {
        let count = Arc::new(Mutex::new(0_usize));
        let shared = Arc::clone(&count);
        let added = Mix::new().run(8, move |party| {
            let mut rng = fastrand::Rng::with_seed(party as u64);
            let add = |_: &i32| {
                let brief = Duration::from_micros(rng.u64(..100));
                let locked = if rng.bool() {
                    Ok(shared.lock())
                } else {
                    with_timeout(brief, || shared.lock_cancellable())
                };
                let Ok(Ok(mut count)) = locked else { return false };
                let seen = *count;
                if rng.u8(..8) == 0 {
                    greenroom::sleep(brief);
                }
                *count = seen + 1;
                true
            };
            (0..300).filter(add).count()
        });
        assert_eq!(*count.lock().unwrap(), added.iter().sum::<usize>());
    });
}

#[test]
fn readers_never_see_half_a_write_while_some_waiters_give_up() {
    bounded(|| {
        let pair = RwLock::new((0, 0));
        Mix::new().run(8, move |party| {
            let mut rng = fastrand::Rng::with_seed(party as u64);
            for _ in 0..200 {
                let patience = if rng.bool() { Duration::MAX } else { Duration::from_micros(rng.u64(..100)) };
                if rng.u8(..4) > 0 {
                    let Ok(Ok(pair)) = with_timeout(patience, || pair.read_cancellable()) else { continue };
                    assert_eq!(pair.0, pair.1);
                } else if let Ok(Ok(mut pair)) = with_timeout(patience, || pair.write_cancellable()) {
                    pair.0 += 1;
                    greenroom::sleep(Duration::from_micros(10));
                    pair.1 += 1;
                }
            }
        });
    });
}

#[test]
fn waiters_get_a_mutex_in_order_and_hold_no_thread() {
    in_task(1, || {
        let order = Arc::new(Mutex::new(Vec::new()));
        let held = order.lock().unwrap();
        let waiters = Vec::from_iter((0..100).map(|n| {
            let order = Arc::clone(&order);
            spawn_parked(move || order.lock().unwrap().push(n))
        }));
        assert_eq!(greenroom::stats().tasks.parked, 100);
        drop(held);
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
        assert_eq!(*order.lock().unwrap(), Vec::from_iter(0..100));
    });
}

/// Runs `victim` while three tasks run `hog` again and again. Each `hog` parks with the lock held and
/// takes it again at once, so the victim hangs unless the lock stops them overtaking.
fn is_not_starved(hog: impl Fn() + Send + Sync + 'static, victim: impl FnOnce() + Send + 'static) {
    in_task(1, move || {
        let served = AtomicBool::new(false);
        greenroom::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    while !served.load(SeqCst) {
                        hog();
                    }
                });
            }
            yield_now();
            victim();
            served.store(true, SeqCst);
        });
    });
}

fn hold<G>(_guard: G) {
    yield_now();
}

#[test]
fn a_task_that_relocks_at_once_starves_no_waiter() {
    static MUTEX: Mutex<()> = Mutex::new(());
    is_not_starved(|| hold(MUTEX.lock()), || hold(MUTEX.lock()));
}

#[test]
fn readers_do_not_starve_a_writer_nor_writers_a_reader() {
    static LOCK: RwLock<()> = RwLock::new(());
    is_not_starved(|| hold(LOCK.read()), || hold(LOCK.write()));
    is_not_starved(|| hold(LOCK.write()), || hold(LOCK.read()));
}

#[test]
fn small_requests_do_not_starve_a_large_one() {
    static PERMITS: Semaphore = Semaphore::new(4);
    is_not_starved(|| hold(PERMITS.acquire()), || hold(PERMITS.acquire_many(4)));
}

#[test]
fn a_waiting_writer_keeps_readers_out_until_it_gives_up() {
    static LOCK: RwLock<()> = RwLock::new(());
    in_task(1, || {
        let _reading = (LOCK.read().unwrap(), LOCK.try_read().unwrap());
        let writer = spawn_parked(|| LOCK.write_cancellable().is_ok());
        assert!(LOCK.try_read().is_err());
        let readers = [(); 3].map(|()| spawn_parked(|| LOCK.read().is_ok()));
        writer.cancel();
        assert!(!writer.join().unwrap());
        assert_eq!(readers.map(|reader| reader.join().unwrap()), [true; 3]);
    });
}

#[test]
fn a_downgrade_admits_readers_and_no_writer() {
    static LOCK: RwLock<i32> = RwLock::new(0);
    in_task(1, || {
        let mut writing = LOCK.write().unwrap();
        let reader = spawn_parked(|| *LOCK.read().unwrap());
        let writer = spawn_parked(|| *LOCK.write().unwrap() = 2);
        *writing = 1;
        let reading = RwLockWriteGuard::downgrade(writing);
        assert_eq!((reader.join().unwrap(), *reading, writer.is_finished()), (1, 1, false));
        drop(reading);
        writer.join().unwrap();
    });
}

/// Defines a function that uses the locks at `$library`, and lists what it sees.
macro_rules! observations {
    ($name:ident, $library:ident) => {
        fn $name() -> Vec<String> {
            use support::parking::fail;
            use $library::sync::*;
            let (mut mutex, lock, condvar) = (Mutex::from(1), RwLock::<i32>::default(), Condvar::default());
            let mut seen = vec![format!("{mutex:?} {lock:?} {condvar:?} {:?}", Barrier::new(1).wait())];
            let guards = (mutex.lock().unwrap(), lock.read().unwrap());
            seen.push(format!(
                "{mutex:?} {:?} {:?} {} {:?}",
                mutex.try_lock(),
                lock.try_write(),
                guards.0,
                guards.1
            ));
            drop(guards);

            panic_message(|| lock.read().map(|_guard| fail("reading")).is_ok());
            seen.push(format!("{lock:?}"));
            panic_message(|| {
                let _guards = (mutex.lock(), lock.write());
                fail("writing")
            });
            seen.push(format!("{mutex:?} {lock:?} {:?} {:?}", lock.read(), lock.try_read()));
            seen.push(format!("{:?}", mutex.try_lock()));
            let poisoned = mutex.lock().unwrap_err().into_inner();
            seen.push(format!("{:?}", condvar.wait_timeout(poisoned, millis(1)).unwrap_err().into_inner()));
            seen.push(format!("{:?}", mutex.get_mut()));
            mutex.clear_poison();
            seen.push(format!("{:?} {:?}", mutex.into_inner(), lock.into_inner()));

            let (mut cell, lazy) = (OnceLock::new(), LazyLock::new(|| 5));
            panic_message(|| cell.get_or_init(|| fail("making")));
            seen.push(format!("{cell:?} {lazy:?}"));
            seen.push(format!(
                "{:?} {:?} {} {:?}",
                cell.set(1),
                cell.set(2),
                *lazy,
                cell.clone() == OnceLock::from(1)
            ));
            seen.push(format!("{:?} {:?} {lazy:?}", cell.take(), cell.set(3)));
            let once = Once::new();
            panic_message(|| once.call_once(|| fail("running")));
            seen.extend([panic_message(|| once.call_once(|| ())), panic_message(|| once.wait())]);
            once.call_once_force(|state| seen.push(format!("{state:?} {}", once.is_completed())));
            seen.push(format!("{once:?} {}", once.is_completed()));

            fn shared<
                T: Send + Sync + Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + ?Sized,
            >() {
            }
            let _ = (
                shared::<Mutex<std::cell::Cell<u8>>>,
                shared::<RwLock<[u8]>>,
                shared::<Condvar>,
                shared::<Barrier>,
            );
            let _ = (
                shared::<Once>,
                shared::<OnceLock<u8>>,
                shared::<LazyLock<u8>>,
                shared::<mpsc::SyncSender<u8>>,
            );
            seen
        }
    };
}

#[test]
fn poisoning_and_formatting_are_as_in_std() {
    observations!(ours, greenroom);
    observations!(theirs, std);
    assert_eq!(in_task(1, ours), theirs());
}

#[test]
fn a_lock_taken_by_a_destructor_during_a_panic_is_not_poisoned() {
    static MUTEX: Mutex<u8> = Mutex::new(0);
    struct Locks;
    impl Drop for Locks {
        fn drop(&mut self) {
            *MUTEX.lock().unwrap() += 1;
        }
    }
    in_task(1, || {
        let held = MUTEX.lock().unwrap();
        let panicking = spawn_parked(|| {
            let _locks = Locks;
            support::parking::fail("on purpose")
        });
        drop(held);
        assert!(panicking.join().is_err());
        assert_eq!(*MUTEX.lock().unwrap(), 1);
    });
}

#[test]
fn a_condvar_passes_a_turn_round_every_place() {
    bounded(|| {
        let (turn, changed) = (Mutex::new(0), Condvar::new());
        let last_turns = Mix::new().run(4, move |party| {
            let take_turn = |_| {
                let mut turn = changed.wait_while(turn.lock().unwrap(), |turn| *turn % 4 != party).unwrap();
                *turn += 1;
                changed.notify_all();
                *turn
            };
            (0..100).map(take_turn).max()
        });
        assert_eq!(last_turns, [397, 398, 399, 400].map(Some));
    });
}

#[test]
fn notify_one_wakes_the_longest_waiter_that_has_not_left() {
    static STATE: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    in_task(1, || {
        STATE.1.notify_one();
        let (sender, woken) = channel::unbounded();
        let waiters = [0, 1, 2].map(|n| {
            let sender = sender.clone();
            spawn_parked(move || {
                STATE.1.wait_cancellable(STATE.0.lock().unwrap()).map(|_| sender.send(n)).is_ok()
            })
        });
        let [first, ..] = waiters;
        first.cancel();
        assert!(!first.join().unwrap());
        for expected in [1, 2] {
            STATE.1.notify_one();
            yield_now();
            assert_eq!((woken.recv(), woken.len()), (Ok(expected), 0));
        }
    });
}

#[test]
fn a_condvar_times_out_no_earlier_than_asked() {
    in_task(1, || {
        let (mutex, condvar, began) = (Mutex::new(()), Condvar::new(), Instant::now());
        let (guard, first) = condvar.wait_timeout(mutex.lock().unwrap(), millis(5)).unwrap();
        let (guard, second) = condvar.wait_timeout_while(guard, millis(5), |()| true).unwrap();
        let (_guard, third) = condvar.wait_timeout_while(guard, Duration::MAX, |()| false).unwrap();
        assert_eq!([first, second, third].map(|waited| waited.timed_out()), [true, true, false]);
        assert!(began.elapsed() >= millis(10));
    });
}

#[test]
fn a_semaphore_never_gives_out_more_than_it_has() {
    bounded(|| {
        let semaphore = Arc::new(Semaphore::new(3));
        let (shared, out) = (Arc::clone(&semaphore), AtomicUsize::new(0));
        Mix::new().run(8, move |party| {
            let mut rng = fastrand::Rng::with_seed(party as u64);
            for _ in 0..100 {
                let (count, brief) = (rng.usize(1..=3), Duration::from_micros(rng.u64(..50)));
                let permit =
                    if count == 1 { shared.acquire_timeout(brief) } else { Some(shared.acquire_many(count)) };
                let Some(_permit) = permit else { continue };
                assert!(out.fetch_add(count, SeqCst) + count <= 3);
                greenroom::sleep(brief);
                out.fetch_sub(count, SeqCst);
            }
        });
        assert_eq!(semaphore.available_permits(), 3);
    });
}

#[test]
fn added_permits_wake_as_many_waiters() {
    in_task(1, || {
        let semaphore = Arc::new(Semaphore::new(1));
        semaphore.try_acquire().unwrap().forget();
        let waiters =
            [(); 3].map(|()| Arc::clone(&semaphore)).map(|shared| spawn_parked(|| shared.acquire_owned()));
        semaphore.add_permits(2);
        let [first, second, mut third] = waiters;
        let permits = [first, second].map(|waiter| waiter.join().unwrap());
        assert!(!third.wait_timeout(millis(2)));
        drop(permits);
        drop(third.join());
        assert_eq!(semaphore.available_permits(), 2);
        assert!(panic_message(|| semaphore.add_permits(usize::MAX)).contains("MAX_PERMITS"));
    });
}
