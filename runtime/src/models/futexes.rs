//! Futex waits by tasks and by threads, against their wakes. The callers' steps are the model's.

use super::{Data, UNBOUNDED, check, spawn};
use crate::futex_table::Bucket;
use crate::time::Parker;
use loom::sync::atomic::{AtomicU32, Ordering::*, fence};
use loom::sync::{Condvar, Mutex};
use std::sync::Arc;

const ADDRESS: usize = 8;

#[derive(Default)]
struct Futex {
    word: AtomicU32,
    bucket: Bucket,
    /// How many threads sleep in the kernel, and how many wakes they have yet to take.
    kernel: Mutex<(usize, usize)>,
    sleepers: Condvar,
}

impl Futex {
    fn new(value: u32) -> Arc<Self> {
        let futex = Arc::new(Self { word: value.into(), ..Self::default() });
        // The first use of its lock, which must come before the sharing.
        futex.bucket.wake_tasks(ADDRESS, 1);
        futex
    }

    fn wait_as_task(&self, expected: u32) {
        let parker = Arc::new(Parker::default());
        self.bucket.in_line(ADDRESS, Arc::clone(&parker).into(), |entry| {
            if self.word.load(Relaxed) == expected {
                while !entry.is_woken() {
                    parker.park(None);
                }
            }
        });
    }

    fn wait_as_thread(&self, expected: u32) {
        self.bucket.note_thread();
        let mut kernel = self.kernel.lock().unwrap();
        // The kernel's own, before it reads the word.
        fence(SeqCst);
        if self.word.load(Relaxed) == expected {
            kernel.0 += 1;
            while kernel.1 == 0 {
                kernel = self.sleepers.wait(kernel).unwrap();
            }
            kernel.1 -= 1;
        }
    }

    fn wake(&self, count: usize) -> usize {
        let threads = || {
            let mut kernel = self.kernel.lock().unwrap();
            let woken = count.min(kernel.0);
            *kernel = (kernel.0 - woken, kernel.1 + woken);
            self.sleepers.notify_all();
            woken
        };
        if !self.bucket.has_tasks() {
            return threads();
        }
        self.bucket.wake(count, threads, || self.bucket.wake_tasks(ADDRESS, count))
    }

    /// std's `Mutex`.
    fn locked(&self, wait: fn(&Self, u32), f: impl FnOnce()) {
        if self.word.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
            while self.word.swap(2, Acquire) != 0 {
                wait(self, 2);
            }
        }
        f();
        if self.word.swap(0, Release) == 2 {
            self.wake(1);
        }
    }
}

#[test]
fn a_futex_wake_finds_the_task_or_the_task_finds_the_word_changed() {
    check(UNBOUNDED, || {
        let futex = Futex::new(0);
        let waiter = spawn(&futex, |futex| futex.wait_as_task(0));
        futex.word.store(1, Relaxed);
        futex.wake(1);
        waiter.join();
    });
}

#[test]
fn a_mutex_on_a_futex_serves_tasks_and_a_thread() {
    check(3, || {
        let shared = (Futex::new(0), Data::default());
        let waits = [Futex::wait_as_task, Futex::wait_as_thread];
        let others =
            waits.map(|wait| spawn(&shared, move |(futex, data)| futex.locked(wait, || data.increment())));
        shared.0.locked(Futex::wait_as_task, || shared.1.increment());
        others.into_iter().for_each(|other| other.join());
        assert_eq!(shared.1.get(), 3);
    });
}

#[test]
fn a_thread_on_a_futex_does_not_wait_for_a_woken_task_to_run() {
    check(UNBOUNDED, || {
        let futex = Futex::new(0);
        futex.bucket.in_line(ADDRESS, std::task::Waker::noop().clone(), |_| {
            let thread = spawn(&futex, |futex| futex.wait_as_thread(0));
            futex.word.store(1, Relaxed);
            futex.wake(1);
            thread.join();
        });
    });
}

#[test]
fn a_futex_wake_that_races_a_timeout_is_counted_by_both_sides_or_neither() {
    check(UNBOUNDED, || {
        let futex = Futex::new(0);
        let waiter =
            spawn(&futex, |futex| futex.bucket.in_line(ADDRESS, std::task::Waker::noop().clone(), |_| ()));
        assert_eq!(futex.wake(1), usize::from(waiter.join()));
    });
}
