//! Starts work in every kind of place that can wait, so that tests mix them.

use super::runtime;
use greenroom::Runtime;
use std::{panic, thread};

/// Two runtimes, and plain threads.
pub struct Mix([Runtime; 2]);

/// Work that a [`Mix`] has started.
pub enum Started<T> {
    Task(greenroom::JoinHandle<T>),
    Thread(thread::JoinHandle<T>),
}

impl Mix {
    /// How many kinds of place there are.
    pub const PLACES: usize = 4;

    pub fn new() -> Self {
        Self([runtime(2), runtime(1)])
    }

    /// Any `place` is allowed: they repeat.
    pub fn spawn<T: Send + 'static>(
        &self,
        place: usize,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> Started<T> {
        match place % Self::PLACES {
            0 | 1 => Started::Task(self.0[0].spawn(f)),
            2 => Started::Task(self.0[1].spawn(f)),
            _ => Started::Thread(thread::spawn(f)),
        }
    }

    /// Runs `f(0)` to `f(count - 1)` at once, spread over the places.
    pub fn run<T: Send + 'static>(
        &self,
        count: usize,
        f: impl Fn(usize) -> T + Send + Sync + 'static,
    ) -> Vec<T> {
        let shared = std::iter::repeat_n(std::sync::Arc::new(f), count).enumerate();
        let started: Vec<_> = shared.map(|(index, f)| self.spawn(index, move || f(index))).collect();
        started.into_iter().map(Started::join).collect()
    }
}

impl<T> Started<T> {
    pub fn join(self) -> T {
        let result = match self {
            Self::Task(task) => task.join(),
            Self::Thread(thread) => thread.join(),
        };
        result.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}
