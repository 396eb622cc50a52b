//! When tasks move to another processor, and how many.

use super::tuning::{MIGRATION_COST, MONITOR_TICK, THEFT_COST, TURN, WAKE_COST};
use super::turns::Line;
use std::time::{Duration, Instant};

/// A processor as another sees it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    /// How many runs it has ever begun.
    pub runs: u64,
    /// In the lines that are being served.
    pub queued: usize,
    /// Whether a woken task is to run next.
    pub has_next: bool,
}

impl Load {
    pub(crate) fn waiting(self) -> usize {
        self.queued + usize::from(self.has_next)
    }
}

/// Compares two looks, which were as far apart as a move would cost. Tasks are worth moving if they would
/// otherwise wait for longer than that.
pub(crate) fn is_worth_stealing(before: Load, after: Load) -> bool {
    before.waiting() > 0 && after.waiting() as u64 > after.runs - before.runs
}

/// How many a processor with nothing to run takes from a line of `theirs`.
pub(crate) fn half(theirs: usize) -> usize {
    theirs.div_ceil(2)
}

/// How many a busy processor takes, so that equals on two processors are served equally.
pub(crate) fn to_balance(line: Line, own: usize, theirs: usize) -> usize {
    match line {
        // They soon run, or else become backlog. Moving would keep a crowd young.
        Line::Fresh => 0,
        // They would bury its own.
        Line::Spawned if own > 0 => 0,
        _ => theirs.saturating_sub(own) / 2,
    }
}

/// Keeps a thief away from tasks that are too short to pay for their move.
#[derive(Default)]
pub(crate) struct Backoff {
    /// When the last theft will have paid for itself.
    break_even: Option<Instant>,
    loss: Duration,
    pause: Duration,
}

impl Backoff {
    pub(crate) fn note_theft(&mut self, tasks: usize, now: Instant) {
        // Most of a batch are read and written once, and have no stack to miss.
        self.break_even = Some(now + THEFT_COST + MIGRATION_COST * tasks as u32 / 4);
    }

    /// Call it when the thief is out of work again. Returns how long it should leave its victim alone, once its
    /// losses exceed what sleeping costs. That doubles for as long as thefts do not pay.
    pub(crate) fn pause(&mut self, now: Instant) -> Option<Duration> {
        let break_even = self.break_even.take()?;
        self.loss = (self.loss + (break_even - now)).saturating_sub(now - break_even).min(WAKE_COST);
        self.pause =
            if self.loss < WAKE_COST { Duration::ZERO } else { (2 * self.pause).clamp(TURN, MONITOR_TICK) };
        Some(self.pause).filter(|pause| !pause.is_zero())
    }
}
