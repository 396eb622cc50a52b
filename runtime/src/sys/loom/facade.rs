//! `sys::facade` for the model checks: the same names, on Loom.

use super::futex::WokenBy;
use crossbeam_deque::Steal;
use loom::sync::{Condvar, Mutex, MutexGuard, atomic};
use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{self, *};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use loom::hint::spin_loop;
pub(crate) use loom::sync::atomic::{AtomicU8, AtomicU64, fence};
pub(crate) use loom::thread_local;

/// Loom's atomics have no `const fn new`, so these are made at first use. Loom reports a race unless
/// that use comes before the sharing. `From` and `Default` make them at once.
macro_rules! const_atomic {
    ($name:ident, $value:ty) => {
        pub(crate) struct $name($value, OnceLock<atomic::$name>);

        impl $name {
            pub(crate) const fn new(value: $value) -> Self {
                Self(value, OnceLock::new())
            }
        }

        impl From<$value> for $name {
            fn from(value: $value) -> Self {
                Self(value, atomic::$name::new(value).into())
            }
        }

        impl Default for $name {
            fn default() -> Self {
                <$value>::default().into()
            }
        }

        impl Deref for $name {
            type Target = atomic::$name;

            fn deref(&self) -> &Self::Target {
                self.1.get_or_init(|| self.0.into())
            }
        }
    };
}

const_atomic!(AtomicBool, bool);
const_atomic!(AtomicUsize, usize);

impl AtomicBool {
    /// Loom leaves a store unordered against another thread's exchange, and so would let a failed
    /// attempt on a lock undo its release.
    pub(crate) fn store(&self, value: bool, order: Ordering) {
        self.swap(value, order);
    }
}

/// Blocks where the shipped lock spins, which keeps the search finite and small.
#[derive(Default)]
pub(crate) struct Lock<T> {
    mutex: OnceLock<Mutex<()>>,
    value: UnsafeCell<T>,
}

// SAFETY: the mutex lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Lock<T> {}
impl<T> std::panic::RefUnwindSafe for Lock<T> {}
impl<T> std::panic::UnwindSafe for Lock<T> {}

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { mutex: OnceLock::new(), value: UnsafeCell::new(value) }
    }

    pub(crate) fn lock(&self) -> LockGuard<'_, T> {
        let _held = self.mutex.get_or_init(Mutex::default).lock().unwrap();
        // SAFETY: the guard holds the mutex for as long as the borrow.
        LockGuard { value: unsafe { &mut *self.value.get() }, _held }
    }

    pub(crate) fn try_lock(&self) -> Option<LockGuard<'_, T>> {
        Some(self.lock())
    }
}

pub(crate) struct LockGuard<'a, T> {
    value: &'a mut T,
    _held: MutexGuard<'a, ()>,
}

impl<T> Deref for LockGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value
    }
}

impl<T> DerefMut for LockGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value
    }
}

#[derive(Default)]
pub(crate) struct FutexWord {
    word: atomic::AtomicU32,
    kernel: Mutex<()>,
    sleepers: Condvar,
}

impl Deref for FutexWord {
    type Target = atomic::AtomicU32;

    fn deref(&self) -> &Self::Target {
        &self.word
    }
}

/// A timeout passes at once. Loom puts the other threads' steps on either side of it.
pub(crate) fn wait(word: &FutexWord, expected: u32, timeout: Option<Duration>, _: WokenBy) {
    let kernel = word.kernel.lock().unwrap();
    if word.load(Relaxed) == expected {
        match timeout {
            Some(timeout) => crate::models::clock::advance(timeout),
            None => drop(word.sleepers.wait(kernel)),
        }
    }
}

pub(crate) fn wake_one(word: &FutexWord) {
    let _kernel = word.kernel.lock().unwrap();
    word.sleepers.notify_one();
}

/// Promises no more than crossbeam's: a steal sees the push that it takes, and a look may be stale.
pub(crate) struct Injector<T> {
    len: atomic::AtomicUsize,
    /// Out of Loom's sight, so that it orders nothing.
    items: std::sync::Mutex<VecDeque<T>>,
}

impl<T> Injector<T> {
    pub(crate) fn new() -> Self {
        Self { len: 0.into(), items: Default::default() }
    }

    pub(crate) fn push(&self, item: T) {
        self.items.lock().unwrap().push_back(item);
        self.len.fetch_add(1, Release);
    }

    pub(crate) fn steal(&self) -> Steal<T> {
        match self.len.fetch_update(Acquire, Relaxed, |len| len.checked_sub(1)) {
            Ok(_) => Steal::Success(self.items.lock().unwrap().pop_front().unwrap()),
            Err(_) => Steal::Empty,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// The owner's end of a deque. Like `Injector`, it has none of the fences that crossbeam's happens to make.
pub(crate) struct Deque<T> {
    queue: Arc<Injector<T>>,
    is_lifo: bool,
}

impl<T> Deque<T> {
    pub(crate) fn new_fifo() -> Self {
        Self { queue: Arc::new(Injector::new()), is_lifo: false }
    }

    pub(crate) fn new_lifo() -> Self {
        Self { is_lifo: true, ..Self::new_fifo() }
    }

    pub(crate) fn stealer(&self) -> Stealer<T> {
        Stealer(Arc::clone(&self.queue))
    }

    pub(crate) fn push(&self, item: T) {
        self.queue.push(item);
    }

    pub(crate) fn pop(&self) -> Option<T> {
        self.queue.len.fetch_update(Relaxed, Relaxed, |len| len.checked_sub(1)).ok()?;
        let mut items = self.queue.items.lock().unwrap();
        if self.is_lifo { items.pop_back() } else { items.pop_front() }
    }

    pub(crate) fn len(&self) -> usize {
        self.queue.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

pub(crate) struct Stealer<T>(Arc<Injector<T>>);

impl<T> Stealer<T> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Takes the older half, or `limit` if that is less.
    pub(crate) fn steal_batch_with_limit(&self, to: &Deque<T>, limit: usize) -> Steal<()> {
        assert!(limit > 0);
        let batch = |len: usize| len.div_ceil(2).min(limit);
        match self.0.len.fetch_update(Acquire, Relaxed, |len| (len > 0).then(|| len - batch(len))) {
            Ok(len) => {
                let stolen = Vec::from_iter(self.0.items.lock().unwrap().drain(..batch(len)));
                stolen.into_iter().for_each(|item| to.push(item));
                Steal::Success(())
            }
            Err(_) => Steal::Empty,
        }
    }
}
