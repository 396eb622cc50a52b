//! A processor's waiting tasks: the policy's four lines, and a slot for the task that runs next.
//!
//! The oldest 64 of each line are in one of crossbeam's deques, where thieves take them without a lock. A deque of
//! that size never resizes, and so never pins an epoch, which would register each task's identity with
//! crossbeam's collector. Newer ones overflow into a plain queue.

use crate::policy::steal::Load;
use crate::policy::tuning::RUNS_PER_CLOCK_READING;
use crate::policy::{Freshness, Line, Turns};
use crate::sys::facade::{AtomicBool, AtomicU64, AtomicUsize, Deque, Stealer};
use crate::sys::shrink_if_sparse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{array, iter, mem};

const DEQUE_CAPACITY: usize = 64;
/// The most that a thief takes from one overflow, which bounds its time under the victim's lock.
const MAX_STOLEN: usize = 1024;

pub(super) trait Queued {
    /// What tells its parent from others, or `None` if it has started.
    fn parent(&self) -> Option<u16>;
}

/// Tasks on their way to another processor.
pub(super) type Stolen<T> = Vec<(Line, T)>;

/// The owner's side.
pub(super) struct RunQueue<T> {
    /// The task that the running one woke last. It runs first, while its data is warm.
    next: Option<T>,
    runs: u64,
    read_clock_at: u64,
    runs_before_turn: u64,
    view: Arc<View<T>>,
    turns: Turns,
    /// The ready line holds nothing but a task that has just yielded.
    has_lone_yielder: bool,
    deques: [Deque<T>; 4],
    overflows: [VecDeque<T>; 4],
}

/// What other threads can see and take without the processor's lock.
#[repr(align(128))]
pub(super) struct View<T> {
    runs: AtomicU64,
    has_next: AtomicBool,
    overflows: [AtomicUsize; 4],
    stealers: [Stealer<T>; 4],
}

impl<T: Queued> RunQueue<T> {
    pub(super) fn new(now: Instant) -> Self {
        let deques =
            Line::ALL.map(|line| if line == Line::Spawned { Deque::new_lifo() } else { Deque::new_fifo() });
        let (runs, has_next, overflows) = Default::default();
        let view = Arc::new(View {
            runs,
            has_next,
            overflows,
            stealers: array::from_fn(|line| deques[line].stealer()),
        });
        let (turns, overflows) = (Turns::new(now), Default::default());
        Self {
            next: None,
            runs: 0,
            read_clock_at: 0,
            runs_before_turn: 0,
            view,
            turns,
            has_lone_yielder: false,
            deques,
            overflows,
        }
    }

    pub(super) fn view(&self) -> &Arc<View<T>> {
        &self.view
    }

    #[inline]
    pub(super) fn len(&self, line: Line) -> usize {
        self.deques[line as usize].len() + self.overflows[line as usize].len()
    }

    /// Counts the slot, and the lines that are being served.
    pub(super) fn waiting(&self, hold: bool) -> usize {
        let served = Line::ALL.into_iter().filter(|line| line.is_served(hold));
        served.map(|line| self.len(line)).sum::<usize>() + usize::from(self.next.is_some())
    }

    #[inline(always)]
    pub(super) fn push(&mut self, line: Line, task: T) {
        let (deque, overflow) = (&self.deques[line as usize], &mut self.overflows[line as usize]);
        if overflow.is_empty() && deque.len() < DEQUE_CAPACITY {
            deque.push(task);
        } else {
            overflow.push_back(task);
            self.publish_overflow(line);
        }
    }

    #[inline]
    fn publish_overflow(&self, line: Line) {
        self.view.overflows[line as usize].store(self.overflows[line as usize].len(), Relaxed);
    }

    #[inline(always)]
    fn pop_from(&mut self, line: Line) -> Option<T> {
        let (deque, overflow) = (&self.deques[line as usize], &mut self.overflows[line as usize]);
        if overflow.is_empty() {
            return deque.pop();
        }
        if line == Line::Spawned {
            self.view.overflows[line as usize].store(overflow.len() - 1, Relaxed);
            return overflow.pop_back();
        }
        if deque.is_empty() {
            self.refill(line);
        }
        // If thieves have just emptied it, the caller comes back.
        self.deques[line as usize].pop()
    }

    #[inline(never)]
    fn refill(&mut self, line: Line) {
        let (deque, overflow) = (&self.deques[line as usize], &mut self.overflows[line as usize]);
        overflow.drain(..overflow.len().min(DEQUE_CAPACITY)).for_each(|task| deque.push(task));
        self.publish_overflow(line);
    }

    /// Empties a line, oldest first.
    fn take_line(&mut self, line: Line) -> impl Iterator<Item = T> + use<T> {
        let mut oldest = Vec::from_iter(iter::from_fn(|| self.deques[line as usize].pop()));
        if line == Line::Spawned {
            oldest.reverse();
        }
        let overflow = mem::take(&mut self.overflows[line as usize]);
        self.publish_overflow(line);
        oldest.into_iter().chain(overflow)
    }

    /// Where a spawn by the running task goes, and the child's freshness.
    #[inline]
    pub(super) fn place_spawn(&mut self, parent: &mut Freshness) -> (Line, Freshness) {
        self.turns.spawn(parent)
    }

    /// Whether other threads have seen that `line` has tasks, and cannot take them all without the lock.
    #[inline]
    pub(super) fn overflows(&self, line: Line) -> bool {
        !self.overflows[line as usize].is_empty()
    }

    /// Moves the newest spawned task to the ready line, if it `is_detached`.
    pub(super) fn detach_newest(&mut self, is_detached: impl FnOnce(&T) -> bool) {
        if let Some(newest) = self.pop_from(Line::Spawned) {
            self.push(if is_detached(&newest) { Line::Ready } else { Line::Spawned }, newest);
        }
    }

    /// For a wake by the running task. Returns whether that leaves work for another processor.
    #[inline(always)]
    pub(super) fn push_woken(&mut self, task: T) -> bool {
        self.view.has_next.store(true, Relaxed);
        let Some(displaced) = self.next.replace(task) else { return self.turns.runs_are_long() };
        self.displace(displaced);
        true
    }

    #[inline(never)]
    fn displace(&mut self, task: T) {
        self.push(Line::Ready, task);
    }

    #[inline(always)]
    pub(super) fn take_next(&mut self) -> Option<T> {
        self.next.take().inspect(|_| self.view.has_next.store(false, Relaxed))
    }

    #[inline(always)]
    pub(super) fn pop(&mut self, hold: bool) -> Option<T> {
        if let Some(next) = self.take_next() {
            return Some(next);
        }
        loop {
            let line = self.turns.line();
            if line.is_served(hold)
                && let Some(task) = self.pop_from(line)
            {
                self.turns.run_from_line();
                return Some(task);
            }
            self.choose_line(hold)?;
        }
    }

    #[inline(never)]
    fn choose_line(&mut self, hold: bool) -> Option<Line> {
        let mut has_work = Line::ALL.map(|line| self.len(line) > 0);
        if mem::take(&mut self.has_lone_yielder) && self.waiting(hold) > self.len(Line::Ready) {
            has_work[Line::Ready as usize] = false;
        }
        self.turns.choose(hold, |line| has_work[line as usize])
    }

    /// Counts a run. If the count stands still, the processor is stuck.
    #[inline(always)]
    pub(super) fn note_run(&mut self) {
        self.runs += 1;
        self.view.runs.store(self.runs, Relaxed);
    }

    pub(super) fn runs(&self) -> u64 {
        self.runs
    }

    #[inline]
    pub(super) fn runs_are_long(&self) -> bool {
        self.turns.runs_are_long()
    }

    /// Reads the clock only now and then.
    #[inline(always)]
    pub(super) fn turn_is_over(&mut self, now: impl FnOnce() -> Instant) -> bool {
        if self.runs < self.read_clock_at {
            return false;
        }
        let is_over = self.turns.is_over(now());
        self.read_clock_at = if is_over { 0 } else { self.runs + RUNS_PER_CLOCK_READING };
        is_over
    }

    /// A reminder that time has passed, however few the runs.
    pub(super) fn tick(&mut self) {
        self.read_clock_at = 0;
    }

    /// Call it before queueing a task that yields without having picked a successor, so that another runs first.
    pub(super) fn make_way(&mut self) {
        self.empty_slot();
        self.has_lone_yielder = self.len(Line::Ready) == 0;
    }

    fn empty_slot(&mut self) {
        self.take_next().into_iter().for_each(|task| self.push(Line::Ready, task));
    }

    /// The task in the slot goes to the back of the ready line, so that a pair cannot keep the processor.
    pub(super) fn end_turn(&mut self, now: Instant) {
        let (line, runs) = (self.turns.line(), self.runs - self.runs_before_turn);
        if self.turns.end(now, runs, self.len(line)) {
            self.demote(line);
        }
        self.empty_slot();
        self.runs_before_turn = self.runs;
    }

    /// A crowd is of new tasks or of woken ones. The other kind, which has only come at the wrong time, stays.
    fn demote(&mut self, line: Line) {
        let (new, woken): (Vec<_>, Vec<_>) = self.take_line(line).partition(|task| task.parent().is_some());
        let (crowd, others) = if new.len() > woken.len() { (new, woken) } else { (woken, new) };
        crowd.into_iter().for_each(|task| self.push(Line::Backlog, task));
        others.into_iter().for_each(|task| self.push(line, task));
    }

    pub(super) fn begin_turn(&mut self, now: Instant, hold: bool) {
        self.turns.restart(now);
        self.read_clock_at = self.runs + RUNS_PER_CLOCK_READING;
        self.choose_line(hold);
    }

    /// Whether the oldest spawned task is to have this turn.
    pub(super) fn oldest_is_due(&self, hold: bool) -> bool {
        self.turns.oldest_is_due(hold)
    }

    /// Gives this turn to the oldest spawned task. Only a thief can reach that end of a deque, so the caller
    /// has tried to steal it.
    pub(super) fn pop_oldest(&mut self, stolen: &mut Stolen<T>) -> Option<T> {
        if stolen.is_empty() {
            self.give_overflow(Line::Spawned, 1, stolen);
        }
        let (_, oldest) = stolen.pop()?;
        self.turns.run_oldest(oldest.parent());
        Some(oldest)
    }

    /// Gives a thief up to `count` from the overflow of a line, oldest first.
    pub(super) fn give_overflow(&mut self, line: Line, count: usize, stolen: &mut Stolen<T>) {
        let overflow = &mut self.overflows[line as usize];
        stolen.extend(overflow.drain(..count.min(overflow.len()).min(MAX_STOLEN)).map(|task| (line, task)));
        self.publish_overflow(line);
    }

    pub(super) fn give_next(&mut self, stolen: &mut Stolen<T>) {
        stolen.extend(self.take_next().map(|task| (Line::Ready, task)));
    }

    pub(super) fn accept(&mut self, stolen: &mut Stolen<T>) {
        stolen.drain(..).for_each(|(line, task)| self.push(line, task));
    }

    /// Shows `wanted` every task, and takes out those that it wants. Other threads cannot see the rest meanwhile.
    pub(super) fn extract(&mut self, mut wanted: impl FnMut(&T) -> bool) -> Vec<T> {
        let mut found = Vec::new();
        if self.next.as_ref().is_some_and(&mut wanted) {
            found.extend(self.take_next());
        }
        for line in Line::ALL {
            for task in self.take_line(line) {
                if wanted(&task) { found.push(task) } else { self.push(line, task) }
            }
        }
        found
    }

    /// Has these run before all that is queued.
    pub(super) fn push_first(&mut self, tasks: Vec<T>) {
        tasks.into_iter().chain(self.take_line(Line::Fresh)).for_each(|task| self.push(Line::Fresh, task));
        self.turns.favour_fresh();
    }

    pub(super) fn shrink(&mut self) {
        self.overflows.iter_mut().for_each(shrink_if_sparse);
    }
}

impl<T> View<T> {
    pub(super) fn len(&self, line: Line) -> usize {
        self.stealers[line as usize].len() + self.overflows[line as usize].load(Relaxed)
    }

    pub(super) fn has_overflow(&self, line: Line) -> bool {
        self.overflows[line as usize].load(Relaxed) > 0
    }

    pub(super) fn load(&self, hold: bool) -> Load {
        let queued =
            Line::ALL.into_iter().filter(|line| line.is_served(hold)).map(|line| self.len(line)).sum();
        Load { runs: self.runs.load(Relaxed), queued, has_next: self.has_next.load(Relaxed) }
    }

    /// Takes up to `count` of the oldest in a line, oldest first, by way of `scratch`. Returns how many.
    ///
    /// It pins crossbeam's epoch, which can run other crates' destructors. So call it under a worker's own
    /// identity, and with no lock held.
    pub(super) fn steal(
        &self,
        line: Line,
        count: usize,
        scratch: &Deque<T>,
        stolen: &mut Stolen<T>,
    ) -> usize {
        while self.stealers[line as usize].steal_batch_with_limit(scratch, count).is_retry() {}
        let before = stolen.len();
        stolen.extend(iter::from_fn(|| Some((line, scratch.pop()?))));
        // A batch keeps the order in which its owner would have popped it.
        if line == Line::Spawned {
            stolen[before..].reverse();
        }
        stolen.len() - before
    }
}
