//! A processor being taken from a call as it returns, or given up as the call begins.

use super::{Rig, spawn_on, task, wait_until_over};
use crate::executor::base::{Executor, Runnable};
use crate::executor::multiplexed::handoff::{begin_call, end_call, take_idle_processor};
use crate::executor::multiplexed::processor::Activity;
use crate::executor::multiplexed::retake::Retaker;
use crate::executor::multiplexed::worker::Worker;
use crate::models::{Thread, UNBOUNDED, check, spawn};
use crate::policy::{CallSpeed, Line};
use std::panic::Location;
use std::time::{Duration, Instant};

/// Two looks, so far apart that whatever both see has lasted too long.
fn start_monitor(rig: &Rig) -> Thread<()> {
    spawn(rig, |rig| {
        let mut retaker = Retaker::new(1);
        for seconds in 0..2 {
            retaker.look(&rig.scheduler, &rig.pollers, Instant::now() + Duration::from_secs(seconds));
        }
    })
}

/// Makes an empty call, and returns whether the worker has a processor after it.
fn call(worker: &Worker) -> bool {
    begin_call(worker, &CallSpeed::quick());
    end_call(worker, Location::caller()).may_run_on
}

fn assert_owned_or_else_idle(rig: &Rig, worker: &Worker) {
    let idle = std::iter::from_fn(|| rig.scheduler.idle.list(0).take_processor()).count();
    assert_eq!(idle + usize::from(worker.state().is_some()), 1);
}

#[test]
fn a_call_that_returns_during_a_retake_leaves_one_owner() {
    check(UNBOUNDED, || {
        let rig = Rig::new(1);
        let (worker, monitor) = (rig.busy_worker(0), start_monitor(&rig));
        let had_processor = call(&worker);
        monitor.join();
        assert_owned_or_else_idle(&rig, &worker);
        let (owns, is_stuck) = (worker.state().is_some(), worker.handle.stuck.load().is_some());
        assert!(had_processor || !owns);
        // Back in task code, it can lose the processor only by being marked as stuck, which the monitor follows.
        assert_eq!(is_stuck, had_processor && !owns);
    });
}

#[test]
fn a_retaken_processor_goes_to_the_returning_call_or_to_a_spare_worker() {
    check(2, || {
        let (rig, (waiting, outcome)) = (Rig::new(1), task(|| ()));
        let (spare, worker) = (rig.resting_worker(0), rig.worker());
        assert!(take_idle_processor(&worker, Location::caller()));
        spawn_on(&worker, waiting);
        let monitor = start_monitor(&rig);
        call(&worker);
        monitor.join();
        if worker.state().is_some() {
            assert_owned_or_else_idle(&rig, &worker);
        } else {
            wait_until_over(outcome.task());
        }
        rig.stop([spare]);
    });
}

#[test]
fn a_processor_is_not_taken_from_the_scheduler() {
    check(UNBOUNDED, || {
        let rig = Rig::new(1);
        let worker = rig.busy_worker(0);
        worker.state().unwrap().queue.push(Line::Ready, Runnable::Start(task(|| ()).0));
        let monitor = start_monitor(&rig);
        let stopped_in_time = worker.state().map(|mut state| state.activity = Activity::Scheduling).is_some();
        monitor.join();
        assert_eq!(worker.state().is_some(), stopped_in_time);
        assert_owned_or_else_idle(&rig, &worker);
    });
}

#[test]
fn a_task_injected_as_a_slow_call_begins_goes_to_a_spare_worker() {
    check(2, || {
        let (rig, (task, outcome), speed) = (Rig::new(1), task(|| ()), CallSpeed::quick());
        let (spare, worker) = (rig.resting_worker(0), rig.worker());
        assert!(take_idle_processor(&worker, Location::caller()));
        let spawner = spawn(&rig, |rig| rig.scheduler.spawn(task).unwrap());
        speed.record(true);
        begin_call(&worker, &speed);
        wait_until_over(outcome.task());
        spawner.join();
        rig.stop([spare]);
    });
}
