//! A queue for tasks that must not run yet. Workers take from it while it is open.

use super::processor::Runnable;
use crate::sys::Lock;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

/// The monitor stays awake while a gate holds anything, and summons a worker while it is open.
#[derive(Default)]
pub(super) struct Gate {
    closed: AtomicBool,
    /// Mirrors `held`.
    len: AtomicUsize,
    held: Lock<VecDeque<Runnable>>,
}

impl Gate {
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        !self.closed.load(Relaxed)
    }

    pub(super) fn open(&self) {
        if !self.is_open() {
            self.closed.store(false, Relaxed);
        }
    }

    pub(super) fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(super) fn has_work(&self) -> bool {
        self.len() > 0 && self.is_open()
    }

    pub(super) fn hold(&self, runnable: Runnable) {
        self.change(|held| held.push_back(runnable));
    }

    pub(super) fn change<R>(&self, change: impl FnOnce(&mut VecDeque<Runnable>) -> R) -> R {
        let mut held = self.held.lock();
        let result = change(&mut held);
        self.len.store(held.len(), Relaxed);
        if held.is_empty() {
            held.shrink_to_fit();
        }
        result
    }

    pub(super) fn for_each(&self, visit: impl FnMut(&Runnable)) {
        self.held.lock().iter().for_each(visit);
    }

    pub(super) fn release_one(&self) -> Option<Runnable> {
        self.has_work().then(|| self.change(VecDeque::pop_front))?
    }
}
