//! What the harness shares with the program in `bin/threads.rs`.
//!
//! Nothing here may name greenroom: that would link it, and its hook, into that program.

#![allow(missing_docs, reason = "only this package's programs use it")]

pub mod compute;
pub mod job;
pub mod measure;
pub mod std_sync;
