//! Spawning, joining, naming and parking tasks, and where they run.

use crate::support;

use greenroom::{Runtime, spawn, task};
use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::{hint, thread};
use support::crowd::{Latch, join_all, spawn_many};
use support::parking::{fail, panic_message, spawn_parked};
use support::{Drops, bounded, eventually, in_task, millis, runtime};

/// Recurses until it has used `bytes` of stack, and returns how deep that was.
fn use_stack(bytes: usize) -> usize {
    fn descend(floor: usize) -> usize {
        let frame = hint::black_box([0_u8; 512]);
        let depth = if frame.as_ptr().addr() > floor { descend(floor) + 1 } else { 0 };
        hint::black_box(&frame);
        depth
    }
    descend((&raw const bytes).addr() - bytes)
}

#[test]
fn each_join_returns_its_own_tasks_result() {
    for processors in [1, 2, 8] {
        let results = bounded(move || join_all(spawn_many(&runtime(processors), 5000, |n| n.to_string())));
        assert!(results.into_iter().eq((0..5000).map(|n| n.to_string())));
    }
}

#[test]
fn a_panic_ends_only_its_own_task_and_comes_back_from_join() {
    in_task(1, || {
        let (drops, bystander) = (Drops::default(), spawn_parked(task::park));
        let guard = drops.guard();
        let failing = spawn(move || {
            let _guard = guard;
            greenroom::sleep(millis(1));
            fail("the payload")
        });
        assert_eq!(failing.join().unwrap_err().downcast_ref(), Some(&"the payload"));
        assert_eq!(drops.count(), 1);
        bystander.task().unpark();
        bystander.join().unwrap();
    });
}

#[test]
fn block_on_borrows_and_passes_on_a_panic() {
    bounded(|| {
        let (runtime, mut words) = (runtime(1), vec!["one"]);
        runtime.block_on(|| words.push("two"));
        assert_eq!(panic_message(|| runtime.block_on(|| fail("from main"))), "from main");
        assert_eq!(runtime.block_on(|| words.join(" ")), "one two");
    });
}

#[test]
fn a_detached_task_runs_and_its_result_is_dropped_once() {
    in_task(2, || {
        let drops = Drops::default();
        for round in 0..2000 {
            let guard = drops.guard();
            let task = spawn(move || guard);
            if round % 2 == 0 {
                greenroom::yield_now();
            }
            drop(task);
        }
        eventually("they all end", || greenroom::stats().tasks.alive == 1);
        assert_eq!(drops.count(), 2000);
    });
}

#[test]
fn a_detached_result_that_panics_when_dropped_harms_nobody() {
    struct Bomb(Latch);
    impl Drop for Bomb {
        fn drop(&mut self) {
            self.0.open();
            fail("in a destructor");
        }
    }
    in_task(1, || {
        let dropped = Latch::default();
        let bomb = Bomb(dropped.clone());
        let detached = spawn_parked(move || {
            task::park();
            bomb
        });
        let task = detached.task().clone();
        drop(detached);
        task.unpark();
        eventually("the result is dropped", || dropped.is_open());
        assert!(!spawn(thread::panicking).join().unwrap());
    });
}

#[test]
fn a_task_knows_its_name_id_and_spawn_site() {
    in_task(2, || {
        assert_eq!(task::current().name(), Some("main"));
        let (named, line) = (task::Builder::new().name("parser".into()).spawn(task::current), line!());
        let outside = named.as_ref().unwrap().task().clone();
        let inside = named.unwrap().join().unwrap();
        assert_eq!((inside.id(), inside.name()), (outside.id(), Some("parser")));
        assert_eq!((inside.spawn_site().file(), inside.spawn_site().line()), (file!(), line));

        let others = join_all((0..500).map(|_| spawn(task::current)).collect::<Vec<_>>());
        assert!(others.iter().all(|task| task.name().is_none()));
        assert_eq!(others.iter().map(task::Task::id).collect::<HashSet<_>>().len(), 500);
    });
}

#[test]
fn a_task_can_use_nearly_all_of_the_stack_that_it_asked_for() {
    bounded(|| {
        let small = Runtime::builder().processors(1).stack_size(32 << 10).build().unwrap();
        assert!(small.spawn(|| use_stack(24 << 10)).join().unwrap() > 0);
        assert!(runtime(1).spawn(|| use_stack(248 << 10)).join().unwrap() > 0);
        assert!(small.block_on(|| use_stack(8000 << 10)) > 0);
        let large =
            small.block_on(|| task::Builder::new().stack_size(3 << 20).spawn(|| use_stack(3000 << 10)));
        assert!(large.unwrap().join().unwrap() > 0);
    });
}

#[test]
fn a_backtrace_fits_the_default_stack_and_names_the_caller() {
    #[inline(never)]
    fn landmark() -> String {
        hint::black_box(std::backtrace::Backtrace::force_capture()).to_string()
    }
    let trace = in_task(1, || spawn(landmark).join().unwrap());
    assert!(trace.contains("landmark"), "{trace}");
}

#[test]
fn large_closures_and_results_arrive_whole() {
    let numbers: [usize; 1024] = std::array::from_fn(|n| n);
    assert_eq!(in_task(1, move || spawn(move || numbers).join().unwrap()), numbers);
}

#[test]
fn an_unpark_that_comes_first_is_kept_for_one_park() {
    in_task(1, || {
        let passed = Arc::new(Mutex::new(0));
        let count = Arc::clone(&passed);
        let parker = spawn_parked(move || {
            task::current().unpark();
            task::current().unpark();
            for _ in 0..2 {
                task::park();
                *count.lock().unwrap() += 1;
            }
        });
        assert_eq!(*passed.lock().unwrap(), 1);
        parker.task().unpark();
        parker.join().unwrap();
    });
}

#[test]
fn spawn_uses_the_callers_runtime_and_else_the_default_one() {
    let processors_of_a_new_task = || spawn(|| greenroom::stats().processors).join().unwrap();
    assert_eq!(in_task(37, processors_of_a_new_task), 37);
    assert_eq!(in_task(37, move || greenroom::blocking(processors_of_a_new_task)), 37);
    assert_eq!(bounded(processors_of_a_new_task), greenroom::stats().processors);
}

#[test]
fn a_task_parks_to_join_one_in_another_runtime() {
    bounded(|| {
        let (here, there) = (runtime(1), runtime(1));
        let far = there.spawn(task::park);
        let far_task = far.task().clone();
        let near = here.spawn(move || far.join().is_ok());
        eventually("the joiner parks", || here.stats().tasks.parked == 1);
        assert!(!near.is_finished());
        far_task.unpark();
        assert!(near.join().unwrap());
    });
}
