//! A worker's own loop: what it does between turns, looking for work, and resting when there is none.

use super::idle::{Assignment, Rest, shard_of};
use super::processor::Activity;
use super::scheduler::Scheduler;
use super::steal::Thief;
use super::worker::Worker;
use crate::executor::base::{Phase, Runnable};
use crate::policy::Line;
use crate::policy::steal::{self, Backoff};
use crate::policy::tuning::{MIGRATION_COST, TIME_SLICE, TURN, WAKE_COST};
use crate::record::contain_panic;
use crate::record::trace::{self, TraceEvent};
use crate::sys::thread;
use crate::time::{self, earlier};
use std::panic::Location;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{hint, mem};

/// How often a thread that is only staying for its child processes looks at them.
const CHILD_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Search<'a> {
    worker: &'a Worker,
    scheduler: &'a Scheduler,
    is_searching: bool,
    /// It is a spare worker that has not yet rested.
    is_arriving: bool,
    woken: Vec<Waker>,
    thief: Thief<Runnable>,
    backoff: Backoff,
    last_victim: usize,
    random: fastrand::Rng,
    last_poll: Instant,
    last_balance: Instant,
}

/// How a round of searching ended.
enum Found {
    Task(Runnable),
    /// This processor has tasks that are not worth moving.
    Declined(usize),
    Nothing,
}

/// The body of a worker thread. It starts out searching if it has a processor, and else as a spare.
pub(super) fn run(worker: &Worker, processor: Option<usize>) {
    let mut search = Search::new(worker, processor);
    while let Some(runnable) = search.next_task() {
        worker.execute(runnable);
        if worker.step_aside_if_altered() {
            while search.stays_for_children() {
                std::thread::sleep(CHILD_INTERVAL);
            }
            return;
        }
    }
}

impl<'a> Search<'a> {
    /// A worker that is given a processor already counts as searching.
    pub(super) fn new(worker: &'a Worker, processor: Option<usize>) -> Self {
        let now = worker.now();
        drop(processor.map(|processor| worker.adopt(processor, now)));
        Self {
            worker,
            scheduler: &worker.scheduler,
            is_searching: processor.is_some(),
            is_arriving: processor.is_none(),
            woken: Vec::new(),
            thief: Thief::new(),
            backoff: Backoff::default(),
            last_victim: 0,
            random: fastrand::Rng::with_seed(worker.host.thread.0 as u64),
            last_poll: now,
            last_balance: now,
        }
    }

    /// A child process with a parent-death signal would die with the thread.
    fn stays_for_children(&self) -> bool {
        self.scheduler.shared.phase() < Phase::Stopped && thread::has_children()
    }

    /// Rests until there is one. `None` if the thread should exit.
    #[inline]
    pub(super) fn next_task(&mut self) -> Option<Runnable> {
        loop {
            if let Some(runnable) = self.find_work() {
                self.end_search();
                return Some(runnable);
            }
            self.rest()?;
        }
    }

    fn find_work(&mut self) -> Option<Runnable> {
        if let Some(task) = self.worker.deferred.take() {
            return Some(Runnable::Start(task));
        }
        let mut state = self.worker.state()?;
        // A searcher has just been given the processor, perhaps because a socket or a timer is due.
        if !self.is_searching
            && !state.queue.turn_is_over(|| self.worker.now())
            && let Some(runnable) = state.queue.pop(self.scheduler.hold())
        {
            return Some(runnable);
        }
        let now = self.worker.now();
        state.queue.end_turn(now);
        let is_busy = state.queue.waiting(self.scheduler.hold()) > 0;
        drop(state);
        self.collect(self.worker.shard(), now, self.is_searching || now >= self.last_poll + TURN);
        if is_busy && now >= self.last_balance + TIME_SLICE {
            self.balance(now);
        }
        self.begin_turn(now).or_else(|| self.search())
    }

    /// Picks the first task of a new turn.
    fn begin_turn(&mut self, now: Instant) -> Option<Runnable> {
        let (mut state, hold) = (self.worker.state()?, self.scheduler.hold());
        state.queue.begin_turn(now, hold);
        let mut oldest = None;
        if state.queue.oldest_is_due(hold) {
            drop(state);
            let own = self.worker.last_processor();
            self.as_thief(|thief| thief.take_oldest(&own.view));
            let Some(regained) = self.worker.state() else {
                self.keep_stolen(self.worker.processor.get());
                return None;
            };
            state = regained;
            oldest = state.queue.pop_oldest(&mut self.thief.stolen);
        }
        let runnable = oldest.or_else(|| state.queue.pop(hold))?;
        let wants_help = !self.is_searching && state.queue.waiting(hold) > 0;
        drop(state);
        // Those that have just been collected, or have moved between lines, have called nobody.
        if wants_help {
            self.worker.notify();
        }
        Some(runnable)
    }

    /// Queues what has arrived in a shard. Unless it is to `poll`, only this processor's own timers count.
    fn collect(&mut self, shard: usize, now: Instant, poll: bool) {
        if poll {
            self.last_poll = now;
            if self.worker.pollers[shard].has_sources() {
                self.worker.pollers[shard].poll(&mut self.woken);
            }
            self.expire_timers(shard, now);
        } else {
            self.worker.last_processor().timers.expire(now, &mut self.woken);
        }
        self.dispatch(now);
        self.empty_inbox(shard);
    }

    fn expire_timers(&mut self, shard: usize, now: Instant) {
        for processor in &self.scheduler.processors[self.scheduler.idle.members(shard)] {
            processor.timers.expire(now, &mut self.woken);
        }
    }

    /// Wakes what timers and sockets have yielded.
    fn dispatch(&mut self, now: Instant) {
        if !self.woken.is_empty() {
            self.worker.dispatching.set(Some(time::nanos(now)));
            self.woken.drain(..).for_each(|waker| contain_panic(|| waker.wake()));
            self.worker.dispatching.set(None);
        }
    }

    /// Takes all of it, since a newcomer cannot pass a crowd until that is in a line.
    fn empty_inbox(&self, shard: usize) {
        let retried = self.scheduler.stackless.pop().map(|task| (Line::Ready, Runnable::Start(task)));
        for (line, runnable) in self.scheduler.take_injected(shard).chain(retried) {
            self.worker.queue(line, runnable);
        }
    }

    /// Evens out its lines with those of one other processor, and serves that one's shard, which may have no
    /// thread to do so.
    fn balance(&mut self, now: Instant) {
        self.last_balance = now;
        let (own, other) =
            (self.worker.last_processor(), self.random.usize(..self.scheduler.processors.len()));
        if other == self.worker.processor.get() {
            return;
        }
        if shard_of(other) != self.worker.shard() {
            self.collect(shard_of(other), now, true);
        }
        if self.scheduler.idle.is_idle(other) {
            self.take_from(other, |_, theirs| steal::half(theirs));
        } else {
            self.take_from(other, |line, theirs| steal::to_balance(line, own.view.len(line), theirs));
        }
        self.keep_stolen(other);
    }

    /// Stealing can run other crates' destructors, which may block or panic. So meanwhile the worker does not count
    /// as searching, and the monitor may take its processor as it would from a task.
    #[track_caller]
    fn as_thief(&mut self, steal: impl FnOnce(&mut Thief<Runnable>)) {
        let Some(mut state) = self.worker.state() else { return };
        state.begin_run(Location::caller());
        drop(state);
        if self.is_searching {
            self.scheduler.idle.end_search();
        }
        contain_panic(|| steal(&mut self.thief));
        if self.is_searching {
            self.scheduler.idle.begin_search();
        }
        match self.worker.state() {
            Some(mut state) => state.activity = Activity::Scheduling,
            None => self.worker.handle.stuck.store(None),
        }
    }

    fn take_from(&mut self, victim: usize, share: impl Fn(Line, usize) -> usize) {
        let (victim, hold) = (&self.scheduler.processors[victim], self.scheduler.hold());
        self.as_thief(|thief| thief.take(&victim.view, hold, share, || victim.state.lock()));
    }

    fn keep_stolen(&mut self, victim: usize) {
        let (worker, stolen) = (self.worker, &mut self.thief.stolen);
        if stolen.is_empty() {
            return;
        }
        trace::note(|| (worker.host.thread, TraceEvent::Steal { from: victim }));
        let Some(mut state) = worker.state() else {
            return stolen.drain(..).for_each(|(line, runnable)| worker.queue(line, runnable));
        };
        state.steals += stolen.len() as u64;
        state.queue.accept(stolen);
    }

    fn search(&mut self) -> Option<Runnable> {
        self.worker.state()?;
        self.is_searching = self.is_searching || self.scheduler.idle.try_begin_search();
        if !self.is_searching {
            return None;
        }
        if let Some(pause) = self.backoff.pause(time::now()) {
            self.watch(self.last_victim, pause);
        }
        loop {
            self.worker.state()?;
            match self.spin() {
                Found::Task(runnable) => return Some(runnable),
                Found::Declined(victim) if self.watch(victim, TURN) => {}
                _ => return None,
            }
        }
    }

    /// Looks for work for as long as it would take to be woken for it, unless others need the core.
    fn spin(&mut self) -> Found {
        let (scheduler, began) = (self.scheduler, self.worker.now());
        let (idle, mut now, mut found) = (&scheduler.idle, began, Found::Nothing);
        loop {
            self.collect(self.worker.shard(), now, now == began);
            idle.shards_from(self.worker.shard()).skip(1).for_each(|shard| self.empty_inbox(shard));
            if let Some(runnable) = self.begin_turn(now) {
                return Found::Task(runnable);
            }
            let load = |victim: usize| scheduler.processors[victim].view.load(scheduler.hold());
            let victims = idle.occupied(self.random.usize(..scheduler.processors.len()));
            let victim = victims.map(|victim| (victim, load(victim))).find(|(_, load)| load.waiting() > 0);
            if victim.is_none() && idle.awake() <= 1 {
                return found;
            }
            let pause_end = time::now() + MIGRATION_COST;
            while time::now() < pause_end {
                hint::spin_loop();
            }
            if let Some((victim, before)) = victim {
                let after = load(victim);
                if !steal::is_worth_stealing(before, after) {
                    found = if after.queued > 0 { Found::Declined(victim) } else { found };
                } else if let Some(runnable) = self.steal(victim) {
                    return Found::Task(runnable);
                }
            }
            now = self.worker.now();
            if now >= began + WAKE_COST || idle.awake() > scheduler.shared.config.cores {
                return found;
            }
        }
    }

    fn steal(&mut self, victim: usize) -> Option<Runnable> {
        self.take_from(victim, |_, theirs| steal::half(theirs));
        if self.thief.stolen.is_empty() {
            self.scheduler.processors[victim].state.lock().queue.give_next(&mut self.thief.stolen);
        }
        let tasks = self.thief.stolen.len();
        self.keep_stolen(victim);
        let now = self.worker.now();
        let runnable = self.begin_turn(now)?;
        self.last_victim = victim;
        self.backoff.note_theft(tasks, now);
        Some(runnable)
    }

    /// Sleeps for a `pause` in which `victim` calls nobody: resting would only have its next spawn or wake summon
    /// this worker back. Returns false at once if another watches it.
    pub(super) fn watch(&mut self, victim: usize, pause: Duration) -> bool {
        let is_watched = &self.scheduler.processors[victim].is_watched;
        if is_watched.swap(true, Relaxed) {
            return false;
        }
        self.end_search();
        let until = earlier(Some(time::now() + pause), self.scheduler.earliest_timer(self.worker.shard()));
        self.scheduler.idle.during_watch(|| self.worker.handle.parker.park(until));
        self.scheduler.idle.begin_search();
        self.is_searching = true;
        is_watched.store(false, Relaxed);
        true
    }

    /// Whoever queued a task during the search left it to us to call the next searcher.
    fn end_search(&mut self) {
        if mem::take(&mut self.is_searching) {
            self.scheduler.idle.end_search();
            self.scheduler.notify_if_work_waits(self.worker.shard());
        }
    }

    /// Gives up the processor and waits for another. `None` if the thread should exit.
    fn rest(&mut self) -> Option<()> {
        let (worker, scheduler, shard) = (self.worker, self.scheduler, self.worker.shard());
        let poller = &worker.pollers[shard];
        let has_tasks = worker.state().map(|mut state| state.disown(time::now()));
        let mut list = scheduler.idle.list(shard);
        has_tasks.into_iter().for_each(|has_tasks| list.put_processor(worker.processor.get(), has_tasks));
        if mem::take(&mut self.is_searching) {
            scheduler.idle.end_search();
        }
        let mut extra_stay = Duration::ZERO;
        let assignment = loop {
            let rest = list.add_worker(&worker.handle, extra_stay);
            drop(list);
            if mem::take(&mut self.is_arriving) {
                scheduler.arriving_workers.fetch_sub(1, SeqCst);
                scheduler.shared.bell.ring();
            }
            // It may leave a spare thread or fiber, a held task, or a timer that nobody polls for.
            scheduler.shared.bell.note_change();
            let rest = rest?;
            scheduler.notify_if_work_waits(shard);
            scheduler.earliest_timer(shard).into_iter().for_each(|deadline| poller.wake_by(deadline));
            if rest == Rest::Asleep {
                match self.sleep() {
                    Assignment::Exit if self.stays_for_children() => {
                        (list, extra_stay) = (scheduler.idle.list(shard), CHILD_INTERVAL);
                        continue;
                    }
                    assignment => break assignment,
                }
            }

            poller.wait(&mut self.woken);
            self.last_poll = worker.now();
            self.expire_timers(shard, self.last_poll);
            list = scheduler.idle.list(shard);
            list.end_polling();
            if let Some(assignment) = worker.handle.take_assignment() {
                drop(list);
                break assignment;
            }
            if !self.woken.is_empty() {
                let processor = list.take_processor();
                drop(list);
                scheduler.shared.bell.note_change();
                self.take_up(processor, self.last_poll);
                return Some(());
            }
        };
        let Assignment::Search(processor) = assignment else { return None };
        self.is_searching = true;
        self.take_up(Some(processor), worker.now());
        Some(())
    }

    /// Starts on `processor`, if it got one, with what it has found in the poller.
    fn take_up(&mut self, processor: Option<usize>, now: Instant) {
        drop(processor.map(|processor| self.worker.adopt(processor, now)));
        self.dispatch(now);
        let wants_help = |waiting, runs_are_long| waiting > 1 || waiting == 1 && runs_are_long;
        if self.worker.state().is_some_and(|state| {
            wants_help(state.queue.waiting(self.scheduler.hold()), state.queue.runs_are_long())
        }) {
            self.worker.notify();
        }
    }

    fn sleep(&self) -> Assignment {
        loop {
            if let Some(assignment) = self.worker.handle.take_assignment() {
                return assignment;
            }
            self.worker.handle.parker.park(None);
        }
    }
}
