//! `Barrier`, the `Once` family, `WaitGroup`, `park`, and task-locals.

use crate::support;

use greenroom::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use greenroom::sync::{Arc, Barrier, LazyLock, Once, OnceLock, WaitGroup};
use greenroom::{channel, task, task_local};
use std::cell::{Cell, RefCell};
use std::time::Instant;
use support::mix::Mix;
use support::parking::{fail, panic_message, spawn_parked};
use support::{DropGuard, Drops, bounded, in_task, millis};

#[test]
fn a_barrier_holds_every_round_and_has_one_leader_in_each() {
    bounded(|| {
        let (barrier, arrived) = (Barrier::new(8), AtomicUsize::new(0));
        let led = Mix::new().run(8, move |_| {
            let leads = |round: &usize| {
                arrived.fetch_add(1, SeqCst);
                let leads = barrier.wait().is_leader();
                assert!(arrived.load(SeqCst) >= 8 * round);
                leads
            };
            Vec::from_iter((1..=100).filter(leads))
        });
        let mut rounds = led.concat();
        rounds.sort();
        assert_eq!(rounds, Vec::from_iter(1..=100));
        assert!(Barrier::new(0).wait().is_leader());
    });
}

#[test]
fn an_initialiser_may_park_and_runs_once() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    static ONCE: Once = Once::new();
    static CELL: OnceLock<usize> = OnceLock::new();
    static LAZY: LazyLock<usize> = LazyLock::new(slowly);
    fn slowly() -> usize {
        greenroom::sleep(millis(5));
        RUNS.fetch_add(1, SeqCst)
    }
    let seen = bounded(|| {
        Mix::new().run(12, |party| {
            if party < 4 {
                ONCE.wait();
                return (*CELL.wait(), *LAZY);
            }
            ONCE.call_once(|| _ = slowly());
            (*CELL.get_or_init(slowly), *LAZY)
        })
    });
    assert_eq!((seen, RUNS.load(SeqCst)), (vec![(1, 2); 12], 3));
}

#[test]
fn a_parked_caller_takes_over_from_an_initialiser_that_panics() {
    static CELL: OnceLock<u8> = OnceLock::new();
    in_task(1, || {
        let failing = spawn_parked(|| {
            *CELL.get_or_init(|| {
                task::park();
                fail("on purpose")
            })
        });
        let waiters = [spawn_parked(|| *CELL.wait()), spawn_parked(|| *CELL.get_or_init(|| 7))];
        failing.task().unpark();
        assert!(failing.join().is_err());
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [7, 7]);
    });
}

#[test]
fn a_wait_group_waits_for_added_work_clones_and_tasks_even_if_they_panic() {
    in_task(1, || {
        let (group, (finish, finishing)) = (WaitGroup::new(), channel::bounded::<()>(0));
        group.add(2);
        group.done();
        assert!(!group.wait_timeout(millis(1)));
        let clone = group.clone();
        group.done();
        assert!(!group.wait_timeout(millis(1)));
        group.spawn(move || finishing.recv().unwrap_or_else(|_| fail("on purpose")));
        drop(clone);
        assert!(!group.wait_timeout(millis(1)));
        drop(finish);
        group.wait();
        assert!(panic_message(|| group.done()).contains("more often than add"));
    });
}

#[test]
fn done_ends_the_work_of_a_clone_for_which_nothing_was_added() {
    in_task(1, || {
        let group = WaitGroup::new();
        let (first, second) = (group.clone(), group.clone());
        first.done();
        assert!(!group.wait_timeout(millis(1)));
        second.done();
        group.wait();
    });
}

#[test]
fn a_wait_group_releases_waiters_in_every_place() {
    bounded(|| {
        let (group, done) = (WaitGroup::new(), AtomicUsize::new(0));
        group.add(8);
        let seen = Mix::new().run(8, move |_| {
            done.fetch_add(1, SeqCst);
            group.done();
            group.wait();
            done.load(SeqCst)
        });
        assert_eq!(seen, [8; 8]);
    });
}

#[test]
fn an_unpark_is_remembered_once_and_across_other_waits() {
    bounded(|| {
        Mix::new().run(Mix::PLACES, |_| {
            task::current().unpark();
            task::current().unpark();
            greenroom::sleep(millis(1));
            task::park();
            let began = Instant::now();
            task::park_timeout(millis(5));
            assert!(began.elapsed() >= millis(5));
        });
    });
}

#[test]
fn park_and_unpark_pass_a_turn_round_every_place() {
    bounded(|| {
        let (tasks, turn) = ([const { OnceLock::new() }; 5], Arc::new(AtomicUsize::new(0)));
        let turns = Arc::clone(&turn);
        Mix::new().run(5, move |party| {
            tasks[party].set(task::current()).unwrap();
            for _ in 0..100 {
                while turn.load(SeqCst) % 5 != party {
                    match party {
                        0 => greenroom::scope(|_| task::park()),
                        1 => greenroom::blocking(task::park),
                        _ => task::park(),
                    }
                }
                turn.fetch_add(1, SeqCst);
                tasks[(party + 1) % 5].wait().unpark();
            }
        });
        assert_eq!(turns.load(SeqCst), 500);
    });
}

task_local! {
    static NUMBER: Cell<usize> = const { Cell::new(0) };
    static GUARD: RefCell<Option<DropGuard>> = RefCell::default();
}

#[test]
fn a_task_local_is_fresh_for_each_task_and_keeps_its_value_across_parks() {
    bounded(|| {
        let mix = Mix::new();
        for _ in 0..3 {
            let seen = mix.run(20, |party| {
                let first = NUMBER.replace(party);
                greenroom::sleep(millis(1));
                (first, NUMBER.get())
            });
            assert_eq!(seen, Vec::from_iter((0..20).map(|party| (0, party))));
        }
    });
}

#[test]
fn a_task_local_is_dropped_before_join_returns_even_after_a_panic() {
    in_task(2, || {
        let drops = Drops::default();
        for round in 1..=100 {
            let guard = drops.guard();
            let task = greenroom::spawn(move || {
                GUARD.set(Some(guard));
                (round % 2 == 0).then(|| fail("on purpose"));
            });
            assert_eq!((task.join().is_err(), drops.count()), (round % 2 == 0, round));
        }
    });
}

#[test]
fn a_task_locals_destructor_may_park_and_use_other_task_locals() {
    struct Report(channel::Sender<(usize, bool)>);
    impl Drop for Report {
        fn drop(&mut self) {
            self.0.send((NUMBER.get(), REPORT.try_with(|_| ()).is_err())).unwrap();
        }
    }
    task_local!(static REPORT: Cell<Option<Report>> = Cell::new(None));
    in_task(1, || {
        let (sender, reports) = channel::bounded(0);
        spawn_parked(|| (NUMBER.set(7), REPORT.set(Some(Report(sender)))));
        assert_eq!(reports.recv(), Ok((7, true)));
    });
}

#[test]
fn setting_a_task_local_skips_its_initialiser_as_in_std() {
    task_local! {
        static ID: Cell<u8> = panic!("set it first");
        static NAME: RefCell<&'static str> = panic!("set it first");
    }
    in_task(1, || {
        for (id, name) in [(1, "first"), (2, "second")] {
            ID.set(id);
            NAME.set(name);
            assert_eq!((ID.get(), NAME.with_borrow(|name| *name)), (id, name));
        }
    });
}
