//! The monitor's loop. It ticks while a processor is busy, and sleeps when none is.
//!
//! It waits on nothing that a task can hold, and runs no user code, so it goes on whatever tasks do.

use super::Scheduler;
use super::diagnostics::Observer;
use super::reclaim::Reclaimer;
use super::retake::Watch;
use super::shutdown::{Phase, Teardown};
use crate::sys;
use crate::sys::clock::earlier;
use greenroom_netpoll::Poller;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const SHORTEST_TICK: Duration = Duration::from_micros(20);
const LONGEST_TICK: Duration = Duration::from_millis(1);

pub(super) fn run(scheduler: &Arc<Scheduler>, poller: &Poller) {
    sys::thread::disable_timer_slack();
    sys::thread::prefer_short_turns();
    let mut watch = Watch::new(scheduler.processors.len());
    let mut reclaimer = Reclaimer::default();
    let mut teardown = Teardown::new(scheduler);
    let mut observer = Observer::new();
    let mut tick = LONGEST_TICK;
    loop {
        let now = Instant::now();
        scheduler.idle.roster().monitor_begins_look();
        let hurried = scheduler.hurry.swap(false, Relaxed);
        teardown.advance(scheduler, poller, now);
        let phase = scheduler.phase();
        if phase < Phase::Stopped {
            scheduler.stackless.open();
            watch.look(scheduler, poller, now);
        }
        let unattended = phase < Phase::Stopped
            && scheduler.idle.wants_searcher()
            && (scheduler.has_work() || scheduler.lacks_poller(poller));
        if unattended {
            scheduler.notify();
        }
        let next_observation =
            if phase == Phase::Running { observer.look(scheduler, unattended, now) } else { None };

        tick = if hurried || watch.is_alert(now) { SHORTEST_TICK } else { (tick * 2).min(LONGEST_TICK) };
        let next_look = now + tick;
        let workers_leaving = scheduler.threads.reap();
        let quiet = scheduler.idle.processors() == scheduler.processors.len() || phase == Phase::Stopped;
        let next_reclaim = reclaimer.work(scheduler, quiet, next_look);
        if phase == Phase::Stopped && scheduler.threads.census().workers == 0 && reclaimer.is_done(scheduler)
        {
            return teardown.finish(scheduler);
        }

        let tasks_held = scheduler.throttle.gate.len() + scheduler.stackless.len() > 0;
        let may_sleep = match phase {
            Phase::Running => {
                quiet && !unattended && !tasks_held && scheduler.idle.roster().let_monitor_sleep()
            }
            Phase::Cancelling | Phase::Unwinding => false,
            Phase::Stopped => true,
        };
        if may_sleep && !workers_leaving {
            scheduler.idle.monitor.park(earlier(next_reclaim, next_observation));
        } else {
            scheduler.idle.monitor.park(Some(next_look));
        }
    }
}
