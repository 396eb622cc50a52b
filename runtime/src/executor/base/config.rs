//! A runtime's settings, as the builder has checked them.

use std::path::PathBuf;
use std::time::Duration;

/// Threads that are not workers: the monitor, and one helper.
pub(crate) const SERVICE_THREADS: usize = 2;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub processors: usize,
    /// The CPUs that the process may use.
    pub cores: usize,
    pub max_threads: usize,
    pub keep_alive: Duration,
    pub stack_size: usize,
    pub thread_per_task: bool,
    pub call_limits: [usize; CallKind::COUNT],

    // For the diagnostics.
    pub sched_trace: Option<Duration>,
    pub timeline: Option<PathBuf>,
    pub dump_on_sigquit: bool,
}

/// A kind of call that holds a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallKind {
    Blocking,
    File,
    Lookup,
    Compute,
}

impl CallKind {
    pub(crate) const COUNT: usize = 4;
    pub(crate) const ALL: [Self; Self::COUNT] = [Self::Blocking, Self::File, Self::Lookup, Self::Compute];

    pub(crate) fn name(self) -> &'static str {
        ["blocking", "file", "look-up", "compute"][self as usize]
    }
}
