//! Taking a processor from a worker that is stuck in task code. This is greenroom's preemption:
//! the task keeps its thread, and the kernel shares out the cores.

use super::convoy::Convoy;
use super::idle::{WorkerHandle, has_spare_worker, shard_of};
use super::processor::Activity;
use super::scheduler::{Pollers, Scheduler};
use crate::policy::ComputeLimit;
use crate::policy::retake::{Probe, Run, Stuck};
use crate::policy::steal::{self, Load};
use crate::policy::tuning::{MONITOR_TICK, SLOW_CALL, TIME_SLICE};
use crate::record::Site;
use crate::sys::thread::KernelThread;
use crate::time;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// What the monitor remembers between looks.
pub(super) struct Retaker {
    monitor: KernelThread,
    progress: Vec<Progress>,
    /// The workers that have lost their processor unawares.
    stuck: VecDeque<Arc<WorkerHandle>>,
    next_review: Instant,
    limit: ComputeLimit,
    convoy: Convoy,
    /// When a task in the way was last caught in the kernel.
    last_block: Option<Instant>,
}

/// A processor's latest run and call, and when each was first seen.
#[derive(Clone, Copy)]
struct Progress {
    load: Load,
    run: (u64, Instant),
    call: (u64, Instant),
    /// The worker's CPU time when the run was first looked into.
    cpu_baseline: Option<Duration>,
    /// Whether the run has been counted against its spawn site.
    is_counted: bool,
}

/// A processor that has been in one run since an earlier look.
struct Suspect {
    processor: usize,
    worker: Arc<WorkerHandle>,
    site: Site,
    in_slow_call: bool,
}

impl Retaker {
    /// Call it as the monitor.
    pub(super) fn new(processors: usize) -> Self {
        let now = time::now();
        Self {
            monitor: KernelThread::current(),
            progress: vec![
                Progress {
                    load: Load::default(),
                    run: (0, now),
                    call: (0, now),
                    cpu_baseline: None,
                    is_counted: false
                };
                processors
            ],
            stuck: VecDeque::new(),
            next_review: now,
            limit: ComputeLimit::new(processors),
            convoy: Convoy::default(),
            last_block: None,
        }
    }

    /// Whether a task has just been caught in the kernel, so that more are likely.
    pub(super) fn follows_a_block(&self, now: Instant) -> bool {
        self.last_block.is_some_and(|time| now < time + 2 * MONITOR_TICK)
    }

    pub(super) fn look(&mut self, scheduler: &Scheduler, pollers: &Pollers, now: Instant) {
        self.review_stuck(now);
        self.apply_limits(scheduler, now);
        let mut has_work = None;
        for processor in scheduler.idle.occupied(0) {
            let load = scheduler.processors[processor].view.load(scheduler.hold());
            if steal::is_worth_stealing(mem::replace(&mut self.progress[processor].load, load), load) {
                scheduler.notify(shard_of(processor));
            }
            let Some(suspect) = self.observe(scheduler, processor, now) else { continue };
            let (idle, shard) = (&scheduler.idle, shard_of(processor));
            let (poller, next_timer) = (&pollers[shard], scheduler.earliest_timer(shard));
            let shard_waits = if idle.has_processor_in(shard) {
                // The owner was to fire its own timers, and has not told the poller of them.
                next_timer.into_iter().for_each(|deadline| poller.wake_by(deadline));
                false
            } else {
                next_timer.is_some_and(|deadline| deadline <= now)
                    || poller.has_sources() && poller.has_events()
            };
            let is_in_the_way = shard_waits
                || idle.processors() == 0
                    && !scheduler.processors[processor].is_watched.load(Relaxed)
                    && (load.has_next || *has_work.get_or_insert_with(|| scheduler.has_work()));
            self.judge(scheduler, pollers, suspect, is_in_the_way, now);
        }
    }

    /// A task that blocked may go on to compute, and the other way round. Asking the kernel costs as much as
    /// starting a thread, so it is asked about one at a time.
    fn review_stuck(&mut self, now: Instant) {
        self.stuck.retain(|worker| worker.stuck.load().is_some());
        if now >= self.next_review
            && let Some(worker) = self.stuck.pop_front()
        {
            self.next_review = now + MONITOR_TICK / 2;
            if let (Some(was), Ok(runnable)) = (worker.stuck.load(), worker.thread.is_runnable()) {
                let is = if runnable { Stuck::Computing } else { Stuck::Blocked };
                _ = worker.stuck.compare_exchange(Some(was), Some(is));
            }
            self.stuck.push_back(worker);
        }
    }

    fn apply_limits(&mut self, scheduler: &Scheduler, now: Instant) {
        let computing =
            self.stuck.iter().filter(|worker| worker.stuck.load() == Some(Stuck::Computing)).count();
        let hold = self.limit.update(computing, now);
        if hold != scheduler.hold() {
            scheduler.hold.store(hold, Relaxed);
        }
        self.convoy.update(scheduler, self.stuck.len() - computing, now);
        if self.stuck.len() != scheduler.stuck.load(Relaxed) {
            scheduler.stuck.store(self.stuck.len(), Relaxed);
        }
    }

    fn observe(&mut self, scheduler: &Scheduler, processor: usize, now: Instant) -> Option<Suspect> {
        let seen = &mut self.progress[processor];
        if scheduler.idle.is_idle(processor) {
            return None;
        }
        let mut state = scheduler.processors[processor].state.lock();
        state.queue.tick();
        let is_same_run = state.queue.runs() == seen.run.0;
        if !is_same_run {
            *seen =
                Progress { run: (state.queue.runs(), now), cpu_baseline: None, is_counted: false, ..*seen };
        }
        if state.calls.begun != seen.call.0 {
            seen.call = (state.calls.begun, now);
        }
        let in_slow_call = state.activity == Activity::Blocking && now - seen.call.1 >= SLOW_CALL;
        state.calls.was_seen_slow |= in_slow_call;
        if !is_same_run || state.activity == Activity::Scheduling {
            return None;
        }
        Some(Suspect { processor, worker: state.owner.clone()?, site: state.site?, in_slow_call })
    }

    fn judge(
        &mut self,
        scheduler: &Scheduler,
        pollers: &Pollers,
        suspect: Suspect,
        is_in_the_way: bool,
        now: Instant,
    ) {
        let (processor, follows_a_block) = (suspect.processor, self.follows_a_block(now));
        let seen = &mut self.progress[processor];
        let cpu_time = if suspect.in_slow_call { Duration::ZERO } else { suspect.worker.thread.cpu_time() };
        let cpu_time = cpu_time.saturating_sub(*seen.cpu_baseline.get_or_insert(cpu_time));
        let slice =
            self.limit.time_slice(|| cpu_time >= TIME_SLICE && has_spare_worker(&scheduler.idle.all_lists()));
        let run =
            Run { age: now - seen.run.1, has_used_slice: cpu_time >= slice, is_in_the_way, follows_a_block };
        if !run.deserves_a_look() {
            return;
        }
        let mut stuck = None;
        if !suspect.in_slow_call {
            let mut probe = Kernel { scheduler, thread: suspect.worker.thread };
            let Some(diagnosis) = run.diagnose(&mut probe) else { return };
            if !mem::replace(&mut seen.is_counted, true) {
                scheduler.caught.lock().entry(suspect.site).or_default()[diagnosis as usize] += 1;
            }
            if !run.loses_processor(diagnosis) {
                return;
            }
            stuck = Some(diagnosis);
        }

        let mut state = scheduler.processors[processor].state.lock();
        let is_unchanged = state.queue.runs() == seen.run.0 && state.is_owned_by(&suspect.worker);
        match state.activity {
            // Its permit accounts for it.
            Activity::Blocking if is_unchanged => stuck = None,
            Activity::Running if is_unchanged && stuck.is_some() => {}
            _ => return,
        }
        suspect.worker.stuck.store(stuck);
        state.owner = None;
        drop(state);

        self.stuck.extend(stuck.map(|_| suspect.worker));
        if stuck == Some(Stuck::Blocked) {
            self.convoy.caught_blocked(scheduler, processor, now);
        }
        if stuck != Some(Stuck::Computing) && is_in_the_way {
            self.last_block = Some(now);
        }
        // Before the processor's next worker picks a task.
        self.apply_limits(scheduler, now);
        let state = scheduler.processors[processor].state.lock();
        scheduler.hand_off(processor, state, &pollers[shard_of(processor)], self.monitor);
    }
}

struct Kernel<'a> {
    scheduler: &'a Scheduler,
    thread: KernelThread,
}

impl Probe for Kernel<'_> {
    fn is_runnable(&mut self) -> Option<bool> {
        self.thread.is_runnable().ok()
    }

    /// The lock may be `malloc`'s or the kernel's.
    fn may_wait_for_preempted(&mut self) -> bool {
        let Scheduler { idle, processors, .. } = self.scheduler;
        let polling = idle.shards().filter_map(|shard| idle.list(shard).polling().cloned());
        let owners = idle.occupied(0).filter_map(|index| processors[index].state.lock().owner.clone());
        // The holder may have had its turn, and let go, while the others were looked at.
        owners.chain(polling).any(|worker| worker.thread.waits_for_core()) || self.is_runnable() == Some(true)
    }
}
