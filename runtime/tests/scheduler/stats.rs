//! What `stats` reports.

use crate::support;

use greenroom::{blocking, spawn};
use support::crowd::*;
use support::kernel::threads;
use support::{bounded, eventually, in_task, isolated, millis, runtime};

#[test]
fn a_new_runtime_has_a_worker_for_each_processor_and_nothing_else() {
    let (runtime, threads) = (runtime(3), support::platform::idle_threads(3));
    eventually("the workers rest", || runtime.stats().threads.idle == threads - 1);
    let stats = runtime.stats();
    assert_eq!((stats.processors, stats.idle_processors, stats.queues.local), (3, 3, vec![0; 3]));
    assert_eq!((stats.threads.total, stats.threads.monitor, stats.threads.peak), (threads, 1, threads));
    assert_eq!((stats.tasks, stats.stacks, stats.steals, stats.handoffs), (Default::default(), 0, 0, 0));
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn tasks_are_counted_by_state_and_threads_as_the_kernel_counts_them() {
    isolated(|| {
        let (others, runtime, latch) = (threads(), runtime(2), Latch::default());
        let parked = spawn_many(&runtime, 5, |_| greenroom::task::park_timeout(millis(3_600_000)));
        let announced = spawn_held(&runtime, 3, &latch, |latch| blocking(|| latch.block()));
        let unannounced = spawn_held(&runtime, 2, &latch, Latch::block);
        eventually("they settle", || {
            let stats = runtime.stats();
            (stats.tasks.parked, stats.tasks.blocking, stats.tasks.unannounced, stats.threads.blocked)
                == (5, 3, 2, 5)
                && stats.idle_processors == 2
                && stats.threads.total == threads() - others
        });
        let stats = runtime.stats();
        assert_eq!(
            (stats.tasks.spawned, stats.tasks.alive, stats.tasks.running, stats.tasks.runnable),
            (10, 10, 0, 0)
        );
        assert_eq!((stats.timers, stats.blocking.running, stats.files.running), (5, 3, 0));
        assert!(stats.handoffs >= 5 && stats.stacks >= 10, "{stats:?}");

        latch.open();
        unpark_all(parked);
        join_all(announced.into_iter().chain(unannounced));
        eventually("nothing is left", || {
            let stats = runtime.stats();
            (stats.tasks.alive, stats.tasks.blocking, stats.tasks.unannounced, stats.timers) == (0, 0, 0, 0)
        });
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn tasks_that_wait_for_a_processor_are_runnable_and_queued() {
    let stats = in_task(1, || {
        (0..10).for_each(|_| drop(spawn(|| ())));
        greenroom::stats()
    });
    assert_eq!(stats.tasks.spawned, 11);
    // If the kernel stalled the worker for long, a second has been running them.
    if stats.handoffs == 0 {
        assert_eq!((stats.tasks.running, stats.tasks.runnable, stats.queues.local), (1, 10, vec![10]));
    }
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn figures_read_under_load_stay_in_range() {
    bounded(|| {
        let runtime = thrifty_runtime(3);
        let tasks = spawn_many(&runtime, 100, |_| {
            for _ in 0..20 {
                ping_pong(5, greenroom::task::park);
                blocking(|| std::thread::sleep(millis(1) / 10));
            }
        });
        let mut spawned = 0;
        while !all_finished(&tasks) {
            let stats = runtime.stats();
            let (tasks, threads) = (stats.tasks, stats.threads);
            assert!(tasks.spawned >= spawned && tasks.alive as u64 <= tasks.spawned, "{stats:?}");
            assert!(
                tasks.running <= 3 && tasks.parked <= tasks.alive && threads.blocked < threads.total,
                "{stats:?}"
            );
            spawned = tasks.spawned;
        }
        assert_eq!(runtime.stats().tasks.spawned, 2100);
    });
}

#[test]
fn asking_starts_no_runtime_and_says_which_one_answers() {
    isolated(|| {
        let runtime = runtime(1);
        let before = threads();
        let (stats, dump) = (greenroom::stats(), greenroom::dump());
        assert_eq!((stats.runtime, stats.processors, dump.stats.runtime, threads()), (None, 0, None, before));
        assert!(stats.to_string().starts_with("no runtime"));

        let own = runtime.block_on(greenroom::stats).runtime;
        let default = spawn(greenroom::stats).join().unwrap().runtime;
        assert!(own.is_some() && default.is_some() && own != default);
        assert_eq!((runtime.stats().runtime, greenroom::stats().runtime), (own, default));
    });
}
