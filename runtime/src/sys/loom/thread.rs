//! `sys::thread` for the model checks. To the monitor, every thread is blocked in the kernel.

#[path = "../thread.rs"]
#[expect(dead_code, reason = "what is defined below shadows part of it")]
mod shipped;

use super::stack;
pub(crate) use shipped::*;
use std::io;
use std::time::Duration;

pub(crate) fn times_blocked() -> u64 {
    0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KernelThread(pub libc::pid_t);

impl KernelThread {
    pub(crate) fn current() -> Self {
        Self(0)
    }

    pub(crate) fn main() -> Self {
        Self(0)
    }

    pub(crate) fn is_gone(self) -> bool {
        true
    }

    pub(crate) fn cpu_time(self) -> Duration {
        Duration::ZERO
    }

    pub(crate) fn waits_for_core(self) -> bool {
        false
    }

    pub(crate) fn is_runnable(self) -> io::Result<bool> {
        Ok(false)
    }
}
