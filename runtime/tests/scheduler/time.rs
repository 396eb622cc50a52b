//! Sleeps and timeouts: never early, and never in each other's way.

use crate::support;

use greenroom::{Cancelled, sleep, task};
use std::io::{ErrorKind, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use support::crowd::*;
use support::kernel::memory;
use support::parking::{connected, spawn_parked};
use support::{bounded, in_task, isolated, millis, runtime};

const HOUR: Duration = Duration::from_secs(3600);

fn time(f: impl FnOnce()) -> Duration {
    let began = Instant::now();
    f();
    began.elapsed()
}

#[test]
fn a_short_sleep_is_never_early_and_not_rounded_to_a_millisecond() {
    const NAP: Duration = Duration::from_micros(100);
    let shortest = || (0..500).map(|_| time(|| sleep(NAP))).min().unwrap();
    for shortest in [in_task(1, shortest), in_task(4, shortest), bounded(shortest)] {
        assert!((NAP..millis(1)).contains(&shortest), "the shortest took {shortest:?}");
    }
}

#[test]
fn many_sleepers_all_wake_and_none_early() {
    bounded(|| {
        join_all(spawn_many(&runtime(3), 2000, |seed| {
            let mut random = fastrand::Rng::with_seed(seed as u64);
            for _ in 0..3 {
                let nap = Duration::from_micros(random.u64(..20_000));
                assert!(time(|| sleep(nap)) >= nap);
            }
        }))
    });
}

#[test]
fn an_unpark_does_not_shorten_a_sleep() {
    in_task(1, || {
        let sleeper = greenroom::spawn(|| time(|| sleep(millis(30))));
        while !sleeper.is_finished() {
            sleeper.task().unpark();
            sleep(millis(1));
        }
        assert!(sleeper.join().unwrap() >= millis(30));
    });
}

#[test]
fn sleepers_wake_in_order_of_their_deadlines() {
    in_task(1, || {
        let (order, base) = (Arc::new(Mutex::new(Vec::new())), Instant::now() + millis(200));
        let sleepers = [3, 0, 4, 1, 2].map(|place| {
            let order = Arc::clone(&order);
            greenroom::spawn(move || {
                let in_time = Instant::now() < base;
                task::sleep_until(base + millis(50 * place));
                assert!(Instant::now() >= base + millis(50 * place));
                order.lock().unwrap().extend(in_time.then_some(place));
            })
        });
        join_all(sleepers);
        assert!(order.lock().unwrap().is_sorted(), "{order:?}");
    });
}

#[test]
fn a_near_timer_is_not_held_up_by_a_far_one_set_before_it() {
    for processors in [1, 2] {
        bounded(move || {
            let runtime = runtime(processors);
            let far = spawn_many(&runtime, 4, |_| task::park_timeout(HOUR));
            await_parked(&runtime, 4);
            assert_serves(&runtime);
            assert!(!far.iter().any(|task| task.is_finished()));
            unpark_all(far);
        });
    }
}

#[test]
fn a_timer_fires_while_the_task_that_took_over_its_processor_spins() {
    for processors in [1, 2] {
        in_task(processors, || {
            let fired = Latch::default();
            let latch = fired.clone();
            greenroom::spawn(move || {
                sleep(millis(20));
                latch.open();
            });
            greenroom::yield_now();
            fired.spin();
        });
    }
}

#[test]
fn the_shortest_timeouts_fire() {
    in_task(1, || {
        let (_client, mut server) = connected();
        server.set_read_timeout(Some(Duration::from_nanos(1))).unwrap();
        assert_eq!(server.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        for timeout in [Duration::ZERO, Duration::from_nanos(1)] {
            sleep(timeout);
            task::park_timeout(timeout);
        }
        task::sleep_until(Instant::now() - millis(1));
    });
}

#[test]
fn the_longest_timeouts_wait_and_do_not_overflow() {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    for timeout in [Duration::MAX, Duration::from_secs(i64::MAX as u64 / 2), 6 * CENTURY, CENTURY] {
        in_task(1, move || {
            let (mut client, mut server) = connected();
            server.set_read_timeout(Some(timeout)).unwrap();
            let reader = spawn_parked(move || server.read(&mut [0]).unwrap());
            let parker = spawn_parked(move || task::park_timeout(timeout));
            let sleeper = spawn_parked(move || sleep(timeout));
            sleep(millis(10));
            assert!(!reader.is_finished() && !parker.is_finished() && !sleeper.is_finished());
            client.write_all(b"!").unwrap();
            assert_eq!(reader.join().unwrap(), 1);
            unpark_all(vec![parker]);
        });
    }
}

#[test]
fn a_million_timeouts_that_never_fire_leave_nothing_behind() {
    isolated(|| {
        runtime(1).block_on(|| {
            ping_pong(1000, || task::park_timeout(HOUR));
            let before = memory();
            ping_pong(500_000, || task::park_timeout(HOUR));
            assert_eq!(greenroom::stats().timers, 0);
            assert!(memory() < before + 2_000_000, "it grew from {before} to {} bytes", memory());
        });
    });
}

#[test]
fn a_deadline_ends_a_request_from_a_peer_that_drips() {
    in_task(2, || {
        let (mut client, mut server) = connected();
        server.set_read_timeout(Some(HOUR)).unwrap();
        greenroom::spawn(move || {
            while client.write_all(b".").is_ok() {
                sleep(millis(1));
            }
        });
        let began = Instant::now();
        let error = greenroom::with_timeout(millis(50), || server.read_to_end(&mut Vec::new())).unwrap_err();
        assert_eq!((error.kind(), Cancelled::of(&error)), (ErrorKind::TimedOut, Some(Cancelled::Deadline)));
        assert!(began.elapsed() >= millis(50));
    });
}
