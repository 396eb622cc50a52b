//! Loom models of the scheduler. See `docs/model-checks.md`.
//!
//! The scheduler is the real one, but its threads are the model's, and a task runs on its worker's
//! own stack.

mod admission;
mod handoff;
mod monitor;
mod sleep;
mod tasks;

use super::idle::shard_of;
use super::scheduler::{Pollers, Scheduler};
use super::search::Search;
use super::worker::Worker;
use crate::executor::base::{CallKind, Config, Executor, Role, Runnable};
use crate::models::{Thread, clock, spawn};
use crate::policy::Line;
use crate::policy::tuning::{SHARD_SIZE, WAKE_COST};
use crate::record::{Claim, Fate, Outcome, TaskRecord};
use crate::wait::{Limit, Waiter};
use greenroom_netpoll::Poller;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

/// It has a core for each processor, and admits one call of each kind at a time.
fn config(processors: usize) -> Config {
    Config {
        processors,
        cores: processors,
        max_threads: processors + 7,
        keep_alive: Duration::MAX,
        stack_size: 0,
        thread_per_task: false,
        call_limits: [1; CallKind::COUNT],
        sched_trace: None,
        timeline: None,
        dump_on_sigquit: false,
    }
}

/// A scheduler at its thread cap, so that it asks for no thread. Each processor counts as searching until the
/// model gives it a part.
#[derive(Clone)]
struct Rig {
    scheduler: Arc<Scheduler>,
    pollers: Pollers,
}

impl Rig {
    fn new(processors: usize) -> Self {
        Self::with(config(processors))
    }

    fn with(config: Config) -> Self {
        // A search is then one round. More would only give it more chances.
        clock::set_step(WAKE_COST);
        let pollers = (0..config.processors.div_ceil(SHARD_SIZE)).map(|_| Poller::new().unwrap()).collect();
        // Unoptimised, making it takes about all the stack that Loom gives a thread.
        let (roomy, shared) = (loom::thread::Builder::new().stack_size(1 << 14), Arc::clone(&pollers));
        let scheduler = roomy.spawn(move || Scheduler::new(config, &shared)).unwrap().join().unwrap();
        while scheduler.shared.threads.reserve(Role::Worker) {}
        Self { scheduler, pollers }
    }

    /// One without a processor.
    fn worker(&self) -> Worker {
        Worker::new(Arc::clone(&self.scheduler), self.scheduler.share(), Arc::clone(&self.pollers))
    }

    /// A worker that has found a task to run on its first processor.
    fn busy_worker(&self, processor: usize) -> Worker {
        let worker = self.worker();
        worker.adopt(processor, worker.now()).begin_run(Location::caller());
        self.scheduler.idle.end_search();
        worker
    }

    /// Leaves `processor` empty and idle, with no worker resting for it.
    fn make_idle(&self, processor: usize) {
        self.scheduler.idle.list(shard_of(processor)).put_processor(processor, false);
        self.scheduler.idle.end_search();
    }

    fn start_worker(&self, processor: usize) -> Thread<()> {
        self.start_worker_after(processor, |_| ())
    }

    /// The worker takes a `first` step, and then goes into its loop.
    fn start_worker_after(
        &self,
        processor: usize,
        first: impl FnOnce(&mut Search<'_>) + 'static,
    ) -> Thread<()> {
        spawn(self, move |rig| {
            let worker = rig.worker();
            let mut search = Search::new(&worker, Some(processor));
            first(&mut search);
            while let Some(Runnable::Start(task)) = search.next_task() {
                task.discard(Fate::Run);
            }
        })
    }

    /// A worker that has given up its processor. The orders in which it gets there are not explored.
    fn resting_worker(&self, processor: usize) -> Thread<()> {
        loom::stop_exploring();
        let worker = self.start_worker(processor);
        while self.scheduler.idle.list(shard_of(processor)).resting() == 0 {
            loom::thread::yield_now();
        }
        loom::explore();
        worker
    }

    /// Sends the workers home. The orders in which they go are not explored.
    fn stop(&self, workers: impl IntoIterator<Item = Thread<()>>) {
        loom::skip_branch();
        let idle = &self.scheduler.idle;
        for shard in idle.shards() {
            idle.list(shard).stop();
            while let Some(sleeper) = { idle.list(shard).dismiss() } {
                sleeper.parker.unpark();
            }
            self.pollers[shard].interrupt();
        }
        workers.into_iter().for_each(Thread::join);
    }
}

fn task<T: Send + 'static>(main: impl FnOnce() -> T + Send + 'static) -> (Claim, Outcome<T>) {
    TaskRecord::owning(Location::caller(), None, main)
}

fn wait_until_over(task: &TaskRecord) {
    let waiter = Waiter::current();
    task.watch(waiter.waker());
    waiter.until(Limit::NONE, || task.is_over().then_some(())).unwrap();
}

/// As a spawn by the task that `worker` runs.
fn spawn_on(worker: &Worker, task: Claim) {
    worker.queue_spawned(worker.state(), Line::Spawned, task);
}
