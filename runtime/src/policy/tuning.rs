//! Every number that scheduling depends on.

use std::time::Duration;

/// How long a processor serves one line before it polls sockets and timers, and chooses again. That takes
/// about a microsecond, so it costs a busy processor 1%.
pub(crate) const TURN: Duration = Duration::from_micros(100);

/// Reading the clock costs half a switch, so a processor does it once in this many runs, or when the monitor
/// reminds it.
pub(crate) const RUNS_PER_CLOCK_READING: u64 = 64;

/// The CPU time that a task may use without stopping while others wait. It is about the kernel's own slice:
/// less would start threads for tasks that are nearly done.
pub(crate) const TIME_SLICE: Duration = Duration::from_millis(2);

/// A line is backlog if at its pace a newcomer would wait this long. It is eight time slices, so that a few long
/// requests that come together are not.
pub(crate) const MAX_AGE: Duration = TIME_SLICE.saturating_mul(8);

/// How many spawns of a task that has arrived from outside count as arrivals too. It covers an accept loop and a
/// request's fan-out, and later arrivals wait for them. With what its children inherit, that is at most 22 tasks,
/// three generations deep.
pub(crate) const FRESH_SPAWNS: u8 = 8;

/// Calls that a task may make without waiting before it lets others run. Yielding then costs under 1 ns a call.
pub(crate) const BUDGET: u8 = 128;

/// What a task loses to cache misses when it moves to another core.
pub(crate) const MIGRATION_COST: Duration = Duration::from_micros(1);

/// What a theft costs both sides: the search, and contention for what the stolen tasks share with the rest.
pub(crate) const THEFT_COST: Duration = Duration::from_micros(8);

/// About how long a sleeping thread takes to wake. So it is how long a searcher spins before it sleeps, and how
/// long tasks must run before one that they wake is worth a thread.
pub(crate) const WAKE_COST: Duration = Duration::from_micros(25);

/// A blocking call that lasts this long is worth a hand-off, which wakes one thread and puts one to sleep.
pub(crate) const SLOW_CALL: Duration = Duration::from_micros(40);

/// How often the monitor looks at busy processors. It bounds the wait behind a task that blocks unannounced,
/// for under 1% of a core.
pub(crate) const MONITOR_TICK: Duration = Duration::from_millis(1);

/// A block that is no passing contention. Its worker loses the processor even if nothing waits, so that the
/// monitor can sleep.
pub(crate) const LONG_BLOCK: Duration = Duration::from_millis(10);

/// Threads that may compute without a processor, for each processor, before bulk work is held. Two keep every
/// core busy while one is replaced.
pub(crate) const COMPUTING_PER_PROCESSOR: usize = 2;

/// Processors that share a poller, an inbox and an idle list. It bounds both the contention for each of those
/// and the timers that a resting worker watches.
pub(crate) const SHARD_SIZE: usize = 8;

/// Spare fibers that a processor keeps, so that only one spawn in 32 can reach the shared pool.
pub(crate) const SPARE_FIBERS: usize = 64;
