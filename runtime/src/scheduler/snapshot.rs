//! What a runtime is doing, counted on request so that running it shares no counter.

use super::Scheduler;
use super::admission::Kind;
use super::processor::{Activity, Counts};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// A snapshot of a runtime, from [`stats`](crate::stats).
///
/// The runtime does not pause for it, so under load the figures can disagree by the few tasks that
/// changed state meanwhile.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// How many tasks can run at once.
    pub processors: usize,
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
    /// Stacks, each with a thread identity, in use or spare.
    pub stacks: usize,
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
    /// Threads that are making or retiring a thread identity.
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
        let mut stats =
            Stats { processors: self.processors.len(), stacks: self.pool.len(), ..Stats::default() };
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
            stats.timers += processor.timers.len();
            let core = processor.core.lock();
            stats.queues.local.push(core.waiting());
            stats.tasks.running += usize::from(core.activity == Activity::Running);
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
