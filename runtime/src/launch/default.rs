//! The default runtime, for callers that are in no other.

use super::settings::Settings;
use super::start::start;
use crate::executor::{Current, Executor, current_executor, end_process_with_main_thread};
use crate::sys::PerProcess;
use crate::sys::thread_state::MainThreadState;
use std::sync::{Arc, Mutex, OnceLock};
use std::{io, panic, thread};

#[derive(Default)]
struct DefaultRuntime {
    executor: OnceLock<Arc<dyn Executor>>,
    starting: Mutex<()>,
}

static DEFAULT: PerProcess<DefaultRuntime> = PerProcess::new();

/// The caller's runtime, or else the default one if it has started.
pub(crate) fn running() -> Option<Arc<dyn Executor>> {
    current_executor().or_else(|| DEFAULT.existing()?.executor.get().cloned())
}

/// Calls `f` with the caller's runtime, or else the default one.
#[inline]
pub(crate) fn with_executor<R>(f: impl FnOnce(&dyn Executor) -> R) -> io::Result<R> {
    Current::with(|current| {
        let other;
        let executor = match current {
            Some(current) => current.executor,
            None => {
                other = current_executor();
                &**other.as_ref().map_or_else(|| default_executor(), Ok)?
            }
        };
        Ok(f(executor))
    })
}

/// A start that fails is tried again by the next caller.
fn default_executor() -> io::Result<&'static Arc<dyn Executor>> {
    let DefaultRuntime { executor, starting } = DEFAULT.get();
    if executor.get().is_none() {
        let _starting = starting.lock();
        if executor.get().is_none() {
            _ = executor.set(start_default()?);
            end_process_with_main_thread();
        }
    }
    Ok(executor.wait())
}

/// It belongs to the whole process, so it must not take after the thread that happens to need it first.
fn start_default() -> io::Result<Arc<dyn Executor>> {
    let Some(state) = MainThreadState::if_different() else { return start(Settings::default()) };
    let starter = thread::Builder::new().spawn(move || {
        state.apply();
        start(Settings::default())
    });
    starter?.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}
