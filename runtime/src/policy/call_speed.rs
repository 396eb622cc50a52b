//! A blocking call's memory of its own speed, which decides whether it gives up its processor at once.

use std::panic::Location;
use std::ptr;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const UNKNOWN: u8 = 0;
const QUICK: u8 = 1;
/// Counts down to `QUICK` with each call that proves quick.
const SLOW: u8 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Expected {
    Unknown,
    Quick,
    Slow,
}

/// How long the calls from one place have been taking.
pub(crate) struct CallSpeed(AtomicU8);

impl CallSpeed {
    pub(crate) const fn unknown() -> Self {
        Self(AtomicU8::new(UNKNOWN))
    }

    pub(crate) const fn quick() -> Self {
        Self(AtomicU8::new(QUICK))
    }

    /// Places may share one, which costs a needless or a late hand-off and nothing worse.
    #[inline]
    pub(crate) fn of(place: &'static Location<'static>) -> &'static Self {
        static SPEEDS: [CallSpeed; 4096] = [const { CallSpeed::unknown() }; 4096];
        &SPEEDS[ptr::from_ref(place).addr() / 8 % SPEEDS.len()]
    }

    #[inline]
    pub(crate) fn expected(&self) -> Expected {
        match self.0.load(Relaxed) {
            UNKNOWN => Expected::Unknown,
            QUICK => Expected::Quick,
            _ => Expected::Slow,
        }
    }

    #[inline]
    pub(crate) fn record(&self, slow: bool) {
        let was = self.0.load(Relaxed);
        let is = if slow { SLOW } else { was.saturating_sub(1).max(QUICK) };
        // A write would take the cache line from the other cores.
        if is != was {
            self.0.store(is, Relaxed);
        }
    }
}
