//! A runtime's settings, and how they are checked against each other.

use super::setting::{self, Setting, check_stack_size};
use crate::executor::{CallKind, Config, SERVICE_THREADS};
use crate::inspect::StallHook;
use std::io;
use std::time::Duration;

const MAX_PROCESSORS: usize = 4096;
/// The kernel's own ceiling on thread ids.
const MAX_THREADS: usize = 1 << 22;
const DEFAULT_MAX_THREADS: usize = 10_000;
/// Threads under the cap that cannot be processors': the service threads, and one for each kind of call.
const OVERHEAD: usize = SERVICE_THREADS + CallKind::COUNT;

/// As `runtime::Builder` describes them. `None` leaves one to the environment.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub processors: Option<usize>,
    pub max_threads: Option<usize>,
    pub keep_alive: Duration,
    pub stack_size: Option<usize>,
    pub call_limits: [usize; CallKind::COUNT],
    pub on_stall: StallHook,
    pub sched_trace: Option<Duration>,
    pub thread_per_task: Option<bool>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            processors: None,
            max_threads: None,
            keep_alive: Duration::from_secs(10),
            stack_size: None,
            call_limits: [usize::MAX; CallKind::COUNT],
            on_stall: StallHook::default(),
            sched_trace: None,
            thread_per_task: None,
        }
    }
}

impl Settings {
    pub(super) fn check(&self) -> io::Result<Config> {
        let processors = Setting::find("processors", self.processors, "GREENROOM_PROCESSORS");
        let processors = processors.map(|setting| setting.within(1..=MAX_PROCESSORS, "")).transpose()?;

        let least = processors.unwrap_or(1);
        let reason = format!(
            " ({least} for processors, 1 for the monitor, 1 for thread identities, {} for blocking calls)",
            CallKind::COUNT
        );
        let max_threads = Setting::find("max_threads", self.max_threads, "GREENROOM_MAX_THREADS")
            .map_or(Ok(DEFAULT_MAX_THREADS), |setting| {
                setting.within(least + OVERHEAD..=MAX_THREADS, &reason)
            })?;

        let limit_names = ["max_blocking_calls", "max_file_calls", "max_lookups", "max_compute_calls"];
        for (name, limit) in limit_names.into_iter().zip(self.call_limits) {
            Setting::given(name, limit.min(MAX_THREADS)).within(1..=MAX_THREADS, "")?;
        }
        let cores = setting::usable_cpus();
        Ok(Config {
            cores,
            processors: processors.unwrap_or_else(|| {
                cores.min(max_threads - OVERHEAD).min(max_threads / 2).min(MAX_PROCESSORS)
            }),
            max_threads,
            keep_alive: self.keep_alive,
            stack_size: check_stack_size(self.stack_size.unwrap_or_else(setting::default_stack_size))?,
            call_limits: self.call_limits,
            thread_per_task: self
                .thread_per_task
                .map_or_else(|| setting::switch("GREENROOM_THREAD_PER_TASK"), Ok)?,
            sched_trace: self
                .sched_trace
                .map_or_else(|| setting::interval("GREENROOM_SCHEDTRACE"), Ok)
                .map(|interval| Some(interval).filter(|interval| !interval.is_zero()))?,
            timeline: setting::trace_file("GREENROOM_TRACE"),
            dump_on_sigquit: setting::switch("GREENROOM_SIGQUIT")?,
        })
    }
}
