//! Crates that keep state for each thread, from tasks that change threads.

mod support;

use rand::Rng;
use rayon::prelude::*;
use std::cell::Cell;
use std::collections::HashSet;
use support::{Drops, eventually, in_task, in_tasks, migrate};

const TASKS: usize = 24;

#[test]
fn rand_never_gives_two_tasks_the_same_numbers() {
    let task = |_| {
        let mut generator = rand::rng();
        let round = |_| (migrate(), [(); 1000].map(|()| generator.next_u64())).1;
        (0..5).flat_map(round).collect::<Vec<_>>()
    };
    let draws = in_task(2, move || in_tasks(TASKS, task)).concat();
    assert_eq!(draws.iter().collect::<HashSet<_>>().len(), TASKS * 5000);
}

#[test]
fn a_reentrant_parking_lot_mutex_admits_its_task_and_no_other() {
    let total = in_task(2, || {
        let total = parking_lot::ReentrantMutex::new(Cell::new(0));
        in_tasks(TASKS, |_| {
            let outer = total.lock();
            let seen = outer.get();
            migrate();
            total.try_lock().expect("the task owns it").set(seen + 1);
        });
        total.into_inner().get()
    });
    assert_eq!(total, TASKS);
}

#[test]
fn a_parking_lot_condvar_wakes_tasks_in_turn() {
    let order = in_task(2, || {
        let (order, changed) = (parking_lot::Mutex::new(Vec::new()), parking_lot::Condvar::new());
        in_tasks(TASKS, |task| {
            let mut order = order.lock();
            changed.wait_while(&mut order, |order| order.len() != task);
            migrate();
            order.push(task);
            changed.notify_all();
        });
        order.into_inner()
    });
    assert_eq!(order, Vec::from_iter(0..TASKS));
}

#[test]
fn rayon_works_for_tasks_and_a_task_may_park_inside_its_scope() {
    let task = |task| {
        let mut sum = 0;
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| sum = (0..10_000).into_par_iter().map(|n| n * task).sum());
            migrate();
        });
        assert_eq!(sum, 49_995_000 * task);
        assert_eq!(rayon::current_thread_index(), None);
    };
    in_task(2, move || in_tasks(TASKS, task));
}

#[test]
fn an_epoch_guard_protects_its_task_on_any_thread() {
    in_task(2, || {
        let drops = Drops::default();
        let collect = || crossbeam_epoch::pin().flush();
        let pinned = crossbeam_epoch::pin();
        in_tasks(TASKS, |_| {
            assert!(!crossbeam_epoch::is_pinned());
            let garbage = drops.guard();
            crossbeam_epoch::pin().defer(|| drop(garbage));
            (0..3).for_each(|_| (migrate(), collect()).1);
        });
        migrate();
        assert!(crossbeam_epoch::is_pinned());
        assert_eq!(drops.count(), 0);
        drop(pinned);
        eventually("the garbage is collected", || (collect(), drops.count() == TASKS).1);
    });
}
