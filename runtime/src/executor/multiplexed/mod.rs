//! The M:N executor. `docs/architecture.md` gives the picture.
//!
//! - A **processor** is the right to run tasks, with its run queue and timers. There is a fixed number.
//! - A **worker** is an OS thread. It runs tasks while it owns a processor.
//! - A **shard** is up to eight processors with one poller, one inbox and one idle list.
//! - A **run** lasts from when a task gets a processor until it stops.
//!
//! No two locks are held at once, but for the shards' idle lists.

// What is shared.
mod idle;
mod pool;
mod processor;
mod run_queue;
mod scheduler;
mod stackless;

// What a worker does.
mod enqueue;
mod handoff;
mod interface;
mod search;
mod steal;
mod switch;
mod worker;

// What the monitor does.
mod convoy;
mod duties;
mod reclaim;
mod recruit;
mod retake;
mod trim;

#[cfg(all(test, not(loom)))]
mod contention;
#[cfg(all(test, loom))]
mod models;
#[cfg(all(test, not(loom)))]
mod simulation;

pub(super) use duties::start;
