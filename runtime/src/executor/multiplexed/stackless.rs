//! Tasks for which no stack could be had. Workers try them again, one at a time, from each of the monitor's
//! ticks until another fails.

use crate::record::Claim;
use crate::sys::Lock;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub(super) struct Stackless {
    has_failed: AtomicBool,
    /// Mirrors `tasks`.
    len: AtomicUsize,
    tasks: Lock<VecDeque<Claim>>,
}

impl Stackless {
    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(super) fn has_work(&self) -> bool {
        self.len() > 0 && !self.has_failed.load(Relaxed)
    }

    pub(super) fn push(&self, task: Claim) {
        self.has_failed.store(true, Relaxed);
        self.change(|tasks| tasks.push_back(task));
    }

    pub(super) fn pop(&self) -> Option<Claim> {
        self.has_work().then(|| self.change(VecDeque::pop_front))?
    }

    pub(super) fn allow_retry(&self) {
        if self.len() > 0 {
            self.has_failed.store(false, Relaxed);
        }
    }

    pub(super) fn change<R>(&self, change: impl FnOnce(&mut VecDeque<Claim>) -> R) -> R {
        let mut tasks = self.tasks.lock();
        let result = change(&mut tasks);
        self.len.store(tasks.len(), Relaxed);
        if tasks.is_empty() {
            tasks.shrink_to_fit();
        }
        result
    }
}
