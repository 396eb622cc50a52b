//! Workers and the monitor going to sleep, against work arriving. No monitor comes to the rescue.

use super::{Rig, task, wait_until_over};
use crate::models::{UNBOUNDED, check, spawn};
use std::sync::Arc;

#[test]
fn an_injected_task_is_found_by_a_worker_on_its_way_to_rest() {
    check(3, || {
        let (rig, task) = (Rig::new(1), task(|| ()));
        let worker = rig.start_worker(0);
        rig.scheduler.spawn(Arc::clone(task.task())).unwrap();
        wait_until_over(task.task());
        rig.stop([worker]);
    });
}

#[test]
fn a_task_behind_a_busy_one_is_stolen() {
    check(3, || {
        let (rig, task) = (Rig::new(2), task(|| ()));
        let (busy, thief) = (rig.busy_worker(0), rig.start_worker(1));
        busy.spawn(Arc::clone(task.task()));
        wait_until_over(task.task());
        rig.stop([thief]);
    });
}

#[test]
fn a_searcher_that_finds_a_task_calls_another_for_the_next() {
    check(1, || {
        let (rig, second) = (Rig::new(2), task(|| ()));
        let awaited = Arc::clone(second.task());
        let first = task(move || wait_until_over(&awaited));
        let workers = [rig.resting_worker(1), rig.start_worker(0)];
        rig.scheduler.spawn(Arc::clone(first.task())).unwrap();
        rig.scheduler.spawn(Arc::clone(second.task())).unwrap();
        wait_until_over(first.task());
        rig.stop(workers);
    });
}

#[test]
fn the_monitor_does_not_sleep_through_a_processor_that_was_used() {
    check(UNBOUNDED, || {
        let rig = Rig::new(1);
        let idle = &rig.scheduler.idle;
        idle.roster().put_processor(0);
        let user = spawn(&rig.scheduler, |scheduler| {
            let processor = scheduler.idle.roster().take_processor().unwrap();
            scheduler.processors[processor].core.lock().slices += 1;
            scheduler.idle.roster().put_processor(processor);
        });
        loop {
            idle.roster().monitor_begins_look();
            if rig.scheduler.processors[0].core.lock().slices > 0 {
                break;
            }
            if idle.roster().let_monitor_sleep() {
                idle.monitor.park(None);
            } else {
                loom::thread::yield_now();
            }
        }
        user.join();
    });
}
