//! Ways to see into a runtime. The scheduler knows of them only through a fiber's `Record`, the
//! timeline's `note`, and the monitor's call to `Observer::look`.

mod backtrace;
mod deadlock;
mod dump;
mod hooks;
mod lag;
mod snapshot;
mod stall;
pub(super) mod timeline;
mod timeline_file;

pub use dump::{Dump, TaskSnapshot, TaskState};
pub use hooks::dump_on_sigquit;
pub use lag::Histogram;
pub use snapshot::{CallStats, QueueStats, SiteStats, Stats, TaskStats, ThreadStats};
pub(crate) use stall::StallHook;
pub use stall::{Stall, StallKind};
pub use timeline::Timeline;

pub(super) use hooks::{enrol, for_each_runtime};
pub(super) use lag::Lag;

use super::Scheduler;
use super::idle::Stray;
use super::job::Site;
use crate::sys::clock::earlier;
use crate::sys::{self, Lock};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// What the builder and the environment have asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub on_stall: StallHook,
    pub sched_trace: Option<Duration>,
    pub timeline: Option<PathBuf>,
    pub dump_on_sigquit: bool,
}

/// A runtime's share of the diagnostics.
#[derive(Default)]
pub(super) struct Notes {
    /// A task has parked on a lock or a join, or taken on a deadline, since the last search began.
    dependencies_changed: AtomicBool,
    /// Written by the monitor, as it catches tasks holding a thread.
    culprits: Lock<HashMap<Site, SiteStats>>,
}

impl Notes {
    #[inline]
    pub(super) fn note_dependency(&self) {
        // Read first, so that the line stays shared between cores.
        if !self.dependencies_changed.load(Relaxed) {
            self.dependencies_changed.store(true, Relaxed);
        }
    }

    pub(super) fn note_culprit(&self, spawn_site: Site, caught: Stray) {
        let mut culprits = self.culprits.lock();
        let counts = culprits.entry(spawn_site).or_insert(SiteStats { spawn_site, blocked: 0, computed: 0 });
        *(if caught == Stray::Blocked { &mut counts.blocked } else { &mut counts.computed }) += 1;
    }
}

/// The monitor's side of the diagnostics.
pub(super) struct Observer {
    stalls: stall::Detector,
    started: Instant,
    next_line: Option<Instant>,
}

impl Observer {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self { stalls: stall::Detector::default(), started: now, next_line: Some(now) }
    }

    /// Returns when it must be called again, even if the runtime stays idle. `unattended` says that
    /// work waits for a thread.
    pub(super) fn look(
        &mut self,
        scheduler: &Arc<Scheduler>,
        unattended: bool,
        now: Instant,
    ) -> Option<Instant> {
        let interval = scheduler.config.diagnostics.sched_trace;
        self.next_line = self.next_line.zip(interval).and_then(|(due, interval)| {
            if due > now {
                return Some(due);
            }
            let elapsed = (now - self.started).as_millis();
            sys::offer_to_stderr(format_args!("SCHED {elapsed}ms: {}", scheduler.stats()));
            // After a pause, such as a stopped process, the missed lines are not made up.
            due.checked_add(interval).filter(|&next| next > now).or(now.checked_add(interval))
        });
        earlier(self.next_line, self.stalls.look(scheduler, unattended, now))
    }
}
