//! The interface to an executor, and the parts that do not depend on which one it is.
//!
//! - A **task** is a closure to run. Once started it has a **fiber**: a stack with a thread identity, or else a
//!   thread of its own.
//! - The **monitor** is one thread that looks after a runtime, and runs no task.
//!
//! No lock here or in an executor is held across a switch or across user code.

mod admission;
mod altered;
mod bell;
mod call;
mod config;
mod counts;
mod current;
mod fiber;
mod fork;
mod holding;
mod host;
mod interface;
mod leak;
pub(super) mod monitor;
mod overflow;
mod registry;
mod shared;
mod shutdown;
mod sweep;
mod switch;
mod threads;

pub use admission::CallStats;
pub(crate) use altered::Aspect;
pub(crate) use call::{Call, queue_for_call};
pub(crate) use config::{CallKind, Config, SERVICE_THREADS};
pub(super) use counts::Counts;
pub(super) use counts::Snapshot;
pub use counts::TaskStats;
pub(crate) use current::Current;
pub(crate) use fiber::Fiber;
pub(super) use fiber::{Depth, Exit, Home, Ready, Runnable};
pub(crate) use fork::end_process_with_main_thread;
pub(crate) use holding::Holding;
pub(super) use host::Host;
pub(crate) use host::{current_executor, note_alteration};
pub(super) use interface::{CallEnd, enrol};
pub(crate) use interface::{Executor, Listing, running_executors};
pub(crate) use monitor::Observer;
pub(super) use registry::Registry;
pub(crate) use shared::Phase;
pub(super) use shared::{Shared, Shortage};
pub(crate) use sweep::Sweep;
pub(super) use switch::Switch;
pub(crate) use threads::Role;

/// What every runtime needs of the process.
pub(super) fn prepare_process() {
    crate::sys::library::stay_loaded();
    host::make_key();
    overflow::install_handler();
    fork::install_handler();
    crate::time::now_nanos();
}
