//! A thread for each task, where thread identities cannot be had or are not wanted.
//!
//! The task's thread is a worker that never has a processor. Where a fiber would switch, it blocks.
//! The runtime's own workers still fire the timers and drive the netpoller, so waits, cancellation
//! and shutdown need no second implementation.

use super::active::Active;
use super::diagnostics::timeline::{self, Event};
use super::fiber::{Exit, Fiber};
use super::job::{Fate, Job};
use super::threads::Role;
use super::worker::Worker;
use super::{Scheduler, crash};
use crate::sys::thread;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// How long a spawn at the cap waits for the threads of finished tasks to go.
const EXIT_WAIT: Duration = Duration::from_secs(1);

impl Scheduler {
    pub(super) fn spawn_dedicated(self: &Arc<Self>, job: &Arc<Job>) -> io::Result<()> {
        let Some(poller) = self.poller.upgrade().filter(|_| self.count_outside_spawn()) else {
            job.discard(Fate::Drop);
            return Ok(());
        };
        self.reserve_thread().inspect_err(|_| self.count_finish())?;
        let size = job.stack_size().unwrap_or(self.config.stack_size);
        let (home, job) = (Arc::clone(self), Arc::clone(job));

        let started = thread::spawn_with_stack(c"greenroom-task", size, move || {
            let worker = Worker::install(Arc::clone(&home), poller, 0);
            let fiber = home
                .pool
                .register(|key| Fiber::dedicated(Arc::clone(&home), job.stack_size(), key), Arc::clone);
            crash::watching(&worker, || Active::run_dedicated(&fiber, &worker, job));
            timeline::note(|| Event::Run(None));
            home.threads.announce_leaving(Role::Worker, worker.seat.thread);
            home.pool.unregister(fiber.key);
            home.count_finish();
            home.idle.monitor.unpark();
        });
        started.inspect_err(|_| {
            self.threads.release(Role::Worker);
            self.count_finish();
        })
    }

    fn count_finish(&self) {
        self.processors[0].core.lock().counts.finishes += 1;
    }

    /// A task can be joined a moment before its thread is gone, and that must not fail a spawn.
    fn reserve_thread(&self) -> io::Result<()> {
        let deadline = Instant::now() + EXIT_WAIT;
        loop {
            let is_ending = |fiber: &Arc<Fiber>| fiber.job().is_some_and(|job| job.is_finished());
            let at_cap = self.threads.census().workers + super::SERVICE_THREADS >= self.config.max_threads;
            let room_is_coming = at_cap && self.pool.fibers().iter().any(is_ending) | self.threads.reap();
            if self.threads.reserve(Role::Worker) {
                return Ok(());
            }
            if at_cap && !room_is_coming || Instant::now() >= deadline {
                let message = format!(
                    "each task has a thread of its own here, and max_threads ({}) has no room for another",
                    self.config.max_threads
                );
                return Err(io::Error::new(io::ErrorKind::WouldBlock, message));
            }
            std::thread::yield_now();
        }
    }

    /// The dedicated form of a wake that has ended a park.
    pub(super) fn wake_dedicated(&self, fiber: &Fiber) {
        self.injected_wakes.fetch_add(1, SeqCst);
        fiber.parker.unpark();
    }
}

/// The dedicated form of a switch.
pub(super) fn block(fiber: &Fiber, worker: &Worker, exit: Exit) {
    if exit != Exit::Parked {
        return std::thread::yield_now();
    }
    let home = &fiber.home;
    // Counted first, as a fiber's park is, so that the wake is never counted before it.
    worker.last_processor().core.lock().counts.parks += 1;
    if !fiber.state.try_block() {
        home.injected_wakes.fetch_add(1, SeqCst);
        return;
    }
    home.earliest_timer().into_iter().for_each(|deadline| worker.poller.wake_by(deadline));
    if fiber.record.parking().cause.awaited.needs_monitor() || fiber.record.deadline().is_some() {
        home.idle.roster().rouse_monitor();
    }
    timeline::note(|| Event::Run(None));
    while fiber.state.is_blocked() {
        fiber.parker.park(None);
    }
}
