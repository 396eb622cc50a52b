//! Who runs and on how many threads: queues, hand-offs, admission, timers, and what tasks cost.

#[path = "../support/mod.rs"]
mod support;

mod admission;
mod cap;
mod fairness;
mod handoff;
mod layers;
mod look_ups;
mod memory;
mod resolver;
mod scheduling;
mod stats;
mod thread_per_task;
mod time;
