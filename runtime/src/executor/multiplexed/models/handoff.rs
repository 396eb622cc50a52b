//! A processor being taken from a call as it returns, and the permits that admit calls.

use super::{Rig, task, wait_until_over};
use crate::models::{Thread, UNBOUNDED, check, spawn};
use crate::scheduler::processor::{Activity, Runnable};
use crate::scheduler::retake::Watch;
use crate::scheduler::worker::Worker;
use crate::scheduler::{Call, CallKind, CallSpeed};
use crate::wait::{Limit, Waiter};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Two looks, so far apart that whatever both see has lasted too long.
fn start_monitor(rig: &Rig) -> Thread<()> {
    spawn(rig, |rig| {
        let mut watch = Watch::new(1);
        for seconds in 0..2 {
            watch.look(&rig.scheduler, &rig.poller, Instant::now() + Duration::from_secs(seconds));
        }
    })
}

/// Makes an empty call, and returns whether the worker has a processor after it.
fn call(rig: &Rig, worker: &Worker, admitted: impl FnOnce()) -> bool {
    let (fiber, speed) = (rig.fiber(), CallSpeed::quick());
    let current = task(&fiber, worker);
    // Dropping it would go on to switch stacks.
    let call = ManuallyDrop::new(Call::try_begin(&current, CallKind::Blocking, &speed).unwrap());
    admitted();
    call.leave(worker)
}

fn assert_owned_or_else_idle(rig: &Rig, worker: &Worker) {
    let idle = std::iter::from_fn(|| rig.scheduler.idle.roster().take_processor()).count();
    assert_eq!(idle + usize::from(worker.core().is_some()), 1);
}

#[test]
fn a_call_that_returns_during_a_retake_leaves_one_owner() {
    check(UNBOUNDED, || {
        let rig = Rig::new(1);
        let (worker, monitor) = (rig.busy_worker(0), start_monitor(&rig));
        let had_processor = call(&rig, &worker, || ());
        monitor.join();
        assert_owned_or_else_idle(&rig, &worker);
        let (owns, is_stray) = (worker.core().is_some(), worker.seat.stray.load().is_some());
        assert!(had_processor || !owns);
        // Back in task code, it can lose the processor only as a stray, which the monitor follows.
        assert_eq!(is_stray, had_processor && !owns);
    });
}

#[test]
fn a_retaken_processor_goes_to_the_returning_call_or_to_a_spare_worker() {
    check(2, || {
        let (rig, waiting) = (Rig::new(1), task(|| ()));
        let spare = rig.resting_worker(0);
        let worker = rig.worker(0);
        assert!(worker.take_idle_processor(waiting.task().site()));
        worker.spawn(Arc::clone(waiting.task()));
        let monitor = start_monitor(&rig);
        call(&rig, &worker, || ());
        monitor.join();
        if worker.core().is_some() {
            assert_owned_or_else_idle(&rig, &worker);
        } else {
            wait_until_over(waiting.task());
        }
        rig.stop([spare]);
    });
}

#[test]
fn a_processor_is_not_taken_from_the_scheduler() {
    check(UNBOUNDED, || {
        let (rig, next) = (Rig::new(1), task(|| ()));
        let worker = rig.busy_worker(0);
        worker.core().unwrap().push(Runnable::Start(Arc::clone(next.task())));
        let monitor = start_monitor(&rig);
        let stopped_in_time = worker.core().map(|mut core| core.activity = Activity::Scheduling).is_some();
        monitor.join();
        assert_eq!(worker.core().is_some(), stopped_in_time);
        assert_owned_or_else_idle(&rig, &worker);
    });
}

#[test]
fn a_queued_caller_gets_the_permit_that_a_processor_would_keep() {
    check(UNBOUNDED, || {
        let (rig, mut queued) = (Rig::new(1), None);
        call(&rig, &rig.busy_worker(0), || {
            queued = Some(spawn(&rig.scheduler, |scheduler| {
                let waiter = Waiter::current();
                let ticket = scheduler.enqueue(CallKind::Blocking, waiter.waker());
                waiter.until(Limit::NONE, || ticket.is_granted().then_some(())).unwrap();
            }));
        });
        queued.unwrap().join();
        let kept = rig.scheduler.processors[0].core.lock().permits[CallKind::Blocking as usize];
        assert_ne!(kept, rig.scheduler.admission.try_acquire(CallKind::Blocking));
    });
}
