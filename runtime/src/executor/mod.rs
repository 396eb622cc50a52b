//! What runs tasks. `base` has the interface, and all that the two executors share. Neither imports the other.

mod base;
mod dedicated;
mod multiplexed;

pub(crate) use base::{
    Aspect, Call, CallKind, Config, Current, Executor, Fiber, Holding, Listing, Observer, Phase, Role,
    SERVICE_THREADS, Sweep, current_executor, end_process_with_main_thread, note_alteration, queue_for_call,
    running_executors,
};
pub use base::{CallStats, TaskStats};

use crate::identity::Factory;
use std::io;
use std::sync::Arc;

/// Starts a runtime's threads. Call it as the OS thread.
pub(crate) fn start(config: Config, observer: Box<dyn Observer>) -> io::Result<Arc<dyn Executor>> {
    base::prepare_process();
    let executor = match !config.thread_per_task && Factory::get()?.is_some() {
        true => multiplexed::start(config, observer)?,
        false => dedicated::start(Config { thread_per_task: true, ..config }, observer)?,
    };
    base::enrol(&executor);
    Ok(executor)
}
