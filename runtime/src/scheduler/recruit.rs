//! Starting workers. A new thread inherits its creator's namespaces, affinity, priority and signal mask,
//! so once a runtime has started only the monitor, which runs no task's code, creates them.

use super::threads::Role;
use super::worker::Worker;
use super::{Scheduler, Shortage, crash, search};
use crate::identity::reset_float_modes;
use crate::sys::thread::{self, KernelThread};
use crate::sys::{Defer, Lock};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How many spare workers may be on their way at once. Calls that end meanwhile may leave no need for more.
const MAX_ARRIVING: usize = 4;
/// How soon to ask for a spare worker again after the OS has refused a thread.
const RETRY: Duration = Duration::from_millis(20);
/// How often a thread that is only staying for its child processes looks at them.
pub(super) const CHILD_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Recruits {
    /// Processors that wait for a thread, for which the cap has been charged.
    wanted: Lock<Vec<usize>>,
    /// Spare workers that have been started, and are not yet on the roster.
    pub arriving: AtomicUsize,
}

impl Recruits {
    pub(super) fn new(processors: usize) -> Self {
        // Asking for one must not allocate: a signal handler's wake can lead to it.
        Self { wanted: Lock::new(Vec::with_capacity(processors)), arriving: 0.into() }
    }
}

impl Scheduler {
    /// Finds a new worker for a processor that is off the idle list, or else puts that back.
    pub(super) fn recruit(self: &Arc<Self>, processor: usize) {
        // One that is arriving looks for work as it does.
        if self.recruits.arriving.load(SeqCst) > 0 || !self.threads.reserve(Role::Worker) {
            self.call_off_search(processor);
        } else if self.is_monitor(KernelThread::current()) {
            self.start_wanted(processor);
        } else {
            self.recruits.wanted.lock().push(processor);
            self.idle.monitor.unpark();
        }
    }

    fn start_wanted(self: &Arc<Self>, processor: usize) {
        if !self.start_reporting(move |worker| search::run(worker, Some(processor))) {
            self.call_off_search(processor);
        }
    }

    /// The monitor tries again.
    fn call_off_search(&self, processor: usize) {
        let mut roster = self.idle.roster();
        roster.put_processor(processor);
        self.idle.end_search();
        roster.rouse_monitor();
    }

    /// As `start_worker`, for a runtime that goes on regardless. Returns whether the thread started.
    pub(super) fn start_reporting(self: &Arc<Self>, body: impl FnOnce(&Rc<Worker>) + Send + 'static) -> bool {
        self.start_worker(body).inspect_err(|error| self.report(Shortage::Threads, error)).is_ok()
    }

    /// Starts a thread that the cap has been charged for, and has it run `body` as a worker.
    pub(super) fn start_worker(
        self: &Arc<Self>,
        body: impl FnOnce(&Rc<Worker>) + Send + 'static,
    ) -> io::Result<()> {
        let (scheduler, poller) = (Arc::clone(self), self.poller.upgrade().expect("the monitor has it"));
        let started = thread::spawn_with_stack(c"greenroom", self.worker_stack_size(), move || {
            reset_float_modes();
            let worker = Worker::install(scheduler, poller, 0);
            let _leave = Defer(|| {
                worker.scheduler.threads.announce_leaving(Role::Worker, worker.seat.thread);
                worker.scheduler.idle.monitor.unpark();
            });
            crash::watching(&worker, || body(&worker));
        });
        if started.is_err() {
            self.threads.release(Role::Worker);
        }
        self.threads.note_start(started.is_ok());
        started
    }

    /// `as_os_thread` runs a task's code there, and it should have what a std thread has.
    pub(super) fn worker_stack_size(&self) -> usize {
        self.config.stack_size.max(2 << 20)
    }
}

/// The monitor's side.
#[derive(Default)]
pub(super) struct Recruiter {
    retry_at: Option<Instant>,
}

impl Recruiter {
    /// Starts the workers that processors and blocking calls wait for. Returns when to look again.
    pub(super) fn work(&mut self, scheduler: &Arc<Scheduler>, now: Instant) -> Option<Instant> {
        let Recruits { wanted, arriving } = &scheduler.recruits;
        while let Some(processor) = { wanted.lock().pop() } {
            scheduler.start_wanted(processor);
        }
        while scheduler.back_calls() {
            if self.retry_at.is_some_and(|time| now < time) || !scheduler.threads.reserve(Role::Worker) {
                return Some(now + RETRY);
            }
            arriving.fetch_add(1, SeqCst);
            if !scheduler.start_reporting(|worker| search::run(worker, None)) {
                arriving.fetch_sub(1, SeqCst);
                self.retry_at = Some(now + RETRY);
            }
        }
        None
    }
}

impl Scheduler {
    /// Admits the calls that there are workers for. Returns whether to start another for the rest.
    fn back_calls(&self) -> bool {
        if self.is_thread_per_task() {
            return false;
        }
        let arriving = self.recruits.arriving.load(SeqCst);
        let spare = self.threads.census().workers.saturating_sub(arriving + self.processors.len());
        let lacking = self.admission.back_with(spare, self.threads.refused_at().is_some());
        arriving < lacking.min(MAX_ARRIVING)
    }
}
