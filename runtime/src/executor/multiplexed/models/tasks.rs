//! One task's races: park against wake, finish against join, and its timer against the clock.

use super::{Rig, task};
use crate::JoinHandle;
use crate::models::{Data, TIMEOUT, UNBOUNDED, check, spawn};
use crate::scheduler::Awaited;
use crate::scheduler::park_state::{ParkState, Woken};
use crate::scheduler::task::Fate;
use crate::scheduler::timers::Timers;
use crate::sys::Defer;
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

#[test]
fn a_park_sees_what_each_wake_published() {
    check(2, || {
        let rig = Rig::new(1);
        let (fiber, worker) = (rig.fiber(), rig.worker(0));
        let current = task(&fiber, &worker);
        let flags = Arc::new([false; 2].map(AtomicBool::new));
        let wakers = [0, 1].map(|n| {
            spawn(&(current.waker(), Arc::clone(&flags)), move |(waker, flags)| {
                flags[n].store(true, Relaxed);
                waker.wake();
            })
        });
        while !flags.iter().all(|flag| flag.load(Relaxed)) {
            current.park(Awaited::Other.with(0), true);
        }
        wakers.into_iter().for_each(|waker| waker.join());
    });
}

#[test]
fn exactly_one_of_the_parker_the_waker_and_a_dump_runs_the_task() {
    check(UNBOUNDED, || {
        let shared = (Arc::new(ParkState::default()), Data::default());
        let dump = spawn(&shared, |(state, stack)| {
            if state.try_detain() {
                stack.get();
                if !state.try_park() {
                    stack.increment();
                }
            }
        });
        let waker =
            spawn(&shared, |(state, stack)| (state.wake() == Woken::Ready).then(|| stack.increment()));
        let (state, stack) = &shared;
        stack.increment();
        if !state.try_park() {
            stack.increment();
        }
        dump.join();
        waker.join();
        assert_eq!(stack.get(), 2);
    });
}

#[test]
fn a_job_in_two_queues_runs_once_and_wakes_its_joiner() {
    check(3, || {
        let (rig, runs) = (Rig::new(1), Data::default());
        let counted = runs.clone();
        let outcome = task(move || counted.increment());
        let workers = [(); 2].map(|()| spawn(outcome.task(), |task| task.discard(Fate::Run)));
        JoinHandle::start(&rig.scheduler, outcome).unwrap().join().unwrap();
        assert_eq!(runs.get(), 1);
        workers.into_iter().for_each(|worker| worker.join());
    });
}

#[test]
fn a_detached_result_is_dropped_once() {
    check(UNBOUNDED, || {
        let result = Data::default();
        let made = result.clone();
        let outcome = task(move || {
            made.increment();
            Defer(move || made.increment())
        });
        let worker = spawn(outcome.task(), |task| task.discard(Fate::Run));
        drop(outcome);
        worker.join();
        assert_eq!(result.get(), 2);
    });
}

#[test]
fn a_timer_dropped_as_it_fires_is_gone_and_spares_the_next() {
    check(UNBOUNDED, || {
        let (timers, due) = (Arc::new(Timers::default()), Instant::now());
        let dropped = timers.set(due, Waker::noop().clone());
        let firing = spawn(&timers, move |timers| timers.expire(due, &mut Vec::new()));
        let _later = timers.set(due + TIMEOUT, Waker::noop().clone());
        drop(dropped);
        assert_eq!(timers.counts().0, 1);
        firing.join();
        assert_eq!(timers.earliest(), Some(due + TIMEOUT));
    });
}
