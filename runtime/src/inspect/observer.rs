//! The diagnostics that a runtime runs by itself.

use super::stall::{Detector, StallHook};
use super::stats::stats;
use super::{hooks, timeline};
use crate::executor::{Config, Executor, Observer};
use crate::sys;
use crate::time::{self, earlier};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Sets up what `config` asks for, and returns the part that the new runtime's monitor must drive.
pub(crate) fn observer(config: &Config, on_stall: StallHook) -> io::Result<Box<dyn Observer>> {
    config.timeline.iter().try_for_each(|path| timeline::record_until_exit(path))?;
    if config.dump_on_sigquit {
        hooks::dump_on_sigquit()?;
    }
    hooks::name_tasks_in_panics();
    let (stalls, started) = (Detector::new(on_stall), time::now());
    Ok(Box::new(Reporter {
        stalls,
        started,
        next_line: config.sched_trace.map(|interval| (started, interval)),
    }))
}

struct Reporter {
    stalls: Detector,
    started: Instant,
    /// When a line of `Stats` is due, and how long after that the next.
    next_line: Option<(Instant, Duration)>,
}

impl Observer for Reporter {
    fn look(
        &mut self,
        executor: &Arc<dyn Executor>,
        starved_at: Option<u64>,
        now: Instant,
    ) -> Option<Instant> {
        if let Some((due, interval)) = self.next_line.filter(|(due, _)| *due <= now) {
            let elapsed = (now - self.started).as_millis();
            sys::offer_to_stderr(format_args!("SCHED {elapsed}ms: {}", stats(&**executor)));
            // After a pause, such as a stopped process, the missed lines are not made up.
            let next = due.checked_add(interval).filter(|&next| next > now).or(now.checked_add(interval));
            self.next_line = next.map(|next| (next, interval));
        }
        earlier(self.next_line.map(|(due, _)| due), self.stalls.look(executor, starved_at, now))
    }
}
