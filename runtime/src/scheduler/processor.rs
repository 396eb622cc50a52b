//! A processor is the right to run tasks, with the queues that go with it.
//!
//! One lock covers all of a processor. That lets the monitor take it from running code, lets a
//! thief take half a queue in one copy, and orders the sleep protocol in `idle.rs` without a fence.

use super::admission::Kind;
use super::diagnostics::Lag;
use super::fiber::{Exit, Ready};
use super::idle::Seat;
use super::job::{Job, Site};
use super::timers::Timers;
use crate::sys::Lock;
use std::collections::VecDeque;
use std::sync::Arc;

/// Picks between rounds of chores: timers, the injectors and the netpoller.
const PICKS_PER_CHORES: u32 = 64;
/// Picks in a row from the next-task slot, before the queues get a turn.
const MAX_STREAK: u32 = 32;
/// How often a chain of joins may begin its streak afresh while only its own tree is queued.
const MAX_EXTENSIONS: u8 = 24;
/// How much of the queue is looked at to tell that.
const KIN_SAMPLE: usize = 256;
/// Queue capacity that an idle processor keeps.
const IDLE_CAPACITY: usize = 4096;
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

    /// For the next task: whether the turn passes between a joiner and its child.
    #[inline]
    fn continues_join(&self, after: Exit) -> bool {
        after == Exit::Finished || matches!(self, Self::Start(_))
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
    /// The monitor saw the current blocking call twice.
    pub call_overdue: bool,
    /// How many more lone wake-ups should call an idle processor. The monitor tops it up when tasks
    /// here run long; between quick ones, the call would cost more than the wait.
    pub eagerness: u8,
    pub spares: Vec<Ready>,
    pub permits: [bool; Kind::COUNT],
    pub counts: Counts,
    pub lag: Lag,

    /// The task that the running one woke or joined last. It runs next, while its data is warm.
    next: Option<Runnable>,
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
        if let Some(next) = self.next.take() {
            self.queue.push_front(next);
        }
    }

    pub(super) fn shrink(&mut self) {
        self.events.shrink_to(IDLE_CAPACITY);
        self.queue.shrink_to(IDLE_CAPACITY);
    }

    #[inline(always)]
    pub(super) fn begin_slice(&mut self, site: Site) {
        self.activity = Activity::Running;
        self.site = Some(site);
        self.slices += 1;
    }

    /// Entries outside the next-task slot. Their arrival has called an idle processor.
    #[inline]
    pub(super) fn queued(&self) -> usize {
        self.events.len() + self.queue.len()
    }

    #[inline]
    pub(super) fn waiting(&self) -> usize {
        self.queued() + usize::from(self.next.is_some())
    }

    #[inline]
    pub(super) fn push(&mut self, runnable: Runnable) {
        self.queue.push_back(runnable);
    }

    #[inline]
    pub(super) fn push_event(&mut self, fiber: Ready) {
        self.events.push_back(Runnable::Resume(fiber));
    }

    /// Returns whether that pushed another out to the queue.
    #[inline(always)]
    pub(super) fn push_next(&mut self, runnable: Runnable) -> bool {
        let Some(displaced) = self.next.replace(runnable) else { return false };
        self.queue.push_back(displaced);
        true
    }

    /// Runs an unstarted job next, so that a spawn tree unfolds depth first. Its first entry stays
    /// in whichever queue has it, and is skipped there.
    #[inline]
    pub(super) fn promote(&mut self, job: Arc<Job>) -> bool {
        let is_obsolete = |entry: &Runnable| matches!(entry, Runnable::Start(other) if Arc::ptr_eq(other, &job) || other.is_claimed());
        while self.queue.back().is_some_and(is_obsolete) {
            self.queue.pop_back();
        }
        self.push_next(Runnable::Start(job))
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

    /// The usual case of `pick` after a park or a yield, without a `Runnable` copied through memory.
    #[inline(always)]
    pub(super) fn pick_woken_next(&mut self) -> Option<Ready> {
        let may_continue = self.streak < MAX_STREAK || self.queued() == 0;
        if !may_continue || !matches!(self.next, Some(Runnable::Resume(_))) {
            return None;
        }
        let Some(Runnable::Resume(fiber)) = self.next.take() else { return None };
        self.picks_until_chores = self.picks_until_chores.saturating_sub(1);
        self.streak = self.streak.saturating_add(1);
        self.lag.about_to_run(&fiber.record);
        Some(fiber)
    }

    /// What to run after a task that stopped for the reason `after`.
    #[inline(always)]
    pub(super) fn pick(&mut self, after: Exit) -> Option<Runnable> {
        self.picks_until_chores = self.picks_until_chores.saturating_sub(1);
        if self.streak >= MAX_STREAK && self.queued() > 0 {
            self.extend_streak_within_tree(after);
        }
        let picked = match &self.next {
            Some(next) if self.streak < MAX_STREAK || self.queued() == 0 => {
                // Passing between a joiner and its child is limited by `tick` alone. Each break
                // lets another branch of a spawn tree start, and hold stacks.
                self.streak = self.streak.saturating_add(u32::from(!next.continues_join(after)));
                self.next.take()
            }
            _ => self.pop_queued(),
        };
        if let Some(Runnable::Resume(fiber)) = &picked {
            self.lag.about_to_run(&fiber.record);
        }
        picked
    }

    /// Tasks from the chain's own spawn site are most likely the other branches of its tree. They can
    /// wait longer, or a tree with slow leaves would unfold breadth first.
    #[cold]
    fn extend_streak_within_tree(&mut self, after: Exit) {
        let Some(next) = self.next.as_ref().filter(|next| next.continues_join(after)) else { return };
        let is_kin = |entry: &Runnable| std::ptr::eq(entry.site(), next.site());
        if self.extensions < MAX_EXTENSIONS
            && self.events.is_empty()
            && self.queue.iter().take(KIN_SAMPLE).all(is_kin)
        {
            (self.streak, self.extensions) = (0, self.extensions + 1);
        }
    }

    #[inline(always)]
    fn pop_queued(&mut self) -> Option<Runnable> {
        if let Some(overdue) = self.next.take() {
            self.queue.push_back(overdue);
        }
        (self.streak, self.extensions) = (0, 0);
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
            loot.queue.extend(self.next.take());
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

    pub(super) fn entries(&self) -> impl Iterator<Item = &Runnable> {
        self.next.iter().chain(&self.events).chain(&self.queue)
    }

    pub(super) fn take_all(&mut self) -> Vec<Runnable> {
        self.next.take().into_iter().chain(self.events.drain(..)).chain(self.queue.drain(..)).collect()
    }
}
