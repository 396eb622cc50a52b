//! Starting the executor, and the order of the monitor's work for it.

use super::reclaim::Reclaimer;
use super::recruit::Recruiter;
use super::retake::Retaker;
use super::scheduler::{Pollers, Scheduler};
use super::search;
use super::trim::Trimmer;
use crate::executor::base::monitor::{self, Duties, Outlook, Stop};
use crate::executor::base::{Config, Executor, Observer, Phase, Role, Runnable};
use crate::policy::tuning::{MONITOR_TICK, SHARD_SIZE, SLOW_CALL};
use crate::time::{self, earlier};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

/// Starts the monitor, and a worker for each processor.
pub(in crate::executor) fn start(
    config: Config,
    observer: Box<dyn Observer>,
) -> io::Result<Arc<dyn Executor>> {
    let shards = 0..config.processors.div_ceil(SHARD_SIZE);
    let pollers = shards.map(|_| monitor::open_poller()).collect::<io::Result<Pollers>>()?;
    let scheduler = Scheduler::new(config, &pollers);
    let recruiter = Recruiter::new(&scheduler, &pollers);
    let for_monitor = Arc::clone(&scheduler);
    monitor::start(scheduler.share(), move || Supervisor::new(for_monitor, pollers), observer)?;
    for processor in
        (0..scheduler.processors.len()).filter(|_| scheduler.shared.threads.reserve(Role::Worker))
    {
        recruiter
            .start(move |worker| search::run(worker, Some(processor)))
            .inspect_err(|_| _ = scheduler.shared.begin_shutdown(Duration::ZERO))?;
    }
    Ok(scheduler)
}

struct Supervisor {
    scheduler: Arc<Scheduler>,
    pollers: Pollers,
    retaker: Retaker,
    recruiter: Recruiter,
    reclaimer: Reclaimer,
    trimmer: Trimmer,
    tick: Duration,
}

impl Supervisor {
    fn new(scheduler: Arc<Scheduler>, pollers: Pollers) -> Self {
        let (retaker, recruiter) =
            (Retaker::new(scheduler.processors.len()), Recruiter::new(&scheduler, &pollers));
        let (reclaimer, trimmer) = Default::default();
        Self { scheduler, pollers, retaker, recruiter, reclaimer, trimmer, tick: MONITOR_TICK }
    }

    /// Summons workers for what no running one will see to. Returns whether there was any.
    fn attend(&self) -> bool {
        let (scheduler, idle) = (&self.scheduler, &self.scheduler.idle);
        let mut unattended = scheduler.notify_if_work_waits(0);
        for shard in idle.shards() {
            if idle.has_processor_in(shard) && scheduler.lacks_polling(shard, &self.pollers[shard]) {
                unattended = true;
                scheduler.summon(shard, |_| true);
            }
        }
        unattended
    }
}

impl Duties for Supervisor {
    fn look(&mut self, now: Instant) -> Outlook {
        let scheduler = &*self.scheduler;
        let (shared, phase) = (&scheduler.shared, scheduler.shared.phase());
        let hurried = scheduler.hurry.load(Relaxed) && scheduler.hurry.swap(false, Relaxed);
        let mut unattended = false;
        if phase < Phase::Stopped {
            scheduler.stackless.allow_retry();
            self.retaker.look(scheduler, &self.pollers, now);
            unattended = self.attend();
        }
        let next_recruit = self.recruiter.work(now);
        let next_chore = match phase {
            Phase::Running => self.trimmer.work(scheduler, now),
            Phase::Cancelling | Phase::Unwinding => None,
            Phase::Stopped => self.recruiter.resume_stragglers(now),
        };

        // A call must be seen twice to be known as slow.
        let is_urgent = hurried || self.retaker.follows_a_block(now);
        self.tick = if is_urgent { SLOW_CALL / 2 } else { (self.tick * 2).min(MONITOR_TICK) };
        let is_idle = scheduler.idle.processors() == scheduler.processors.len();
        let next_reclaim =
            self.reclaimer.work(scheduler, is_idle || phase == Phase::Stopped, now + self.tick);

        let is_busy = !is_idle || unattended || scheduler.hold() || scheduler.stackless.len() > 0;
        let is_starved =
            unattended && is_idle && shared.threads.census().workers >= shared.threads.worker_limit();
        let runs = || scheduler.processors.iter().map(|processor| processor.view.load(true).runs).sum();
        Outlook {
            next_tick: is_busy.then(|| now + self.tick),
            next_chore: earlier(next_recruit, earlier(next_reclaim, next_chore)),
            starved_at: is_starved.then(runs),
        }
    }

    fn is_done(&self) -> bool {
        self.reclaimer.is_done(&self.scheduler)
    }
}

impl Stop for Supervisor {
    fn halt(&self) -> Vec<Runnable> {
        let Scheduler { idle, processors, .. } = &*self.scheduler;
        idle.shards().for_each(|shard| idle.list(shard).stop());
        for processor in processors {
            processor.state.lock().disown(time::now());
        }
        for shard in idle.shards() {
            while let Some(sleeper) = { idle.list(shard).dismiss() } {
                sleeper.parker.unpark();
            }
            self.pollers[shard].interrupt();
        }
        self.scheduler.take_all_queued()
    }

    fn abandon(&self, queued: Vec<Runnable>) {
        let mut woken = Vec::new();
        self.pollers.iter().for_each(|poller| poller.shut_down(&mut woken));
        woken.into_iter().for_each(Waker::wake);
        queued.into_iter().for_each(|runnable| self.scheduler.abandon(runnable));
    }
}
