//! A processor is the right to run tasks, with the queues that go with it.
//!
//! One lock covers all of a processor. That lets the monitor take it from running code, lets a
//! thief take half a queue in one copy, and orders the sleep protocol in `idle.rs` without a fence.

use super::admission::Kind;
use super::diagnostics::Lag;
use super::fiber::{Exit, Ready};
use super::idle::Seat;
use super::job::{Job, Site};
use super::reclaim::shrink_if_sparse;
use super::record::Awaited;
use super::timers::Timers;
use crate::sys::Lock;
use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Picks between rounds of chores: timers, the injectors and the netpoller.
const PICKS_PER_CHORES: u32 = 64;
/// Picks in a row from the next-task slots, before the queues get a turn.
const MAX_STREAK: u32 = 32;
/// How often a chain of joins may begin its streak afresh while only its own tree is queued.
const MAX_EXTENSIONS: u8 = 24;
/// How much of the queue is looked at to tell that.
const KIN_SAMPLE: usize = 256;
/// Siblings that run one after another, for each turn that their joiner takes.
const MAX_BATCH: u8 = 64;
/// The most that one steal takes from a queue, which bounds the time under the victim's lock.
const MAX_STOLEN: usize = 1024;

pub(super) enum Runnable {
    Start(Arc<Job>),
    Resume(Ready),
}

impl Runnable {
    #[inline]
    pub(super) fn site(&self) -> Site {
        match self {
            Self::Start(job) => job.site(),
            Self::Resume(fiber) => fiber.site(),
        }
    }

    pub(super) fn waited_for_lock(&self) -> bool {
        let Self::Resume(fiber) = self else { return false };
        matches!(
            fiber.record.parking().cause.awaited,
            Awaited::Mutex | Awaited::ReadLock | Awaited::WriteLock | Awaited::Futex
        )
    }

    pub(super) fn was_made_to_yield(&self) -> bool {
        matches!(self, Self::Resume(fiber) if fiber.record.made_to_yield.load(Relaxed))
    }

    /// Whether it is a second entry for a job that has started.
    #[inline]
    fn is_stale(&self) -> bool {
        matches!(self, Self::Start(job) if job.is_claimed())
    }
}

#[derive(Default)]
pub(super) struct Processor {
    pub core: Lock<Core>,
    pub timers: Timers,
}

impl Processor {
    /// Gives back the room that a burst took.
    pub(super) fn shrink(&self) {
        let mut core = self.core.lock();
        shrink_if_sparse(&mut core.events);
        shrink_if_sparse(&mut core.queue);
        drop(core);
        self.timers.shrink();
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Activity {
    /// In the runtime's own code, or without an owner. The monitor leaves it alone.
    #[default]
    Scheduling,
    Running,
    /// In a call that announced itself with `blocking`.
    Blocking,
}

/// Running totals. Each is kept where it is cheapest, so only sums over processors mean anything.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub spawns: u64,
    pub finishes: u64,
    pub parks: u64,
    pub wakes: u64,
    pub steals: u64,
    pub handoffs: u64,
}

#[derive(Default)]
pub(super) struct Core {
    pub owner: Option<Arc<Seat>>,
    pub activity: Activity,
    /// The running task's spawn site.
    pub site: Option<Site>,
    /// Stretches of task code begun. If it stands still, the processor is stuck.
    pub slices: u64,
    /// Blocking calls begun, likewise.
    pub calls: u64,
    /// The address of the latest one's `Pace`.
    pub call_pace: usize,
    /// The monitor saw it twice.
    pub call_overdue: bool,
    /// How many more lone wake-ups should call an idle processor. The monitor tops it up when tasks
    /// here run long; between quick ones, the call would cost more than the wait.
    pub eagerness: u8,
    pub spares: Vec<Ready>,
    pub permits: [bool; Kind::COUNT],
    pub counts: Counts,
    pub lag: Lag,

    /// The next-task slots: an unstarted child that the running task joins, and then the task that it
    /// woke last. They run first, while their data is warm.
    joined: Option<Arc<Job>>,
    woken: Option<Ready>,
    /// How many more unstarted tasks at the front of `queue` may go before `woken`.
    batch: u8,
    streak: u32,
    extensions: u8,
    /// Tasks woken from outside: by a socket, a timer or another thread. They take turns with
    /// `queue`, so that a backlog of computation does not make them late.
    events: VecDeque<Runnable>,
    queue: VecDeque<Runnable>,
    events_first: bool,
    served_event_last: bool,
    picks_until_chores: u32,
}

/// What was seen waiting: jobs to start, and the keys of fibers to resume.
#[derive(Default)]
pub(super) struct Listing {
    pub jobs: Vec<Arc<Job>>,
    pub fibers: HashSet<usize>,
}

impl Listing {
    pub(super) fn add(&mut self, runnable: &Runnable) {
        match runnable {
            Runnable::Start(job) => self.jobs.push(Arc::clone(job)),
            Runnable::Resume(fiber) => _ = self.fibers.insert(fiber.key),
        }
    }
}

/// What a thief carries off.
#[derive(Default)]
pub(super) struct Loot {
    events: Vec<Runnable>,
    queue: Vec<Runnable>,
}

impl Core {
    #[inline(always)]
    pub(super) fn is_owned_by(&self, seat: &Arc<Seat>) -> bool {
        self.owner.as_ref().is_some_and(|owner| Arc::ptr_eq(owner, seat))
    }

    /// Takes the processor from its owner, who finds out at its next use of it.
    pub(super) fn disown(&mut self) {
        self.owner = None;
        self.activity = Activity::Scheduling;
        while let Some(next) = self.take_next() {
            self.queue.push_front(next);
        }
    }

    #[inline(always)]
    pub(super) fn begin_slice(&mut self, site: Site) {
        self.activity = Activity::Running;
        self.site = Some(site);
        self.slices += 1;
    }

    /// Entries outside the next-task slots. Their arrival has called an idle processor.
    #[inline]
    pub(super) fn queued(&self) -> usize {
        self.events.len() + self.queue.len()
    }

    #[inline]
    pub(super) fn waiting(&self) -> usize {
        self.queued() + usize::from(self.joined.is_some()) + usize::from(self.woken.is_some())
    }

    #[inline]
    pub(super) fn push(&mut self, runnable: Runnable) {
        self.queue.push_back(runnable);
    }

    #[inline]
    pub(super) fn push_event(&mut self, fiber: Ready) {
        self.events.push_back(Runnable::Resume(fiber));
    }

    pub(super) fn queues(&mut self) -> [&mut VecDeque<Runnable>; 2] {
        [&mut self.events, &mut self.queue]
    }

    /// Has these run before all that is queued.
    pub(super) fn push_first(&mut self, runnables: Vec<Runnable>) {
        runnables.into_iter().rev().for_each(|runnable| self.events.push_front(runnable));
        (self.events_first, self.served_event_last) = (true, false);
    }

    /// Returns whether that pushed another out to the queue.
    #[inline(always)]
    pub(super) fn push_woken(&mut self, fiber: Ready) -> bool {
        let Some(displaced) = self.woken.replace(fiber) else { return false };
        self.displace(Runnable::Resume(displaced));
        true
    }

    #[inline(never)]
    fn displace(&mut self, runnable: Runnable) {
        self.push(runnable);
    }

    /// Runs an unstarted job next, so that a spawn tree unfolds depth first. Its first entry stays
    /// in whichever queue has it, and is skipped there. Returns whether that pushed another out.
    #[inline]
    pub(super) fn promote(&mut self, job: Arc<Job>) -> bool {
        let is_job = |entry: &Runnable| matches!(entry, Runnable::Start(other) if Arc::ptr_eq(other, &job));
        while self.queue.back().is_some_and(|entry| is_job(entry) || entry.is_stale()) {
            self.queue.pop_back();
        }
        // Those behind it are most likely its siblings, which the joiner would switch to one by one.
        self.batch = 0;
        if self.queue.front().is_some_and(is_job) {
            self.queue.pop_front();
            self.batch = MAX_BATCH;
        }
        self.joined.replace(job).map(|displaced| self.displace(Runnable::Start(displaced))).is_some()
    }

    fn take_next(&mut self) -> Option<Runnable> {
        self.woken.take().map(Runnable::Resume).or_else(|| self.joined.take().map(Runnable::Start))
    }

    #[inline]
    pub(super) fn spend_eagerness(&mut self) -> bool {
        let eager = self.eagerness > 0;
        self.eagerness -= u8::from(eager);
        eager
    }

    #[inline]
    pub(super) fn chores_due(&self) -> bool {
        self.picks_until_chores == 0
    }

    /// The monitor's reminder that time has passed, however few the picks.
    pub(super) fn tick(&mut self) {
        self.batch = 0;
        // Reminders that a worker slept through, for want of a core, count as one.
        if std::mem::take(&mut self.picks_until_chores) > 0 {
            self.streak = self.streak.saturating_add(MAX_STREAK / 4);
        }
    }

    pub(super) fn chores_done(&mut self) {
        self.picks_until_chores = PICKS_PER_CHORES;
        self.events_first = !self.served_event_last;
        if self.events_first && !self.events.is_empty() {
            self.streak = MAX_STREAK;
        }
    }

    #[inline(always)]
    fn streak_is_over(&self) -> bool {
        self.streak >= MAX_STREAK && self.waiting() > 1
    }

    /// The usual case of `pick`: the woken task, if it is its turn.
    #[inline(always)]
    pub(super) fn pick_woken(&mut self, after: Exit) -> Option<Ready> {
        if self.joined.is_some() || self.streak_is_over() {
            return None;
        }
        let fiber = self.woken.take()?;
        self.picks_until_chores = self.picks_until_chores.saturating_sub(1);
        // Passing between a joiner and its child is limited by `tick` alone. Each break lets another
        // branch of a spawn tree start, and hold stacks.
        self.streak = self.streak.saturating_add(u32::from(after != Exit::Finished));
        self.batch = 0;
        self.lag.about_to_run(&fiber.record);
        Some(fiber)
    }

    /// After a task from `site` has ended: the next of its batch, if it was in one.
    #[inline(always)]
    pub(super) fn pick_sibling(&mut self, site: Site) -> Option<Runnable> {
        let is_sibling =
            |entry: &Runnable| matches!(entry, Runnable::Start(job) if std::ptr::eq(job.site(), site));
        if self.batch == 0 || self.joined.is_some() || !self.queue.front().is_some_and(is_sibling) {
            return None;
        }
        self.batch -= 1;
        self.picks_until_chores = self.picks_until_chores.saturating_sub(1);
        self.queue.pop_front()
    }

    /// What to run after a task that stopped for the reason `after`.
    #[inline(always)]
    pub(super) fn pick(&mut self, after: Exit) -> Option<Runnable> {
        if self.streak_is_over() {
            self.extend_or_break_streak(after);
        }
        if let Some(fiber) = self.pick_woken(after) {
            return Some(Runnable::Resume(fiber));
        }
        self.picks_until_chores = self.picks_until_chores.saturating_sub(1);
        let picked = self.joined.take().map(Runnable::Start).or_else(
            #[inline(always)]
            || self.pop_queued(),
        );
        if let Some(Runnable::Resume(fiber)) = &picked {
            self.lag.about_to_run(&fiber.record);
        }
        picked
    }

    /// Tasks from a chain of joins' own spawn site are most likely the other branches of its tree. They
    /// can wait longer, or a tree with slow leaves would unfold breadth first.
    #[cold]
    fn extend_or_break_streak(&mut self, after: Exit) {
        let joiner = self.woken.as_ref().filter(|_| after == Exit::Finished);
        let chain = self.joined.as_ref().map(|job| job.site()).or(joiner.map(|fiber| fiber.site()));
        let only_kin_wait = |site: Site| {
            let queued = self.queue.iter().take(KIN_SAMPLE).map(Runnable::site);
            let mut waiting = self.woken.iter().map(|fiber| fiber.site()).chain(queued);
            self.events.is_empty() && waiting.all(|other| std::ptr::eq(other, site))
        };
        if self.extensions < MAX_EXTENSIONS && chain.is_some_and(only_kin_wait) {
            (self.streak, self.extensions) = (0, self.extensions + 1);
        } else {
            while let Some(overdue) = self.take_next() {
                self.push(overdue);
            }
        }
    }

    #[inline(always)]
    fn pop_queued(&mut self) -> Option<Runnable> {
        (self.streak, self.extensions, self.batch) = (0, 0, 0);
        loop {
            self.served_event_last = !self.events.is_empty() && (self.events_first || self.queue.is_empty());
            let picked =
                if self.served_event_last { self.events.pop_front() } else { self.queue.pop_front() };
            if !picked.as_ref().is_some_and(Runnable::is_stale) {
                return picked;
            }
        }
    }

    /// Moves the older half of each queue to `loot`, or else the next task.
    pub(super) fn give_half(&mut self, loot: &mut Loot) {
        if self.queued() == 0 {
            loot.queue.extend(self.take_next());
        }
        for (from, to) in [(&mut self.events, &mut loot.events), (&mut self.queue, &mut loot.queue)] {
            to.extend(from.drain(..from.len().div_ceil(2).min(MAX_STOLEN)));
        }
    }

    pub(super) fn take_loot(&mut self, loot: &mut Loot) {
        self.counts.steals += (loot.events.len() + loot.queue.len()) as u64;
        self.events.extend(loot.events.drain(..));
        self.queue.extend(loot.queue.drain(..));
    }

    pub(super) fn list(&self, listing: &mut Listing) {
        listing.jobs.extend(self.joined.clone());
        listing.fibers.extend(self.woken.as_ref().map(|fiber| fiber.key));
        self.events.iter().chain(&self.queue).for_each(|runnable| listing.add(runnable));
    }

    pub(super) fn take_all(&mut self) -> Vec<Runnable> {
        self.disown();
        self.events.drain(..).chain(self.queue.drain(..)).collect()
    }
}
