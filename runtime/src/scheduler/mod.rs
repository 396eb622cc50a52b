//! The M:N scheduler. `docs/architecture.md` gives the picture; the nouns are these.
//!
//! - A **task** is a closure to run. Its record is a [`Job`], and once started it has a **fiber**:
//!   a stack with a thread identity.
//! - A **worker** is an OS thread. It runs tasks while it owns a **processor**, of which there are
//!   a fixed number.
//! - The **monitor** is one thread that takes processors from workers that are stuck, and gives
//!   back threads and memory that have gone unused.
//!
//! No lock here is held across a switch or across user code. Where two are held, a processor's
//! comes first.

mod active;
mod admission;
mod altered;
mod convoy;
mod crash;
mod dedicated;
pub(crate) mod diagnostics;
mod fiber;
mod fork;
mod gate;
mod handoff;
mod idle;
mod job;
mod leak;
#[cfg(all(test, loom))]
mod models;
mod monitor;
mod park_state;
mod pool;
mod processor;
mod reclaim;
mod record;
mod recruit;
mod retake;
mod search;
mod shutdown;
mod sweep;
mod switch;
mod threads;
mod throttle;
mod timers;
mod trim;
mod worker;

pub(crate) use active::Active;
pub(crate) use admission::Kind;
pub(crate) use altered::{Aspect, note_alteration};
pub(crate) use fork::end_process_with_main_thread;
pub(crate) use handoff::{Call, Pace};
pub use job::ShutDown;
pub(crate) use job::{Job, Options, Outcome, Signal, Site, contain_panic};
pub(crate) use record::{Awaited, Cause, Holding};
pub(crate) use shutdown::Phase;
pub(crate) use threads::SERVICE_THREADS;

use crate::identity::Factory;
use crate::sys::facade::{AtomicBool, AtomicU64, AtomicUsize, Injector, fence};
use crate::sys::{self, Lock, clock};
use admission::Admission;
use convoy::Convoy;
use crossbeam_deque::Steal;
use crossbeam_utils::CachePadded;
use diagnostics::Lag;
use diagnostics::timeline::{self, Event};
use fiber::Ready;
use gate::Gate;
use greenroom_netpoll::{Critical, Poller, Process};
use idle::{Idle, Summons};
use pool::Pool;
use processor::Processor;
use recruit::Recruits;
use shutdown::Shutdown;
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::*;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, iter};
use threads::{Role, Threads};
use throttle::Throttle;
use timers::Timer;
use worker::{Standing, Worker};

/// The least time between two reports of the same shortage.
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// Settings that the builder has checked.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub processors: usize,
    pub max_threads: usize,
    pub keep_alive: Duration,
    pub stack_size: usize,
    pub thread_per_task: bool,
    pub call_limits: [usize; Kind::COUNT],
    pub diagnostics: diagnostics::Settings,
}

#[derive(Clone, Copy)]
enum Shortage {
    Stacks,
    Threads,
}

pub(crate) struct Scheduler {
    config: Config,
    process: Process,
    /// Its place among the runtimes that have been started.
    number: NonZeroU64,
    processors: Box<[CachePadded<Processor>]>,
    /// The injectors: work from threads that have no processor.
    spawned: Injector<Arc<Job>>,
    woken: Injector<Ready>,
    injected_spawns: CachePadded<AtomicU64>,
    injected_wakes: CachePadded<AtomicU64>,
    idle: Idle,
    threads: CachePadded<Threads>,
    pool: CachePadded<Pool>,
    admission: CachePadded<Admission>,
    recruits: Recruits,
    convoy: Convoy,
    throttle: Throttle,
    /// Tasks for which no stack could be had.
    stackless: Gate,
    /// Owned by the threads, so that a stray waker does not keep its descriptors open.
    poller: Weak<Poller>,
    /// Asks the monitor to look again soon.
    hurry: AtomicBool,
    /// How many workers the monitor last saw without a processor in unannounced code.
    strays: AtomicUsize,
    shutdown: Shutdown,
    notes: diagnostics::Notes,
    /// When each shortage was last reported.
    reported: Lock<[Option<Instant>; 2]>,
}

impl Scheduler {
    /// Starts the monitor, and a worker for each processor. Call it as the OS thread.
    pub(crate) fn start(config: Config) -> io::Result<Arc<Self>> {
        crate::sys::library::stay_loaded();
        let pool = Pool::new(if config.thread_per_task { None } else { Factory::get()? }, config.stack_size);
        crash::install_handlers();
        fork::install_handler();
        clock::now();
        let poller = Poller::new()
            .map_err(|error| io::Error::new(error.kind(), format!("cannot open the netpoller: {error}")))?;
        let scheduler =
            Self::new(Config { thread_per_task: !pool.has_identities(), ..config }, pool, &poller);
        diagnostics::enrol(&scheduler)?;
        let for_monitor = (Arc::clone(&scheduler), Arc::clone(&poller));
        sys::thread::spawn(c"greenroom-mon", move || monitor::run(&for_monitor.0, &for_monitor.1))?;
        for processor in (0..scheduler.processors.len()).filter(|_| scheduler.threads.reserve(Role::Worker)) {
            scheduler
                .start_worker(move |worker| search::run(worker, Some(processor)))
                .inspect_err(|_| _ = scheduler.begin_shutdown(Duration::ZERO))?;
        }
        Ok(scheduler)
    }

    fn new(config: Config, pool: Pool, poller: &Arc<Poller>) -> Arc<Self> {
        static STARTED: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        Arc::new(Self {
            process: Process::current(),
            number: NonZeroU64::MIN.saturating_add(STARTED.fetch_add(1, Relaxed)),
            processors: iter::repeat_with(Default::default).take(config.processors).collect(),
            spawned: Injector::new(),
            woken: Injector::new(),
            injected_spawns: CachePadded::default(),
            injected_wakes: CachePadded::default(),
            idle: Idle::new(config.processors),
            threads: Threads::new(config.max_threads).into(),
            pool: pool.into(),
            admission: Admission::new(&config).into(),
            recruits: Recruits::new(config.processors),
            convoy: Convoy::default(),
            throttle: Throttle::default(),
            stackless: Gate::default(),
            poller: Arc::downgrade(poller),
            hurry: AtomicBool::new(false),
            strays: AtomicUsize::new(0),
            shutdown: Shutdown::default(),
            notes: diagnostics::Notes::default(),
            reported: Lock::default(),
            config,
        })
    }

    /// The runtime that the caller runs in, if any.
    pub(crate) fn current() -> Option<Arc<Self>> {
        Worker::with_current(|worker| Some(Arc::clone(&worker?.0.scheduler)))
    }

    /// Fails, after dropping the job's closure, only if the task needs a thread and cannot have one, or in
    /// a forked child.
    #[inline]
    pub(crate) fn spawn(self: &Arc<Self>, job: Arc<Job>) -> io::Result<()> {
        if self.is_inherited() {
            job.discard(job::Fate::Drop);
            return Err(io::Error::other(
                "this runtime belongs to the process that this one was forked from",
            ));
        }
        if self.is_thread_per_task() {
            return self.spawn_dedicated(&job).inspect_err(|_| job.discard(job::Fate::Drop));
        }
        let refused = Worker::with_current(|worker| {
            match worker {
                _ if self.phase() == Phase::Stopped => return Some(job),
                Some((worker, Standing::Task)) if Arc::ptr_eq(&worker.scheduler, self) => worker.spawn(job),
                _ if self.count_outside_spawn() => self.inject_counted_job(job),
                _ => return Some(job),
            }
            None
        });
        refused.into_iter().for_each(|job| job.discard(job::Fate::Drop));
        Ok(())
    }

    #[inline]
    fn is_thread_per_task(&self) -> bool {
        self.config.thread_per_task
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// What tells this runtime from others, for as long as it has a task.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    fn inject_job(self: &Arc<Self>, job: Arc<Job>) {
        self.injected_spawns.fetch_add(1, SeqCst);
        self.inject_counted_job(job);
    }

    fn inject_counted_job(self: &Arc<Self>, job: Arc<Job>) {
        self.spawned.push(job);
        self.notify_globally();
    }

    #[inline(never)]
    fn inject_woken(self: &Arc<Self>, fiber: Ready) {
        self.injected_wakes.fetch_add(1, SeqCst);
        Lag::woken_from_outside(&fiber.record, clock::now());
        self.inject_yielded(fiber);
    }

    fn inject_yielded(self: &Arc<Self>, fiber: Ready) {
        self.woken.push(fiber);
        self.notify_globally();
    }

    fn notify_globally(self: &Arc<Self>) {
        // Pairs with the fences in `has_work` and `take_all_queued`.
        fence(SeqCst);
        if self.phase() == Phase::Stopped {
            self.abandon_injected();
        }
        self.notify();
    }

    /// Summons a worker, unless one is searching or no processor is idle.
    #[inline]
    fn notify(self: &Arc<Self>) {
        if self.idle.wants_searcher() {
            self.summon(Idle::wants_searcher);
        }
    }

    fn notify_if_work_waits(self: &Arc<Self>) {
        if self.idle.wants_searcher() && self.has_work() {
            self.notify();
        }
    }

    /// Puts a worker on an idle processor, if `wanted` still holds under the lock. If there is no
    /// thread for it, the monitor tries again.
    #[inline(never)]
    fn summon(self: &Arc<Self>, wanted: fn(&Idle) -> bool) {
        let mut roster = self.idle.roster();
        let summons = if wanted(&self.idle) { roster.summon() } else { None };
        drop(roster);
        match summons {
            Some(Summons::Sleeper(seat)) => seat.parker.unpark(),
            Some(Summons::Poller) => self.poller.upgrade().iter().for_each(|poller| poller.interrupt()),
            Some(Summons::NewThread(processor)) => self.recruit(processor),
            None => {}
        }
    }

    /// Whether a searcher would find a task, next-task slots aside.
    fn has_work(&self) -> bool {
        // Pairs with the fence in `notify_globally`.
        fence(SeqCst);
        !self.woken.is_empty()
            || !self.spawned.is_empty()
            || self.throttle.gate.has_work()
            || self.stackless.has_work()
            || self.processors.iter().any(|processor| processor.core.lock().queued() > 0)
    }

    fn earliest_timer(&self) -> Option<Instant> {
        self.processors.iter().filter_map(|processor| processor.timers.earliest()).min()
    }

    /// Lets a thread that is not a worker register with the netpoller, and sees that it is attended.
    pub(crate) fn lend_poller<R>(&self, register: impl FnOnce(Arc<Poller>) -> R) -> Option<R> {
        let poller = self.poller.upgrade()?;
        let registered = register(Arc::clone(&poller));
        if self.lacks_poller(&poller) {
            self.idle.monitor.unpark();
        }
        Some(registered)
    }

    /// Whether a socket or a timer could come due with nobody in the netpoller.
    fn lacks_poller(&self, poller: &Poller) -> bool {
        (poller.has_sources() || self.earliest_timer().is_some()) && !self.idle.roster().has_poller()
    }

    fn report(&self, shortage: Shortage, cause: &io::Error) {
        let is_due = |last: &&mut Option<Instant>| last.is_none_or(|last| last.elapsed() >= REPORT_INTERVAL);
        let due = Some(&mut self.reported.lock()[shortage as usize])
            .filter(is_due)
            .map(|last| *last = Some(Instant::now()));
        if due.is_some() {
            let consequence = match shortage {
                Shortage::Stacks => "out of stacks, so new tasks wait until one is free",
                Shortage::Threads => "going on with the threads that there are",
            };
            sys::offer_to_stderr(format_args!("{consequence}: {cause}"));
        }
    }
}

/// Queues a fiber that has just been woken, as near to the waker as it can.
#[inline(always)]
fn schedule_woken(fiber: Ready) {
    timeline::note(|| Event::Wake(fiber.job()));
    Active::with(
        #[inline(always)]
        |active| match active {
            Some(active) if !active.blocking.get() && active.is_in(&fiber.home) => {
                active.with_worker(
                    #[inline(always)]
                    |worker| worker.run_next(fiber),
                );
            }
            _ => schedule_from_outside(fiber),
        },
    );
}

#[inline(never)]
fn schedule_from_outside(fiber: Ready) {
    if fiber.home.is_inherited() {
        return std::mem::forget(fiber);
    }
    let _critical = Critical::enter();
    Worker::with_current(|worker| match worker {
        Some((worker, Standing::Dispatcher)) if Arc::ptr_eq(&worker.scheduler, &fiber.home) => {
            worker.push_event(fiber)
        }
        _ => Arc::clone(&fiber.home).inject_woken(fiber),
    });
}

/// Takes as many as `share` allows, given how many there are.
fn take_injected<T>(injector: &Injector<T>, share: impl Fn(usize) -> usize) -> impl Iterator<Item = T> {
    let count = if injector.is_empty() { 0 } else { share(injector.len()) };
    iter::from_fn(|| {
        iter::repeat_with(|| injector.steal()).find(|steal| !steal.is_retry()).and_then(Steal::success)
    })
    .take(count)
}

impl Active<'_> {
    /// Wakes the task at `deadline`, unless the timer is dropped first. The task must park next.
    pub(crate) fn set_timer(&self, deadline: Instant) -> Timer<'_> {
        let processor = self.with_worker(|worker| worker.processor.get());
        self.scheduler().processors[processor].timers.set(deadline, self.waker())
    }

    pub(crate) fn poller(&self) -> Arc<Poller> {
        self.with_worker(|worker| Arc::clone(&worker.poller))
    }

    /// Has an unstarted job of this runtime run as soon as the task parks.
    #[inline]
    pub(crate) fn promote(&self, job: &Arc<Job>) {
        self.with_worker(|worker| worker.promote(job));
    }
}
