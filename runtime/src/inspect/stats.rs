//! What a runtime is doing, counted on request so that running it shares no counter.

use crate::executor::{CallKind, CallStats, Executor, TaskStats};
use crate::record::Histogram;
use std::cmp::Reverse;
use std::fmt;
use std::num::NonZeroU64;
use std::panic::Location;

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

/// Queue lengths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Each processor's own.
    pub local: Vec<usize>,
    /// Tasks that were spawned or woken by threads without a processor.
    pub global: usize,
    /// Tasks held back while many compute, so that they do not get a thread each.
    pub throttled: usize,
    /// Tasks that wait because the OS refused a stack.
    pub stackless: usize,
}

pub(crate) fn stats(executor: &dyn Executor) -> Stats {
    let shared = executor.shared();
    if shared.is_inherited() {
        return Stats::default();
    }
    let (snapshot, stacks, census) =
        (executor.snapshot(), executor.registry().totals(), shared.threads.census());
    let [blocking, files, lookups, compute] = CallKind::ALL.map(|kind| shared.admission.stats(kind));
    let site = |(spawn_site, [blocked, computed]): (_, [u64; 2])| SiteStats { spawn_site, blocked, computed };
    let mut unannounced = Vec::from_iter(snapshot.unannounced.into_iter().map(site));
    unannounced.sort_by_key(|site| (Reverse(site.blocked + site.computed), site.spawn_site));
    let idle = snapshot.idle_threads.min(census.workers);
    let running = (shared.config.processors - snapshot.idle_processors).min(census.workers - idle);
    Stats {
        runtime: Some(shared.number),
        processors: shared.config.processors,
        thread_per_task: shared.config.thread_per_task,
        idle_processors: snapshot.idle_processors,
        tasks: snapshot.tasks,
        threads: ThreadStats {
            total: census.total(),
            running,
            blocked: census.workers - idle - running,
            idle,
            helpers: census.helpers,
            monitor: 1,
            peak: census.peak,
            max: shared.config.max_threads,
        },
        queues: QueueStats {
            local: snapshot.local_queues,
            global: snapshot.global_queue,
            throttled: snapshot.throttled,
            stackless: snapshot.stackless,
        },
        blocking,
        files,
        lookups,
        compute,
        steals: snapshot.steals,
        handoffs: snapshot.handoffs,
        timers: snapshot.timers,
        timers_fired: snapshot.timers_fired,
        polls: snapshot.polls,
        stacks: (stacks.made - stacks.retired) as usize,
        stack_bytes: stacks.bytes,
        identities_made: stacks.made,
        identities_retired: stacks.retired,
        wake_to_run: snapshot.wake_to_run,
        unannounced,
    }
}
