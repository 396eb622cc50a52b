//! What a processor runs next. Its tasks wait in four lines, which share its time equally.

use super::tuning::{FRESH_SPAWNS, MAX_AGE, TIME_SLICE, TURN, WAKE_COST};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Line {
    /// Woken or spawned from outside: by a timer, a socket or another thread. Oldest first.
    Fresh,
    /// Woken by a task, yielding, or spawned with nobody to join it. Oldest first.
    Ready,
    /// Spawned by a task that may join it. Newest first, so that a spawn tree unfolds depth first.
    Spawned,
    /// What was in one of the first two when it grew old. Oldest first.
    Backlog,
}

impl Line {
    /// In the order that breaks ties.
    pub(crate) const ALL: [Self; 4] = [Self::Fresh, Self::Ready, Self::Spawned, Self::Backlog];

    /// Bulk work waits while there is a `hold`: see `ComputeLimit`.
    #[inline]
    pub(crate) fn is_served(self, hold: bool) -> bool {
        !hold || matches!(self, Self::Fresh | Self::Ready)
    }
}

/// What follows from a spawn by the running task.
#[derive(Clone, Copy)]
enum Spawning {
    Nothing,
    /// The task has just arrived from outside, so this many more are fresh.
    Fresh(u8),
    /// The task had a turn for being the oldest spawned, and a spawn opens another branch of a tree.
    Branch,
}

/// The tasks that were in a line at some moment: how many, how many are left, and the line's service since.
#[derive(Clone, Copy, Default)]
struct Age {
    tasks: usize,
    left: usize,
    served: Duration,
}

pub(crate) struct Turns {
    line: Line,
    began: Instant,
    /// How far each line is ahead of the one that has been served least.
    used: [Duration; 4],
    ages: [Age; 4],
    spawning: Spawning,
    /// How long the oldest spawned task has waited for a turn of its own, and how long it must.
    oldest_waited: Duration,
    oldest_interval: Duration,
    runs_are_long: bool,
}

impl Turns {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            line: Line::Fresh,
            began: now,
            used: Default::default(),
            ages: Default::default(),
            spawning: Spawning::Nothing,
            oldest_waited: Duration::ZERO,
            oldest_interval: TIME_SLICE,
            runs_are_long: false,
        }
    }

    /// The line whose turn it is. Tasks that its tasks wake run in its time.
    #[inline]
    pub(crate) fn line(&self) -> Line {
        self.line
    }

    pub(crate) fn is_over(&self, now: Instant) -> bool {
        now >= self.began + TURN
    }

    /// Gives the turn to the least served of the lines that have work. An empty line saves up no credit.
    pub(crate) fn choose(&mut self, hold: bool, has_work: impl Fn(Line) -> bool) -> Option<Line> {
        if !has_work(Line::Spawned) {
            (self.oldest_waited, self.oldest_interval) = (Duration::ZERO, TIME_SLICE);
        }
        let waiting = Line::ALL.into_iter().filter(|&line| line.is_served(hold) && has_work(line));
        self.line = waiting.min_by_key(|&line| self.used[line as usize])?;
        let least = self.used[self.line as usize];
        if !least.is_zero() {
            self.used.iter_mut().for_each(|used| *used = used.saturating_sub(least));
        }
        Some(self.line)
    }

    /// Starts the clock, after time in which the processor served nobody.
    pub(crate) fn restart(&mut self, now: Instant) {
        self.began = now;
    }

    /// Ends a turn of `runs` runs, after which its line has `len` tasks. Returns whether that line has grown
    /// old, so that they must become backlog and leave the way clear for newcomers.
    #[must_use]
    pub(crate) fn end(&mut self, now: Instant, runs: u64, len: usize) -> bool {
        let elapsed = now - std::mem::replace(&mut self.began, now);
        if runs == 0 {
            return false;
        }
        self.runs_are_long = elapsed.as_nanos() >= WAKE_COST.as_nanos() * u128::from(runs);
        // A line does not pay for more than a time slice, or one long task would make all behind it late.
        let (spent, line) = (elapsed.min(TIME_SLICE), self.line as usize);
        self.used[line] = (self.used[line] + spent).min(TIME_SLICE);
        self.oldest_waited += spent;

        // One long run could be the kernel's doing, so the pace is judged on two time slices or more.
        let age = &mut self.ages[line];
        (age.left, age.served) = (age.left.min(len), age.served + spent);
        if age.left > 0 && age.served < 2 * TIME_SLICE {
            return false;
        }
        let is_old = matches!(self.line, Line::Fresh | Line::Ready)
            && age.served.as_nanos() * age.tasks as u128
                > MAX_AGE.as_nanos() * (age.tasks - age.left) as u128;
        let tasks = if is_old { 0 } else { len };
        *age = Age { tasks, left: tasks, served: Duration::ZERO };
        is_old
    }

    /// Notes that a task from the current line runs. A fresh child's own spawns are not fresh, or a whole tree's would be.
    #[inline]
    pub(crate) fn run_from_line(&mut self, is_child: impl FnOnce() -> bool) {
        let age = &mut self.ages[self.line as usize];
        age.left = age.left.saturating_sub(1);
        let is_arrival = self.line == Line::Fresh && !is_child();
        self.spawning = if is_arrival { Spawning::Fresh(FRESH_SPAWNS) } else { Spawning::Nothing };
    }

    /// Notes that a task runs straight after the one that woke it.
    #[inline]
    pub(crate) fn run_woken(&mut self) {
        self.spawning = Spawning::Nothing;
    }

    /// Newest first would starve the oldest spawned task, so it gets a turn now and then. Each branch that
    /// this opens holds stacks and doubles the interval, so stacks grow with the logarithm of time.
    pub(crate) fn oldest_is_due(&self, hold: bool) -> bool {
        Line::Spawned.is_served(hold) && self.oldest_waited >= self.oldest_interval
    }

    pub(crate) fn run_oldest(&mut self) {
        (self.line, self.spawning, self.oldest_waited) = (Line::Spawned, Spawning::Branch, Duration::ZERO);
    }

    /// Where a spawn by the running task goes.
    #[inline]
    pub(crate) fn line_for_spawn(&mut self) -> Line {
        match &mut self.spawning {
            Spawning::Fresh(0) | Spawning::Nothing => {}
            Spawning::Fresh(left) => {
                *left -= 1;
                return Line::Fresh;
            }
            Spawning::Branch => {
                (self.spawning, self.oldest_interval) = (Spawning::Nothing, self.oldest_interval * 2);
            }
        }
        Line::Spawned
    }

    /// Whether a task that is woken to run next would start sooner on a thread that must be woken for it.
    #[inline]
    pub(crate) fn runs_are_long(&self) -> bool {
        self.runs_are_long
    }

    /// Makes the fresh line the next to be chosen.
    pub(crate) fn favour_fresh(&mut self) {
        self.used[Line::Fresh as usize] = Duration::ZERO;
    }
}
