//! Spawning a task with a name or a stack size.

use super::JoinHandle;
use crate::launch::{self, check_stack_size};
use crate::record::{Options, TaskRecord};
use std::io;
use std::panic::Location;

/// Settings for one task, as [`std::thread::Builder`].
///
/// ```
/// use greenroom::task;
///
/// let handle = task::Builder::new()
///     .name("parser".to_owned())
///     .stack_size(4 << 20)
///     .spawn(|| task::current().name().map(str::to_owned))?;
/// assert_eq!(handle.join().unwrap().as_deref(), Some("parser"));
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug, Default)]
#[must_use = "a builder does nothing until it spawns"]
pub struct Builder {
    options: Option<Box<Options>>,
}

impl Builder {
    /// No name, and the runtime's stack size.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the task, for [`Task::name`](super::Task::name) and for reports.
    pub fn name(mut self, name: String) -> Self {
        self.options.get_or_insert_default().name = Some(name);
        self
    }

    /// Sets the stack's size in bytes, from 32 KiB to 1 GiB, rounded up to a power of two. Only the
    /// pages that the task touches cost memory.
    pub fn stack_size(mut self, size: usize) -> Self {
        self.options.get_or_insert_default().stack_size = Some(size);
        self
    }

    /// As [`spawn`](super::spawn), but returns an error where that would panic, and for a bad stack size.
    #[inline]
    #[track_caller]
    pub fn spawn<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (site, options) = (Location::caller(), self.into_options()?);
        launch::with_executor(|executor| JoinHandle::start(executor, TaskRecord::owning(site, options, f)))?
    }

    #[inline]
    pub(crate) fn into_options(mut self) -> io::Result<Option<Box<Options>>> {
        if let Some(size) = self.options.as_mut().and_then(|options| options.stack_size.as_mut()) {
            // Few sizes, so that stacks can be used again.
            *size = check_stack_size(*size)?.next_power_of_two();
        }
        Ok(self.options)
    }
}
