//! The monitor's loop. It ticks while a processor is busy, and sleeps when none is.
//!
//! It waits on nothing that a task can hold, and runs no user code, so it goes on whatever tasks do.

use super::Scheduler;
use super::diagnostics::Observer;
use super::reclaim::Reclaimer;
use super::recruit::Recruiter;
use super::retake::Watch;
use super::shutdown::{Phase, Teardown};
use super::trim::Trimmer;
use crate::futex_table::Courier;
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
    crate::identity::reset_float_modes();
    Courier::during(&scheduler.idle.monitor, |deliver_wakes| watch_over(scheduler, poller, deliver_wakes));
}

fn watch_over(scheduler: &Arc<Scheduler>, poller: &Poller, deliver_wakes: &dyn Fn()) {
    let mut watch = Watch::new(scheduler.processors.len());
    let (mut recruiter, mut reclaimer, mut trimmer) =
        (Recruiter::default(), Reclaimer::default(), Trimmer::default());
    let mut teardown = Teardown::new(scheduler);
    let mut observer = Observer::new();
    let mut tick = LONGEST_TICK;
    loop {
        let now = Instant::now();
        scheduler.idle.roster().monitor_begins_look();
        let hurried = scheduler.hurry.swap(false, Relaxed);
        deliver_wakes();
        let next_recruit = recruiter.work(scheduler, now);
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
        let next_chore = match phase {
            Phase::Running => {
                earlier(observer.look(scheduler, unattended, now), trimmer.work(scheduler, now))
            }
            Phase::Cancelling | Phase::Unwinding => None,
            Phase::Stopped => (!Teardown::resume_stragglers(scheduler)).then(|| now + LONGEST_TICK),
        };

        tick = if hurried || watch.is_alert(now) { SHORTEST_TICK } else { (tick * 2).min(LONGEST_TICK) };
        let next_look = now + tick;
        let workers_leaving = scheduler.threads.reap();
        let quiet = scheduler.idle.processors() == scheduler.processors.len() || phase == Phase::Stopped;
        let next_reclaim = reclaimer.work(scheduler, quiet, next_look);
        let deserted = phase == Phase::Stopped && scheduler.threads.census().workers == 0;
        if deserted && reclaimer.is_done(scheduler) && teardown.finish(scheduler) {
            return;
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
            scheduler.idle.monitor.park([next_recruit, next_reclaim, next_chore].into_iter().flatten().min());
        } else {
            scheduler.idle.monitor.park(Some(next_look));
        }
    }
}
