//! Go's concurrency model for Rust: plain blocking code, run by an M:N scheduler.
//!
//! ```
//! use std::time::Duration;
//!
//! let tasks: Vec<_> = (0..1000_u64)
//!     .map(|n| {
//!         greenroom::spawn(move || {
//!             greenroom::sleep(Duration::from_millis(10)); // parks, and holds no thread
//!             n
//!         })
//!     })
//!     .collect();
//! assert_eq!(tasks.into_iter().map(|task| task.join().unwrap()).sum::<u64>(), 499_500);
//! ```
//!
//! The modules mirror std's, so porting a threaded program is a change of `use` lines. A task that
//! waits on a socket, a timer or another task is **parked**. One that blocks in the kernel keeps
//! its thread, and another thread takes over its processor; [`blocking()`] says so in advance.
//!
//! # Thread identities
//!
//! A task moves between OS threads, and that is safe because its thread-locals move with it. To Rust
//! code a task is a pool thread: thread-locals, `errno`, `std::thread::current()` and std's locks
//! may all be held across a park. As in any pool, a thread-local may hold an earlier task's value.
//! The few C calls that ask the kernel about `pthread_self()` need [`as_os_thread`].
//!
//! With the default feature `std-locks`, a task that waits for one of std's, parking_lot's or crossbeam's
//! locks or channels is parked too.

#![cfg_attr(
    any(loom, not(feature = "std-locks"), not(target_env = "gnu"), target_feature = "crt-static"),
    allow(dead_code, unused_imports, reason = "what only `capture` uses")
)]

#[cfg(not(target_os = "linux"))]
compile_error!("greenroom runs only on Linux");

// The layers, from the top. Each imports only from those below it, which `tests/scheduler/layers.rs` checks.
pub mod diagnostics;

pub mod runtime;

#[cfg(feature = "tracing")]
pub mod tracing;

pub mod net;

pub mod process;

pub mod fs;

pub mod signal;

pub mod io;

pub mod sync;

pub mod channel;

mod allocator;
mod blocking;
mod future;

pub mod task;

mod launch;

#[cfg_attr(
    not(all(
        target_env = "gnu",
        target_pointer_width = "64",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(any(target_feature = "crt-static", loom))
    )),
    path = "capture/unsupported.rs"
)]
mod capture;

mod wait;

mod inspect;

mod executor;

mod policy;

mod record;

mod futex_table;

mod identity;

mod time;

mod sys;

#[cfg(all(test, loom))]
mod models;

pub use allocator::PerWorker;
pub use blocking::{blocking, blocking_cancellable, compute, compute_cancellable};
pub use diagnostics::{Stats, dump};
pub use future::{wait, wait_cancellable};
pub use identity::as_os_thread;
pub use runtime::{Runtime, stats};
pub use sys::limits::raise_descriptor_limit;
pub use task::{JoinHandle, scope, sleep, spawn, yield_now};
pub use wait::cancel::{Cancelled, check_cancelled, current_deadline, shield, with_deadline, with_timeout};
pub use wait::token::CancelToken;
