//! Workers going to rest, against work arriving. No monitor comes to the rescue.

use super::{Rig, config, spawn_on, task, wait_until_over};
use crate::executor::base::{Config, Executor, Runnable};
use crate::executor::multiplexed::handoff::take_idle_processor;
use crate::executor::multiplexed::steal::Thief;
use crate::executor::multiplexed::worker::Worker;
use crate::models::check;
use crate::policy::Line;
use crate::policy::tuning::{SHARD_SIZE, TURN};
use crate::record::{Claim, TaskRecord};
use std::panic::Location;
use std::sync::Arc;

/// Has `queue` queue a task, and waits until a worker has run it.
fn run(queue: impl FnOnce(Claim)) {
    let (task, outcome) = task(|| ());
    queue(task);
    wait_until_over(outcome.task());
}

#[test]
fn an_injected_task_is_found_by_a_worker_on_its_way_to_rest() {
    check(3, || {
        let rig = Rig::new(1);
        let worker = rig.start_worker(0);
        run(|task| rig.scheduler.spawn(task).unwrap());
        rig.stop([worker]);
    });
}

#[test]
fn an_injected_task_does_not_wait_for_a_free_core() {
    check(2, || {
        let rig = Rig::with(Config { cores: 1, ..config(2) });
        let (_busy, worker) = (rig.busy_worker(0), rig.start_worker(1));
        run(|task| rig.scheduler.spawn(task).unwrap());
        rig.stop([worker]);
    });
}

#[test]
fn a_task_behind_a_busy_one_is_stolen() {
    check(3, || {
        let rig = Rig::new(2);
        let (busy, thief) = (rig.busy_worker(0), rig.start_worker(1));
        run(|task| spawn_on(&busy, task));
        rig.stop([thief]);
    });
}

#[test]
fn a_searcher_that_finds_a_task_calls_another_for_the_next() {
    check(1, || {
        let (rig, (second, outcome)) = (Rig::new(2), task(|| ()));
        let (first, outcome) = task(move || wait_until_over(outcome.task()));
        let workers = [rig.resting_worker(1), rig.start_worker(0)];
        rig.scheduler.spawn(first).unwrap();
        rig.scheduler.spawn(second).unwrap();
        wait_until_over(outcome.task());
        rig.stop(workers);
    });
}

#[test]
fn a_searcher_that_finds_a_task_of_its_own_sees_one_that_was_left_to_it() {
    check(1, || {
        let (rig, (second, outcome)) = (Rig::new(2), task(|| ()));
        let (first, outcome) = task(move || wait_until_over(outcome.task()));
        let spare = rig.resting_worker(1);
        rig.scheduler.processors[0].state.lock().queue.push(Line::Ready, Runnable::Start(first));
        let searcher = rig.start_worker(0);
        rig.scheduler.spawn(second).unwrap();
        wait_until_over(outcome.task());
        rig.stop([spare, searcher]);
    });
}

/// Fills the deque of spawned tasks, and tells nobody.
fn fill_deque(worker: &Worker) {
    let mut state = worker.state().unwrap();
    while !state.queue.view().has_overflow(Line::Spawned) {
        state.queue.push(Line::Spawned, Runnable::Start(task(|| ()).0));
    }
    state.queue.give_overflow(Line::Spawned, 1, &mut Vec::new());
}

/// A thief empties a full deque and goes to rest, as so many `spawns` go to the overflow.
fn spawn_behind_a_full_deque(spawns: usize) {
    let rig = Rig::new(2);
    let busy = rig.busy_worker(0);
    fill_deque(&busy);
    let view = Arc::clone(&busy.last_processor().view);
    let full = view.len(Line::Spawned);
    let thief = rig.start_worker_after(1, move |_| {
        loom::stop_exploring();
        let mut thief = Thief::new();
        (0..full).for_each(|_| thief.take_oldest(&view));
        loom::explore();
    });
    (1..spawns).for_each(|_| spawn_on(&busy, task(|| ()).0));
    run(|task| spawn_on(&busy, task));
    rig.stop([thief]);
}

#[test]
fn a_spawn_that_begins_an_overflow_is_stolen() {
    check(2, || spawn_behind_a_full_deque(1));
}

#[test]
fn a_spawn_that_joins_an_overflow_is_stolen_without_a_fence() {
    check(2, || spawn_behind_a_full_deque(2));
}

#[test]
fn a_task_on_a_processor_that_was_empty_and_idle_is_stolen() {
    check(2, || {
        let rig = Rig::new(2);
        rig.make_idle(0);
        let (busy, thief) = (rig.worker(), rig.start_worker(1));
        assert!(take_idle_processor(&busy, Location::caller()));
        run(|task| spawn_on(&busy, task));
        rig.stop([thief]);
    });
}

#[test]
fn a_task_on_a_watched_processor_is_found_by_the_watcher() {
    check(2, || {
        let rig = Rig::new(2);
        let busy = rig.busy_worker(0);
        let watcher = rig.start_worker_after(1, |search| assert!(search.watch(0, TURN)));
        run(|task| spawn_on(&busy, task));
        rig.stop([watcher]);
    });
}

/// `hide` takes a task out of its deque and puts it back, as a thief looks for it.
fn hide_for_a_moment(hide: fn(&Worker, &TaskRecord)) {
    let (rig, (task, outcome)) = (Rig::new(2), task(|| ()));
    let busy = rig.busy_worker(0);
    spawn_on(&busy, task);
    let thief = rig.start_worker(1);
    hide(&busy, outcome.task());
    wait_until_over(outcome.task());
    rig.stop([thief]);
}

#[test]
fn a_task_that_is_being_detached_is_stolen() {
    check(2, || hide_for_a_moment(Worker::detach));
}

#[test]
fn a_task_that_a_dump_is_listing_is_stolen() {
    check(1, || hide_for_a_moment(|worker, _| drop(worker.scheduler.list_queued())));
}

/// Two shards. The second has one processor, and in the first, all from `first_busy` on are busy.
fn two_shards(first_busy: usize) -> Rig {
    let rig = Rig::new(SHARD_SIZE + 1);
    (0..first_busy).for_each(|processor| rig.make_idle(processor));
    (first_busy..SHARD_SIZE).for_each(|processor| drop(rig.busy_worker(processor)));
    rig
}

#[test]
fn a_task_for_a_busy_shard_is_found_by_a_worker_of_another() {
    check(2, || {
        let rig = two_shards(0);
        let worker = rig.start_worker(SHARD_SIZE);
        run(|task| rig.scheduler.inject(0, Line::Fresh, Runnable::Start(task)));
        rig.stop([worker]);
    });
}

#[test]
fn an_idle_processor_gets_a_worker_from_another_shard() {
    check(2, || {
        let rig = two_shards(1);
        let worker = rig.resting_worker(SHARD_SIZE);
        run(|task| rig.scheduler.inject(0, Line::Fresh, Runnable::Start(task)));
        rig.stop([worker]);
    });
}
