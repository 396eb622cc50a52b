//! Values of which each task has its own.

use crate::executor::Current;
use crate::record::contain_panic;
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::{error, fmt, ptr};

const DESTROYED: &str = "cannot use a task-local value during or after its destruction";

/// `None` once it has been dropped.
type Value = Option<Rc<dyn Any>>;

thread_local! {
    /// By the address of their key, in order of first use.
    static VALUES: RefCell<Vec<(usize, Value)>> = const { RefCell::new(Vec::new()) };
}

/// Declares values of which each task has its own, with the syntax of [`thread_local!`].
///
/// A `thread_local!` in a task may hold what an earlier task left in it. This one is made afresh at
/// its first use in each task, and dropped when the task ends, before `join` returns. On a plain
/// thread it is that thread's own.
///
/// ```
/// use std::cell::Cell;
///
/// greenroom::task_local!(static REQUESTS: Cell<u32> = Cell::new(0));
///
/// greenroom::spawn(|| REQUESTS.set(7)).join().unwrap();
/// assert_eq!(greenroom::spawn(|| REQUESTS.get()).join().unwrap(), 0);
/// ```
#[macro_export]
macro_rules! task_local {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $initial:expr);* $(;)?) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::task::LocalKey<$type> = $crate::task::LocalKey::new(|| $initial);
    )*};
}

/// A value declared by [`task_local!`](crate::task_local), as [`std::thread::LocalKey`].
pub struct LocalKey<T: 'static> {
    make: fn() -> T,
    /// Being mutable keeps the linker from merging two keys, whose addresses tell them apart.
    _distinct: std::sync::atomic::AtomicBool,
}

/// The task's value has been dropped, because the task is ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AccessError;

impl fmt::Display for AccessError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the task-local value has been dropped")
    }
}

impl error::Error for AccessError {}

impl<T: 'static> LocalKey<T> {
    #[doc(hidden)]
    pub const fn new(make: fn() -> T) -> Self {
        Self { make, _distinct: std::sync::atomic::AtomicBool::new(false) }
    }

    /// Calls `f` with this task's value.
    ///
    /// # Panics
    /// If the value has been dropped, which only another such value's destructor can see.
    #[track_caller]
    pub fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        self.try_with(f).expect(DESTROYED)
    }

    /// As [`with`](Self::with), with an error in place of the panic.
    pub fn try_with<R>(&'static self, f: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
        self.with_or_make(self.make, f)
    }

    /// Sets the value in place of `make`'s if there is none, and otherwise by `assign`.
    fn store(&'static self, value: T, assign: fn(&T, T)) {
        let value = Cell::new(Some(value));
        let stored = self.with_or_make(
            || value.take().expect("taken once"),
            |present| value.take().into_iter().for_each(|value| assign(present, value)),
        );
        stored.expect(DESTROYED);
    }

    fn with_or_make<R>(
        &'static self,
        make: impl FnOnce() -> T,
        f: impl FnOnce(&T) -> R,
    ) -> Result<R, AccessError> {
        let address = ptr::from_ref(self).addr();
        let find = |values: &RefCell<Vec<_>>| {
            values.borrow().iter().find_map(|(key, value)| (*key == address).then(|| Option::clone(value)))
        };
        let value: Rc<dyn Any> = match VALUES.try_with(find).map_err(|_| AccessError)? {
            Some(value) => value.ok_or(AccessError)?,
            None => {
                let value = Rc::new(make());
                VALUES.with_borrow_mut(|values| values.push((address, Some(value.clone()))));
                Current::with(|current| {
                    current.inspect(|current| current.at_task_end(drop_values)).map(drop)
                });
                value
            }
        };
        Ok(f(value.downcast_ref().expect("a key has one type")))
    }
}

/// Newest first. A destructor may use other values, or make new ones.
fn drop_values() {
    while let Some(value) =
        VALUES.with_borrow_mut(|values| values.iter_mut().rev().find_map(|(_, value)| value.take()))
    {
        contain_panic(|| drop(value));
    }
    VALUES.with_borrow_mut(Vec::clear);
}

impl<T: 'static> LocalKey<Cell<T>> {
    /// Sets this task's value, without running the initialiser.
    pub fn set(&'static self, value: T) {
        self.store(Cell::new(value), |cell, value| cell.set(value.into_inner()));
    }

    /// This task's value.
    pub fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    /// Takes this task's value, and leaves the default.
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(Cell::take)
    }

    /// Sets this task's value, and returns the old one.
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

impl<T: 'static> LocalKey<RefCell<T>> {
    /// Calls `f` with this task's value.
    pub fn with_borrow<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        self.with(|cell| f(&cell.borrow()))
    }

    /// Calls `f` with this task's value, to change.
    pub fn with_borrow_mut<R>(&'static self, f: impl FnOnce(&mut T) -> R) -> R {
        self.with(|cell| f(&mut cell.borrow_mut()))
    }

    /// Sets this task's value, without running the initialiser.
    pub fn set(&'static self, value: T) {
        self.store(RefCell::new(value), |cell, value| drop(cell.replace(value.into_inner())));
    }

    /// Takes this task's value, and leaves the default.
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(RefCell::take)
    }

    /// Sets this task's value, and returns the old one.
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

impl<T: 'static> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}
