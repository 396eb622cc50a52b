//! One task's races: park against wake, finish against join, and its timer against the clock.

use super::{config, task};
use crate::JoinHandle;
use crate::executor::base::{Current, Executor, Exit, Fiber, Home, Registry, Shared, Snapshot, Switch};
use crate::models::{Data, TIMEOUT, UNBOUNDED, check, spawn};
use crate::policy::CallSpeed;
use crate::record::{Awaited, Claim, Fate, ParkState, Woken};
use crate::sys::Defer;
use crate::sys::thread::KernelThread;
use crate::time::{Timer, Timers};
use greenroom_netpoll::Poller;
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

/// Gives each task a thread of the model.
struct Threads(Shared);

impl Threads {
    fn new() -> Arc<Self> {
        Arc::new(Self(Shared::new(config(1))))
    }
}

impl Home for Threads {
    fn shared(&self) -> &Shared {
        &self.0
    }
}

impl Executor for Threads {
    fn spawn(&self, task: Claim) -> io::Result<()> {
        spawn(&(), |()| task.discard(Fate::Run));
        Ok(())
    }

    fn leave(&self, fiber: &Fiber, exit: Exit) -> Option<Switch> {
        fiber.block(KernelThread::current(), exit);
        None
    }

    fn share(&self) -> Arc<dyn Executor> {
        unreachable!()
    }

    fn poller(&self, _: RawFd) -> Option<Arc<Poller>> {
        unreachable!()
    }

    fn registry(&self) -> &Registry {
        unreachable!()
    }

    fn snapshot(&self) -> Snapshot {
        unreachable!()
    }

    fn set_timer(&self, _: Instant, _: Waker) -> Timer<'_> {
        unreachable!()
    }

    fn begin_call(&self, _: &Fiber, _: &CallSpeed) {
        unreachable!()
    }
}

#[test]
fn a_park_sees_what_each_wake_published() {
    check(2, || {
        let executor = Threads::new();
        let fiber = Arc::new(Fiber::new(Arc::clone(&executor) as _, None, 0));
        let current = Current::new(&fiber, &*executor);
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
fn a_task_that_finishes_wakes_its_joiner() {
    check(UNBOUNDED, || {
        let runs = Data::default();
        let counted = runs.clone();
        JoinHandle::start(&*Threads::new(), task(move || counted.increment())).unwrap().join().unwrap();
        assert_eq!(runs.get(), 1);
    });
}

#[test]
fn a_detached_result_is_dropped_once() {
    check(UNBOUNDED, || {
        let result = Data::default();
        let made = result.clone();
        let (task, outcome) = task(move || {
            made.increment();
            Defer(move || made.increment())
        });
        let worker = spawn(&(), |()| task.discard(Fate::Run));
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
