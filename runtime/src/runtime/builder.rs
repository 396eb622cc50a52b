//! Choosing a runtime's settings.

use super::owner::Runtime;
use crate::executor::CallKind;
use crate::inspect::{Stall, StallHook};
use crate::launch::Settings;
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// Settings for a [`Runtime`]. A setting made here wins over its environment variable.
///
/// A variable that switches something takes `1`, `on`, `true` or `yes`, and `0`, `off`, `false` or `no`, in
/// any case. A set-user-id or set-group-id program, or one with file capabilities, ignores every
/// `GREENROOM_` variable.
///
/// ```
/// use std::time::Duration;
///
/// let runtime = greenroom::Runtime::builder()
///     .processors(4)
///     .max_threads(512)
///     .thread_keep_alive(Duration::from_secs(60))
///     .stack_size(256 << 10)
///     .build()?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a builder does nothing until it builds"]
pub struct Builder(Settings);

impl Runtime {
    /// Settings for a new runtime.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// How many tasks run at once, from 1 to 4,096. The default is `GREENROOM_PROCESSORS`, or else
    /// the number of CPUs that the process's affinity and CPU quotas allow, but at most half of
    /// [`max_threads`](Self::max_threads), so that a small cap leaves room for blocking calls.
    pub fn processors(self, processors: usize) -> Self {
        Self(Settings { processors: Some(processors), ..self.0 })
    }

    /// The most threads that the runtime ever owns. The default is `GREENROOM_MAX_THREADS`, or else
    /// 10,000.
    ///
    /// It must be at least six more than the processors: one for the monitor, one to make and
    /// retire thread identities, and one for each of the four kinds of blocking call.
    pub fn max_threads(self, max_threads: usize) -> Self {
        Self(Settings { max_threads: Some(max_threads), ..self.0 })
    }

    /// How long a spare thread or a spare stack is kept. The default is ten seconds.
    pub fn thread_keep_alive(self, keep_alive: Duration) -> Self {
        Self(Settings { keep_alive, ..self.0 })
    }

    /// The size of each task's stack in bytes, from 32 KiB to 1 GiB. The default is a thread's:
    /// `RUST_MIN_STACK`, brought into that range, or else 2 MiB.
    ///
    /// Only the pages that a task touches cost memory, with their page tables. A smaller stack saves
    /// on those, which counts with hundreds of thousands of tasks.
    pub fn stack_size(self, stack_size: usize) -> Self {
        Self(Settings { stack_size: Some(stack_size), ..self.0 })
    }

    /// The most [`blocking`](crate::blocking) calls at once. By default, all that the cap allows.
    pub fn max_blocking_calls(self, limit: usize) -> Self {
        self.limit(CallKind::Blocking, limit)
    }

    /// The most file system calls at once. By default, all that the cap allows.
    pub fn max_file_calls(self, limit: usize) -> Self {
        self.limit(CallKind::File, limit)
    }

    /// The most host name look-ups at once. By default, all that the cap allows.
    pub fn max_lookups(self, limit: usize) -> Self {
        self.limit(CallKind::Lookup, limit)
    }

    /// The most [`compute`](crate::compute) calls at once. By default, and at most, one for each
    /// processor.
    pub fn max_compute_calls(self, limit: usize) -> Self {
        self.limit(CallKind::Compute, limit)
    }

    /// Gives each task an OS thread of its own, behind the same API. The default is
    /// `GREENROOM_THREAD_PER_TASK`. It is also what happens where thread identities cannot be had.
    ///
    /// Tasks then count against [`max_threads`](Self::max_threads), and spawning fails when there is no
    /// room, as std's does when the OS refuses a thread.
    pub fn thread_per_task(self, enabled: bool) -> Self {
        Self(Settings { thread_per_task: Some(enabled), ..self.0 })
    }

    /// Calls `hook` with each [`Stall`], in place of the report on standard error. It runs on a thread
    /// of its own, and should not wait for tasks: they may be what is stuck.
    pub fn on_stall(self, hook: impl Fn(&Stall) + Send + Sync + 'static) -> Self {
        Self(Settings { on_stall: StallHook(Arc::new(hook)), ..self.0 })
    }

    /// Prints a line of [`Stats`](crate::Stats) to standard error at this interval; zero is never. The
    /// default is `GREENROOM_SCHEDTRACE`: milliseconds, or `on` for every second.
    pub fn sched_trace(self, interval: Duration) -> Self {
        Self(Settings { sched_trace: Some(interval), ..self.0 })
    }

    fn limit(mut self, kind: CallKind, limit: usize) -> Self {
        self.0.call_limits[kind as usize] = limit;
        self
    }

    /// Starts the runtime. An error of kind [`InvalidInput`](io::ErrorKind::InvalidInput) names the
    /// setting that is wrong and what is allowed.
    pub fn build(self) -> io::Result<Runtime> {
        Runtime::start(self.0)
    }
}
