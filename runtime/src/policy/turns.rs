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

/// How many more of a task's spawns are fresh.
#[derive(Clone, Copy, Default)]
pub(crate) struct Freshness(pub u8);

impl Freshness {
    /// Of a task that has been spawned or woken from outside.
    pub(crate) const ARRIVAL: Self = Self(FRESH_SPAWNS);

    /// Returns the line for a new child, and its freshness: half of what is left, or a whole tree would be fresh.
    #[inline]
    pub(crate) fn spawn(&mut self) -> (Line, Self) {
        let line = if self.0 > 0 { Line::Fresh } else { Line::Spawned };
        self.0 = self.0.saturating_sub(1);
        (line, Self(self.0 / 2))
    }
}

/// The turns of the oldest spawned task, which newest first would starve.
struct Oldest {
    /// The service that newer ones have had since the last such turn, and how much they may have.
    waited: Duration,
    interval: Duration,
    /// What the interval becomes if the running task spawns, and so opens another branch of a tree.
    interval_after_branch: Option<Duration>,
    last_parent: Option<u16>,
    has_turn: bool,
}

impl Oldest {
    const NEW: Self = Self {
        waited: Duration::ZERO,
        interval: TIME_SLICE,
        interval_after_branch: None,
        last_parent: None,
        has_turn: false,
    };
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
    oldest: Oldest,
    runs_are_long: bool,
}

impl Turns {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            line: Line::Fresh,
            began: now,
            used: Default::default(),
            ages: Default::default(),
            oldest: Oldest::NEW,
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
            self.oldest = Oldest::NEW;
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
    /// old, so that its crowd must become backlog and leave the way clear for newcomers.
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
        if !std::mem::take(&mut self.oldest.has_turn) && self.line == Line::Spawned {
            self.oldest.waited += spent;
        }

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

    /// Notes that a task from the current line runs.
    #[inline]
    pub(crate) fn run_from_line(&mut self) {
        let age = &mut self.ages[self.line as usize];
        age.left = age.left.saturating_sub(1);
        self.oldest.interval_after_branch = None;
    }

    /// Whether the oldest spawned task is to have the turn that has just begun. It takes another line's only when
    /// its own has long been served in the remains of turns alone.
    pub(crate) fn oldest_is_due(&self, hold: bool) -> bool {
        let interval = self.oldest.interval * if self.line == Line::Spawned { 1 } else { 4 };
        Line::Spawned.is_served(hold) && self.oldest.waited >= interval
    }

    /// Each branch that such a turn opens holds stacks, and doubles the interval, so that stacks grow with the
    /// logarithm of time. A sibling of the last only adds to it: a parent may have many, and need one of them.
    pub(crate) fn run_oldest(&mut self, parent: Option<u16>) {
        let Oldest { interval, last_parent, .. } = self.oldest;
        let interval_after_branch =
            Some(interval + if parent == last_parent { TIME_SLICE } else { interval });
        self.oldest = Oldest {
            waited: Duration::ZERO,
            interval,
            interval_after_branch,
            last_parent: parent,
            has_turn: true,
        };
        self.line = Line::Spawned;
    }

    /// Where a spawn by the running task goes, and the child's freshness.
    #[inline]
    pub(crate) fn spawn(&mut self, parent: &mut Freshness) -> (Line, Freshness) {
        if let Some(interval) = self.oldest.interval_after_branch {
            (self.oldest.interval, self.oldest.interval_after_branch) = (interval, None);
        }
        // The children of a crowd are a crowd.
        if self.line == Line::Backlog {
            *parent = Freshness::default();
        }
        parent.spawn()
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
