//! The scheduler as an `Executor`.

use super::handoff;
use super::idle::IdleList;
use super::processor::Activity;
use super::scheduler::{Preemption, Scheduler};
use super::worker::Worker;
use crate::executor::base::{
    CallEnd, Current, Executor, Exit, Fiber, Listing, Phase, Registry, Runnable, Snapshot, Switch, TaskStats,
};
use crate::policy::retake::Stuck;
use crate::policy::{CallSpeed, Freshness, Line};
use crate::record::{Claim, Fate, TaskRecord};
use crate::time::Timer;
use greenroom_netpoll::{Critical, Poller};
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;
use std::time::Instant;

impl Executor for Scheduler {
    fn share(&self) -> Arc<dyn Executor> {
        self.this.upgrade().expect("the caller holds it")
    }

    fn spawn(&self, task: Claim) -> io::Result<()> {
        let refused = Worker::with(|worker| {
            match worker {
                _ if self.shared.phase() == Phase::Stopped => return Some(task),
                Some(worker) if worker.runs_task_of(self) => {
                    Current::with(
                        #[inline(always)]
                        |parent| worker.spawn(parent.expect("it is running"), task),
                    );
                }
                _ if self.shared.count_outside_spawn(key_of_thread()) => {
                    task.freshness.store(Freshness::ARRIVAL.0, Relaxed);
                    self.inject(key_of_thread(), Line::Fresh, Runnable::Start(task));
                }
                _ => return Some(task),
            }
            None
        });
        refused.into_iter().for_each(|task| task.discard(Fate::Drop));
        Ok(())
    }

    fn poller(&self, descriptor: RawFd) -> Option<Arc<Poller>> {
        self.pollers[descriptor as usize % self.pollers.len()].upgrade()
    }

    fn attend_to(&self, descriptor: RawFd) {
        let shard = descriptor as usize % self.pollers.len();
        if self.pollers[shard].upgrade().is_some_and(|poller| self.lacks_polling(shard, &poller)) {
            self.shared.bell.ring();
        }
    }

    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn snapshot(&self) -> Snapshot {
        let own_counts = || self.processors.iter().map(|processor| processor.state.lock().counts);
        let mut snapshot = Snapshot {
            tasks: TaskStats::tally(|| own_counts().chain(self.shared.all_counts())),
            global_queue: self.idle.shards().map(|shard| self.injected(shard)).sum(),
            stackless: self.stackless.len(),
            polls: self.pollers.iter().filter_map(|poller| Some(poller.upgrade()?.polls())).sum(),
            unannounced: self.caught.lock().iter().map(|(site, counts)| (*site, *counts)).collect(),
            ..Snapshot::default()
        };
        for processor in &self.processors {
            let (set, fired) = processor.timers.counts();
            snapshot.timers += set;
            snapshot.timers_fired += fired;
            let state = processor.state.lock();
            let (all, served) = (state.queue.waiting(false), state.queue.waiting(self.hold()));
            snapshot.local_queues.push(served);
            snapshot.throttled += all.saturating_sub(served);
            snapshot.tasks.running += usize::from(state.activity == Activity::Running);
            snapshot.wake_to_run.add(&state.wake_to_run);
            snapshot.steals += state.steals;
            snapshot.handoffs += state.handoffs;
        }
        snapshot.tasks.blocking = self.shared.admission.running();
        snapshot.tasks.unannounced = self.stuck.load(SeqCst);
        snapshot.tasks.runnable = snapshot.tasks.others();
        let lists = self.idle.all_lists();
        snapshot.idle_threads = lists.iter().map(IdleList::resting).sum();
        snapshot.idle_processors = self.idle.processors();
        snapshot
    }

    fn list_queued(&self) -> Listing {
        let (mut listing, _critical) = (Listing::default(), Critical::enter());
        // Neither an injector nor a deque can be looked into, so each entry goes round once.
        for shard in self.idle.shards() {
            for (line, runnable) in self.take_injected(shard) {
                listing.add(&runnable);
                self.inject(shard, line, runnable);
            }
        }
        for processor in &self.processors {
            processor.state.lock().queue.extract(|runnable| (listing.add(runnable), false).1);
        }
        self.notify_if_work_waits(0);
        self.stackless.change(|tasks| listing.tasks.extend(tasks.iter().map(|task| Arc::clone(task))));
        listing
    }

    fn leave(&self, fiber: &Fiber, exit: Exit) -> Option<Switch> {
        Worker::of_task(
            #[inline(always)]
            |worker| {
                if worker.step_aside_if_altered() && exit != Exit::Leaked {
                    keep_thread(worker, fiber, exit);
                    return None;
                }
                worker.leave(fiber, exit)
            },
        )
    }

    unsafe fn arrive(&self, fiber: &Fiber, worker: *const ()) {
        // SAFETY: the caller's promise.
        unsafe { Worker::arrive(fiber, worker) }
    }

    fn set_timer(&self, deadline: Instant, waker: Waker) -> Timer<'_> {
        self.processors[self.processor()].timers.set(deadline, waker)
    }

    fn detach(&self, task: &TaskRecord) {
        Worker::of_task(|worker| worker.detach(task));
    }

    /// A task that was blocked has no processor to give up, and has most likely just got a lock.
    fn may_preempt(&self) -> bool {
        match Worker::of_task(|worker| worker.handle.stuck.load()) {
            None => self.preemption.load() == Preemption::All,
            Some(Stuck::Computing) => self.preemption.load() != Preemption::None,
            Some(Stuck::Blocked) => false,
        }
    }

    fn processor(&self) -> usize {
        Worker::of_task(|worker| worker.processor.get())
    }

    fn begin_call(&self, fiber: &Fiber, speed: &CallSpeed) {
        Worker::of_task(|worker| {
            fiber.status.note_stamp(worker.stamp.get());
            handoff::begin_call(worker, speed);
        });
    }

    fn end_call(&self, fiber: &Fiber) -> CallEnd {
        Worker::of_task(|worker| handoff::end_call(worker, fiber.site()))
    }
}

/// For a task that has altered its thread, and so waits there.
#[cold]
fn keep_thread(worker: &Worker, fiber: &Fiber, exit: Exit) {
    // No worker is about to rest and tell the poller of its timer.
    if let Some(deadline) = worker.scheduler.earliest_timer(worker.shard()) {
        worker.pollers[worker.shard()].wake_by(deadline);
        worker.scheduler.shared.bell.note_change();
    }
    fiber.block(worker.host.thread, exit);
    worker.now();
}

/// Spreads the threads that spawn over the inboxes.
fn key_of_thread() -> usize {
    static THREADS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    thread_local!(static KEY: usize = THREADS.fetch_add(1, Relaxed));
    KEY.with(|key| *key)
}
