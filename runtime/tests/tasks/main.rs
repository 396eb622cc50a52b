//! The life of a task: spawning, scopes, cancellation, panics and shutdown.

#[path = "../support/mod.rs"]
mod support;

mod cancel;
mod futures;
mod panics;
mod scopes;
mod shutdown;
mod tasks;
