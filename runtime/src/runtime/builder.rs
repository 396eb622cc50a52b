//! A runtime's settings, and how they are checked against each other.

use super::Runtime;
use super::settings::{self, Setting, check_stack_size};
use crate::scheduler::diagnostics::{self, Stall, StallHook};
use crate::scheduler::{Config, Kind, SERVICE_THREADS};
use std::io;
use std::sync::Arc;
use std::time::Duration;

const MAX_PROCESSORS: usize = 4096;
/// The kernel's own ceiling on thread ids.
const MAX_THREADS: usize = 1 << 22;
const DEFAULT_MAX_THREADS: usize = 10_000;
/// Threads under the cap that cannot be processors': the service threads, and one for each kind of call.
const OVERHEAD: usize = SERVICE_THREADS + Kind::COUNT;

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
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it builds"]
pub struct Builder {
    processors: Option<usize>,
    max_threads: Option<usize>,
    keep_alive: Duration,
    stack_size: Option<usize>,
    call_limits: [usize; Kind::COUNT],
    on_stall: StallHook,
    sched_trace: Option<Duration>,
    thread_per_task: Option<bool>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            processors: None,
            max_threads: None,
            keep_alive: Duration::from_secs(10),
            stack_size: None,
            call_limits: [usize::MAX; Kind::COUNT],
            on_stall: StallHook::default(),
            sched_trace: None,
            thread_per_task: None,
        }
    }
}

impl Builder {
    /// How many tasks run at once, from 1 to 4,096. The default is `GREENROOM_PROCESSORS`, or else
    /// the number of CPUs that the process's affinity and CPU quotas allow, but at most half of
    /// [`max_threads`](Self::max_threads), so that a small cap leaves room for blocking calls.
    pub fn processors(self, processors: usize) -> Self {
        Self { processors: Some(processors), ..self }
    }

    /// The most threads that the runtime ever owns. The default is `GREENROOM_MAX_THREADS`, or else
    /// 10,000.
    ///
    /// It must be at least six more than the processors: one for the monitor, one to make and
    /// retire thread identities, and one for each of the four kinds of blocking call.
    pub fn max_threads(self, max_threads: usize) -> Self {
        Self { max_threads: Some(max_threads), ..self }
    }

    /// How long a spare thread or a spare stack is kept. The default is ten seconds.
    pub fn thread_keep_alive(self, keep_alive: Duration) -> Self {
        Self { keep_alive, ..self }
    }

    /// The size of each task's stack in bytes, from 32 KiB to 1 GiB. The default is a thread's:
    /// `RUST_MIN_STACK`, brought into that range, or else 2 MiB.
    ///
    /// Only the pages that a task touches cost memory, with their page tables. A smaller stack saves
    /// on those, which counts with hundreds of thousands of tasks.
    pub fn stack_size(self, stack_size: usize) -> Self {
        Self { stack_size: Some(stack_size), ..self }
    }

    /// The most [`blocking`](crate::blocking) calls at once. By default, all that the cap allows.
    pub fn max_blocking_calls(self, limit: usize) -> Self {
        self.limit(Kind::Blocking, limit)
    }

    /// The most file system calls at once. By default, all that the cap allows.
    pub fn max_file_calls(self, limit: usize) -> Self {
        self.limit(Kind::File, limit)
    }

    /// The most host name look-ups at once. By default, all that the cap allows.
    pub fn max_lookups(self, limit: usize) -> Self {
        self.limit(Kind::Lookup, limit)
    }

    /// The most [`compute`](crate::compute) calls at once. By default, and at most, one for each
    /// processor.
    pub fn max_compute_calls(self, limit: usize) -> Self {
        self.limit(Kind::Compute, limit)
    }

    /// Gives each task an OS thread of its own, behind the same API. The default is
    /// `GREENROOM_THREAD_PER_TASK`. It is also what happens where thread identities cannot be had.
    ///
    /// Tasks then count against [`max_threads`](Self::max_threads), and spawning fails when there is no
    /// room, as std's does when the OS refuses a thread.
    pub fn thread_per_task(self, enabled: bool) -> Self {
        Self { thread_per_task: Some(enabled), ..self }
    }

    /// Calls `hook` with each [`Stall`], in place of the report on standard error. It runs on a thread
    /// of its own, and should not wait for tasks: they may be what is stuck.
    pub fn on_stall(self, hook: impl Fn(&Stall) + Send + Sync + 'static) -> Self {
        Self { on_stall: StallHook(Arc::new(hook)), ..self }
    }

    /// Prints a line of [`Stats`](crate::Stats) to standard error at this interval; zero is never. The
    /// default is `GREENROOM_SCHEDTRACE`: milliseconds, or `on` for every second.
    pub fn sched_trace(self, interval: Duration) -> Self {
        Self { sched_trace: Some(interval), ..self }
    }

    fn limit(mut self, kind: Kind, limit: usize) -> Self {
        self.call_limits[kind as usize] = limit;
        self
    }

    /// Starts the runtime. An error of kind [`InvalidInput`](io::ErrorKind::InvalidInput) names the
    /// setting that is wrong and what is allowed.
    pub fn build(self) -> io::Result<Runtime> {
        Runtime::start(self.check()?)
    }

    fn check(self) -> io::Result<Config> {
        let processors = Setting::find("processors", self.processors, "GREENROOM_PROCESSORS");
        let processors = processors.map(|setting| setting.within(1..=MAX_PROCESSORS, "")).transpose()?;

        let least = processors.unwrap_or(1);
        let reason = format!(
            " ({least} for processors, 1 for the monitor, 1 for thread identities, {} for blocking calls)",
            Kind::COUNT
        );
        let max_threads = Setting::find("max_threads", self.max_threads, "GREENROOM_MAX_THREADS")
            .map_or(Ok(DEFAULT_MAX_THREADS), |setting| {
                setting.within(least + OVERHEAD..=MAX_THREADS, &reason)
            })?;

        let limit_names = ["max_blocking_calls", "max_file_calls", "max_lookups", "max_compute_calls"];
        for (name, limit) in limit_names.into_iter().zip(self.call_limits) {
            Setting::given(name, limit.min(MAX_THREADS)).within(1..=MAX_THREADS, "")?;
        }
        Ok(Config {
            processors: processors.unwrap_or_else(|| {
                settings::usable_cpus().min(max_threads - OVERHEAD).min(max_threads / 2).min(MAX_PROCESSORS)
            }),
            max_threads,
            keep_alive: self.keep_alive,
            stack_size: check_stack_size(self.stack_size.unwrap_or_else(settings::default_stack_size))?,
            call_limits: self.call_limits,
            thread_per_task: self
                .thread_per_task
                .map_or_else(|| settings::switch("GREENROOM_THREAD_PER_TASK"), Ok)?,
            diagnostics: diagnostics::Settings {
                on_stall: self.on_stall,
                sched_trace: self
                    .sched_trace
                    .map_or_else(|| settings::interval("GREENROOM_SCHEDTRACE"), Ok)
                    .map(|interval| Some(interval).filter(|interval| !interval.is_zero()))?,
                timeline: settings::trace_file("GREENROOM_TRACE"),
                dump_on_sigquit: settings::switch("GREENROOM_SIGQUIT")?,
            },
        })
    }
}
