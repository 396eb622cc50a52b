//! Loom models of the scheduler. See `docs/model-checks.md`.
//!
//! The scheduler is the real one, but its threads are the model's, and a task runs on its worker's
//! own stack.

mod handoff;
mod sleep;
mod tasks;

use super::current::Current;
use super::fiber::Fiber;
use super::pool::Pool;
use super::processor::Runnable;
use super::search::Loop;
use super::task::{Fate, Outcome, TaskRecord};
use super::threads::Role;
use super::worker::Worker;
use super::{CallKind, Config, Scheduler};
use crate::models::{Thread, spawn};
use crate::wait::{Limit, Waiter};
use greenroom_netpoll::Poller;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
struct Rig {
    scheduler: Arc<Scheduler>,
    poller: Arc<Poller>,
}

impl Rig {
    /// It is at its thread cap, so it starts no thread. It admits one call of each kind at a time.
    fn new(processors: usize) -> Self {
        let config = Config {
            processors,
            max_threads: 8,
            keep_alive: Duration::MAX,
            stack_size: 0,
            thread_per_task: false,
            call_limits: [1; CallKind::COUNT],
            diagnostics: Default::default(),
        };
        let poller = Poller::new().unwrap();
        let scheduler = Scheduler::new(config, Pool::new(None, 0), &poller);
        while scheduler.threads.reserve(Role::Worker) {}
        // The first use of its flag, which must come before the sharing.
        assert!(!scheduler.admission.is_contended());
        Self { scheduler, poller }
    }

    fn worker(&self, processor: usize) -> Rc<Worker> {
        Worker::new(Arc::clone(&self.scheduler), Arc::clone(&self.poller), processor)
    }

    /// A worker that has found a task to run on its first processor.
    fn busy_worker(&self, processor: usize) -> Rc<Worker> {
        let worker = self.worker(processor);
        worker.adopt(processor).begin_slice(Location::caller());
        self.scheduler.idle.end_search();
        worker
    }

    fn start_worker(&self, processor: usize) -> Thread<()> {
        spawn(self, move |rig| {
            let mut search = Loop::new(rig.worker(processor), Some(processor));
            while let Some(Runnable::Start(task)) = search.next_task() {
                task.discard(Fate::Run);
            }
        })
    }

    /// A worker that has given up its processor. The orders in which it gets there are not explored.
    fn resting_worker(&self, processor: usize) -> Thread<()> {
        loom::stop_exploring();
        let worker = self.start_worker(processor);
        while self.scheduler.idle.roster().resting() == 0 {
            loom::thread::yield_now();
        }
        loom::explore();
        worker
    }

    fn fiber(&self) -> Arc<Fiber> {
        Fiber::dedicated(Arc::clone(&self.scheduler), None, 0)
    }

    /// Sends the workers home. The orders in which they go are not explored.
    fn stop(&self, workers: impl IntoIterator<Item = Thread<()>>) {
        loom::skip_branch();
        self.scheduler.idle.roster().stop();
        while let Some(sleeper) = { self.scheduler.idle.roster().dismiss() } {
            sleeper.parker.unpark();
        }
        self.poller.interrupt();
        workers.into_iter().for_each(Thread::join);
    }
}

fn task<'a>(fiber: &'a Arc<Fiber>, worker: &Worker) -> Current<'a> {
    let current = Current::new(fiber, worker);
    current.set_task(Arc::clone(task(|| ()).task()));
    current
}

fn task<T: Send + 'static>(main: impl FnOnce() -> T + Send + 'static) -> Outcome<T> {
    TaskRecord::owning(Location::caller(), None, main)
}

fn wait_until_over(task: &TaskRecord) {
    let waiter = Waiter::current();
    task.watch(waiter.waker());
    waiter.until(Limit::NONE, || task.is_over().then_some(())).unwrap();
}
