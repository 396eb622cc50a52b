//! Tasks that hold a thread: the processor moves on, and the spare thread leaves afterwards.

use crate::support;

use greenroom::{Runtime, blocking, task};
use std::io::{self, Read, Write};
use std::rc::Rc;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use support::crowd::*;
use support::kernel::{kernel_thread, threads};
use support::parking::{fail, panic_message, spawn_parked};
use support::{bounded, eventually, in_task, isolated, millis, runtime};

/// Announced and not.
const WAYS: [fn(&mut dyn FnMut()); 2] = [|call| blocking(call), |call| call()];

/// Returns only if `count` tasks have each had a thread at the same time.
fn meet_in_the_kernel(runtime: &Runtime, count: usize, way: fn(&mut dyn FnMut())) {
    let barrier = Arc::new(Barrier::new(count));
    join_all(spawn_many(runtime, count, move |_| {
        way(&mut || _ = greenroom::as_os_thread(|| barrier.wait()))
    }));
}

#[test]
fn blocking_runs_in_place_and_may_borrow_what_is_not_send() {
    in_task(1, || {
        let (shared, mut seen) = (Rc::new(7), Vec::new());
        let identity = thread::current().id();
        let returned = blocking(|| {
            let carrier = kernel_thread();
            greenroom::sleep(millis(2));
            seen.push((thread::current().id(), kernel_thread() == carrier));
            Rc::clone(&shared)
        });
        assert_eq!((*returned, seen), (7, vec![(identity, true)]));
    });
    assert_eq!(blocking(kernel_thread), kernel_thread());
}

#[test]
fn quick_calls_keep_their_processor() {
    let handoffs = in_task(1, || {
        (0..100_000).for_each(|_| blocking(|| ()));
        greenroom::stats().handoffs
    });
    assert!(handoffs < 1000, "{handoffs} hand-offs");
}

#[test]
fn a_panic_in_a_call_gives_back_its_permit() {
    bounded(|| {
        Runtime::builder().processors(1).max_blocking_calls(1).build().unwrap().block_on(|| {
            for _ in 0..3 {
                assert_eq!(panic_message(|| blocking(|| fail("inside"))), "inside");
            }
            assert_eq!(greenroom::stats().blocking.running, 0);
        });
    });
}

#[test]
fn every_blocked_task_gets_a_thread() {
    for way in WAYS {
        bounded(move || meet_in_the_kernel(&runtime(2), 100, way));
    }
}

#[test]
fn sockets_and_timers_are_served_while_tasks_block() {
    for way in WAYS {
        bounded(move || {
            let (runtime, latch) = (runtime(1), Latch::default());
            let held = latch.clone();
            let tasks = spawn_many(&runtime, 10, move |_| way(&mut || held.block()));
            assert_serves(&runtime);
            latch.open();
            join_all(tasks);
        });
    }
}

#[test]
fn a_task_that_blocks_on_one_it_has_just_woken_lets_that_one_run() {
    for way in WAYS {
        in_task(1, move || {
            let (mut reader, mut writer) = io::pipe().unwrap();
            let writing = spawn_parked(move || {
                for round in 0..100 {
                    task::park();
                    writer.write_all(&[round]).unwrap();
                }
            });
            for round in 0..100 {
                let mut byte = [0];
                writing.task().unpark();
                way(&mut || reader.read_exact(&mut byte).unwrap());
                assert_eq!(byte, [round]);
            }
        });
    }
}

#[test]
fn contenders_for_a_std_mutex_held_across_a_sleep_all_finish() {
    for processors in [1, 2] {
        let count = Arc::new(Mutex::new(0));
        let shared = Arc::clone(&count);
        bounded(move || {
            join_all(spawn_many(&runtime(processors), 50, move |_| {
                let mut count = shared.lock().unwrap();
                let before = *count;
                greenroom::sleep(millis(1));
                *count = before + 1;
            }))
        });
        assert_eq!(*count.lock().unwrap(), 50);
    }
}

#[test]
fn the_monitor_works_while_a_parked_task_holds_stderr() {
    isolated(|| {
        let runtime = runtime(1);
        let holder = runtime.spawn(|| {
            let _stderr = io::stderr().lock();
            task::park();
        });
        await_parked(&runtime, 1);
        let printers = spawn_many(&runtime, 3, |_| io::stderr().write_all(b"printed\n").unwrap());
        assert_serves(&runtime);
        assert!(!printers.iter().any(|printer| printer.is_finished()));
        unpark_all(vec![holder]);
        join_all(printers);
    });
}

#[test]
fn spare_threads_leave_and_a_burst_that_races_with_them_completes() {
    isolated(|| {
        let (others, runtime) = (threads(), thrifty_runtime(2));
        for (round, pause) in (15..25).enumerate() {
            meet_in_the_kernel(&runtime, 40, WAYS[round % 2]);
            thread::sleep(millis(pause));
        }
        let idle = support::platform::idle_threads(2);
        eventually("the threads leave", || {
            threads() == others + idle && runtime.stats().threads.total == idle
        });
        meet_in_the_kernel(&runtime, 40, WAYS[0]);
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn spare_threads_are_used_again_within_the_keep_alive() {
    isolated(|| {
        let others = threads();
        let runtime =
            Runtime::builder().processors(1).thread_keep_alive(std::time::Duration::MAX).build().unwrap();
        for _ in 0..5 {
            meet_in_the_kernel(&runtime, 20, WAYS[0]);
            eventually("they rest", || runtime.stats().threads.idle == threads() - others - 1);
            assert!((21..=25).contains(&(threads() - others)), "{:?}", runtime.stats());
        }
    });
}

#[test]
fn a_trickle_of_calls_does_not_keep_a_bursts_threads_alive() {
    bounded(|| {
        let runtime = thrifty_runtime(1);
        meet_in_the_kernel(&runtime, 40, WAYS[0]);
        eventually("most threads leave", || {
            runtime.spawn(|| blocking(|| thread::sleep(millis(1) / 10))).join().unwrap();
            runtime.stats().threads.total <= 6
        });
    });
}
