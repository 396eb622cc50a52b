//! What a runtime is doing, counted on request so that running it shares no counter.

use super::Histogram;
use crate::scheduler::processor::{Activity, Counts};
use crate::scheduler::{Kind, Scheduler};
use std::cmp::Reverse;
use std::fmt;
use std::num::NonZeroU64;
use std::panic::Location;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// A snapshot of a runtime, from [`stats`](crate::stats).
///
/// The runtime does not pause for it, so under load the figures can disagree by the few tasks that
/// changed state meanwhile.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Which runtime this describes: 1 for the first that the process started, and so on. `None`, with
    /// every figure zero, if there was none to ask.
    pub runtime: Option<NonZeroU64>,
    /// How many tasks can run at once.
    pub processors: usize,
    /// Whether each task has an OS thread of its own, in place of a stack with a thread identity.
    pub thread_per_task: bool,
    /// Processors with nothing to run.
    pub idle_processors: usize,
    /// Tasks by state.
    pub tasks: TaskStats,
    /// The runtime's own threads by role.
    pub threads: ThreadStats,
    /// Queue lengths.
    pub queues: QueueStats,
    /// Calls of [`blocking`](crate::blocking).
    pub blocking: CallStats,
    /// File system calls.
    pub files: CallStats,
    /// Host name look-ups.
    pub lookups: CallStats,
    /// Calls of [`compute`](crate::compute).
    pub compute: CallStats,
    /// Tasks that a processor has taken from another's queue, in all.
    pub steals: u64,
    /// Times that a processor has left a thread that blocked or computed, in all.
    pub handoffs: u64,
    /// Timers that are set.
    pub timers: usize,
    /// Timers that have fired, in all.
    pub timers_fired: u64,
    /// Calls into epoll, in all.
    pub polls: u64,
    /// Stacks, each with a thread identity, in use or spare.
    pub stacks: usize,
    /// The address space of those stacks. [`Dump`](super::Dump) has the part that is in memory.
    pub stack_bytes: usize,
    /// Thread identities made, in all.
    pub identities_made: u64,
    /// Thread identities retired, in all.
    pub identities_retired: u64,
    /// The delay from a task's wake to its run.
    pub wake_to_run: Histogram,
    /// Spawn sites whose tasks have held a thread without saying so, the most frequent first.
    pub unannounced: Vec<SiteStats>,
}

/// How often the monitor has caught the tasks from one spawn site holding a thread. It notices after
/// a millisecond or two if other work is waiting, and otherwise after ten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SiteStats {
    /// Where the tasks were spawned.
    pub spawn_site: &'static Location<'static>,
    /// Times blocked in the kernel.
    pub blocked: u64,
    /// Times computing without a pause.
    pub computed: u64,
}

impl fmt::Display for SiteStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { spawn_site, blocked, computed } = self;
        write!(f, "spawned at {spawn_site}: blocked={blocked} computed={computed}")
    }
}

/// One line, as `GREENROOM_SCHEDTRACE` prints it.
impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { processors, idle_processors, threads, tasks, queues, steals, handoffs, timers, .. } = self;
        let Some(runtime) = self.runtime else {
            return f.write_str("no runtime: the caller is in none, and the default one has not started; ask a Runtime or its Handle");
        };
        write!(f, "runtime={runtime} processors={processors} (idle={idle_processors})")?;
        let ThreadStats { total, running, blocked, idle, helpers, monitor, .. } = threads;
        write!(
            f,
            " threads={total} (running={running} blocked={blocked} idle={idle} helpers={helpers} monitor={monitor})"
        )?;
        let TaskStats { alive, running, runnable, parked, blocking, unannounced, .. } = tasks;
        write!(
            f,
            " tasks={alive} (running={running} runnable={runnable} parked={parked} blocking={blocking} unannounced={unannounced})"
        )?;
        let calls: usize =
            [self.blocking, self.files, self.lookups, self.compute].iter().map(|calls| calls.queued).sum();
        let QueueStats { local, global, throttled, stackless } = queues;
        write!(f, " steals={steals} handoffs={handoffs} timers={timers}")?;
        write!(
            f,
            " queues: calls={calls} throttled={throttled} stackless={stackless} global={global} local={local:?}"
        )
    }
}

/// Tasks by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskStats {
    /// Ever spawned.
    pub spawned: u64,
    /// Spawned and not finished: the sum of the five states below.
    pub alive: usize,
    /// On a processor.
    pub running: usize,
    /// Waiting for a processor, started or not.
    pub runnable: usize,
    /// Waiting for a socket, a timer or another task, and holding no thread.
    pub parked: usize,
    /// Holding a thread inside `blocking` or a call built on it.
    pub blocking: usize,
    /// Holding a thread without having said so: the monitor took their processor.
    pub unannounced: usize,
}

/// The runtime's own threads by role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThreadStats {
    /// The sum of the five roles below.
    pub total: usize,
    /// Workers that have a processor.
    pub running: usize,
    /// Workers that a task holds in a blocking call or a long computation, or that are exiting.
    pub blocked: usize,
    /// Workers asleep or in the netpoller.
    pub idle: usize,
    /// Threads that are making or retiring a thread identity, or reporting a stall.
    pub helpers: usize,
    /// The monitor: always one.
    pub monitor: usize,
    /// The highest that the total has been.
    pub peak: usize,
    /// The cap on the total.
    pub max: usize,
}

/// Queue lengths. A task that was joined before it started can count until its entry is reached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Each processor's own.
    pub local: Vec<usize>,
    /// Tasks that were spawned or woken by threads without a processor.
    pub global: usize,
    /// CPU-bound tasks held back so that they do not get a thread each.
    pub throttled: usize,
    /// Tasks that wait because the OS refused a stack.
    pub stackless: usize,
}

/// Calls of one kind that hold a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallStats {
    /// Under way.
    pub running: usize,
    /// Parked until there is room.
    pub queued: usize,
    /// The most that can be under way at once.
    pub limit: usize,
    /// The time that admitted calls spent queued, in all.
    pub time_queued: Duration,
}

impl Scheduler {
    pub(crate) fn stats(&self) -> Stats {
        if self.is_inherited() {
            return Stats::default();
        }
        let totals = self.pool.totals();
        let mut stats = Stats {
            runtime: Some(self.number),
            processors: self.processors.len(),
            thread_per_task: self.is_thread_per_task(),
            polls: self.poller.upgrade().map_or(0, |poller| poller.polls()),
            stacks: (totals.made - totals.retired) as usize,
            stack_bytes: totals.bytes,
            identities_made: totals.made,
            identities_retired: totals.retired,
            unannounced: self.notes.culprits.lock().values().copied().collect(),
            ..Stats::default()
        };
        stats.unannounced.sort_by_key(|site| (Reverse(site.blocked + site.computed), site.spawn_site));
        // Ends are summed before beginnings, so that a task that moves meanwhile is never missed.
        let sum = |count: fn(&Counts) -> u64| -> u64 {
            self.processors.iter().map(|processor| count(&processor.core.lock().counts)).sum()
        };
        let (finishes, wakes) =
            (sum(|counts| counts.finishes), sum(|counts| counts.wakes) + self.injected_wakes.load(SeqCst));
        stats.tasks.spawned = sum(|counts| counts.spawns) + self.injected_spawns.load(SeqCst);
        stats.tasks.alive = (stats.tasks.spawned - finishes) as usize;
        stats.tasks.parked = ((sum(|counts| counts.parks) - wakes) as usize).min(stats.tasks.alive);

        let mut kept_permits = [0; Kind::COUNT];
        for processor in &self.processors {
            let (set, fired) = processor.timers.counts();
            stats.timers += set;
            stats.timers_fired += fired;
            let core = processor.core.lock();
            stats.queues.local.push(core.waiting());
            stats.tasks.running += usize::from(core.activity == Activity::Running);
            stats.wake_to_run.add(&core.lag);
            stats.steals += core.counts.steals;
            stats.handoffs += core.counts.handoffs;
            kept_permits.iter_mut().zip(core.permits).for_each(|(sum, kept)| *sum += usize::from(kept));
        }
        let calls = Kind::ALL.map(|kind| self.admission.stats(kind, kept_permits[kind as usize]));
        [stats.blocking, stats.files, stats.lookups, stats.compute] = calls;
        stats.queues.global = self.spawned.len() + self.woken.len();
        stats.queues.throttled = self.throttle.gate.len();
        stats.queues.stackless = self.stackless.len();

        let tasks = &mut stats.tasks;
        tasks.blocking = calls.iter().map(|calls| calls.running).sum();
        tasks.unannounced = self.strays.load(SeqCst);
        tasks.runnable =
            tasks.alive.saturating_sub(tasks.running + tasks.parked + tasks.blocking + tasks.unannounced);

        if stats.thread_per_task {
            tasks.running += std::mem::take(&mut tasks.runnable);
        }

        let roster = self.idle.roster();
        let (idle, census) = (roster.resting(), self.threads.census());
        stats.idle_processors = self.idle.processors();
        drop(roster);
        let running = (stats.processors - stats.idle_processors).min(census.workers - idle);
        stats.threads = ThreadStats {
            total: census.total(),
            running,
            blocked: census.workers - idle - running,
            idle,
            helpers: census.helpers,
            monitor: 1,
            peak: census.peak,
            max: self.config.max_threads,
        };
        stats
    }
}
