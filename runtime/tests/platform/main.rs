//! The runtime against the C library, the CPU and the kernel, and when those refuse or misbehave.

#[path = "../support/mod.rs"]
mod support;

mod faults;
mod fork;
mod identities;
mod limits;
mod platform;
mod thread_state;
mod unwinding;
