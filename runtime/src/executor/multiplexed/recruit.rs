//! Starting workers. A new thread inherits its creator's namespaces, affinity, priority and signal mask,
//! so once a runtime has started only the monitor, which runs no task's code, creates them.

use super::scheduler::{Pollers, Scheduler};
use super::search;
use super::worker::Worker;
use crate::executor::base::{Executor, Role, Runnable, Shortage};
use crate::identity::reset_float_modes;
use crate::policy::tuning::MONITOR_TICK;
use crate::sys::{Defer, Lock};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// How many spare workers may be on their way at once. Calls that end meanwhile may leave no need for more.
const MAX_ARRIVING: usize = 4;
/// How soon to ask for a spare worker again after the OS has refused a thread.
const RETRY: Duration = Duration::from_millis(20);

pub(super) struct Recruiter {
    scheduler: Arc<Scheduler>,
    pollers: Pollers,
    retry_at: Option<Instant>,
}

impl Recruiter {
    pub(super) fn new(scheduler: &Arc<Scheduler>, pollers: &Pollers) -> Self {
        Self { scheduler: Arc::clone(scheduler), pollers: Arc::clone(pollers), retry_at: None }
    }

    /// Starts a thread that the cap has been charged for, and has it run `body` as a worker.
    pub(super) fn start(&self, body: impl FnOnce(&Worker) + Send + 'static) -> io::Result<()> {
        let (scheduler, pollers) = (Arc::clone(&self.scheduler), Arc::clone(&self.pollers));
        let shared = &self.scheduler.shared;
        let started = shared.start_worker(c"greenroom", shared.worker_stack_size(), move || {
            reset_float_modes();
            let worker = Worker::new(Arc::clone(&scheduler), scheduler.share(), pollers);
            let _leave = Defer(|| scheduler.shared.announce_leaving(Role::Worker));
            worker.serve(|| body(&worker));
        });
        shared.threads.note_start(started.is_ok());
        started
    }

    /// As `start`, for a runtime that goes on regardless. Returns whether the thread started.
    fn try_start(&self, body: impl FnOnce(&Worker) + Send + 'static) -> bool {
        self.start(body).inspect_err(|error| self.scheduler.shared.report(Shortage::Threads, error)).is_ok()
    }

    /// Starts the workers that processors and blocking calls wait for. Returns when to look again.
    pub(super) fn work(&mut self, now: Instant) -> Option<Instant> {
        let Scheduler { wanted_threads, arriving_workers, shared, .. } = &*self.scheduler;
        while let Some(processor) = { wanted_threads.lock().pop() } {
            if !self.try_start(move |worker| search::run(worker, Some(processor))) {
                self.scheduler.call_off_search(processor);
            }
        }
        while self.admit_calls() {
            if self.retry_at.is_some_and(|time| now < time) || !shared.threads.reserve(Role::Worker) {
                return Some(now + RETRY);
            }
            arriving_workers.fetch_add(1, SeqCst);
            if !self.try_start(|worker| search::run(worker, None)) {
                arriving_workers.fetch_sub(1, SeqCst);
                self.retry_at = Some(now + RETRY);
            }
        }
        None
    }

    /// Admits the calls that there are workers for. Returns whether to start another for the rest.
    fn admit_calls(&self) -> bool {
        let Scheduler { arriving_workers, shared, processors, .. } = &*self.scheduler;
        let arriving = arriving_workers.load(SeqCst);
        let spare = shared.threads.census().workers.saturating_sub(arriving + processors.len());
        arriving < shared.admission.back_with(spare, shared.threads.refused_at().is_some()).min(MAX_ARRIVING)
    }

    /// Once the runtime has stopped: finds threads for the stragglers that have been woken. Returns when to look
    /// again.
    pub(super) fn resume_stragglers(&self, now: Instant) -> Option<Instant> {
        let Scheduler { stragglers, shared, .. } = &*self.scheduler;
        while let Some(fiber) = { stragglers.lock().pop() } {
            // It comes back if the OS refuses the thread.
            let parcel = Arc::new(Lock::new(Some(fiber)));
            let delivered = Arc::clone(&parcel);
            let resume = move |worker: &Worker| {
                let fiber = delivered.lock().take();
                fiber.into_iter().for_each(|fiber| worker.execute(Runnable::Resume(fiber)));
            };
            if !(shared.threads.reserve(Role::Worker) && self.try_start(resume)) {
                let fiber = parcel.lock().take();
                stragglers.lock().extend(fiber);
                return Some(now + MONITOR_TICK);
            }
        }
        None
    }
}
