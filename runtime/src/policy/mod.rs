//! The scheduler's decisions, as functions of times and counts. Nothing here reads a clock, takes a lock or
//! knows a task, so a simulation can drive it. `docs/architecture.md` gives the rules in prose.

mod call_speed;
mod compute_limit;
pub(crate) mod retake;
pub(crate) mod steal;
pub(crate) mod tuning;
mod turns;

pub(crate) use call_speed::{CallSpeed, Expected};
pub(crate) use compute_limit::ComputeLimit;
pub(crate) use turns::{Freshness, Line, Turns};
