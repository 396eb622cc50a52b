//! Time. Only this module reads the clock.

mod clock;
mod parker;
mod timers;

pub(crate) use clock::{earlier, instant, nanos, now, now_nanos, since};
pub(crate) use parker::Parker;
pub(crate) use timers::{Timer, Timers};
