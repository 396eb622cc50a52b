//! Values that are made once.

use super::Once;
use crate::sys::Lock;
use std::ops::{Deref, DerefMut};
use std::{fmt, sync};

/// As [`std::sync::OnceLock`], but tasks park while another makes the value, which may itself park.
pub struct OnceLock<T> {
    /// Set only inside `once`, so std's cell never has to block.
    value: sync::OnceLock<T>,
    once: Once,
}

impl<T> OnceLock<T> {
    /// An empty cell.
    pub const fn new() -> Self {
        Self { value: sync::OnceLock::new(), once: Once::new() }
    }

    /// The value, if it has been set.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// The value, if it has been set.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.get_mut()
    }

    /// Parks until the value has been set.
    pub fn wait(&self) -> &T {
        self.once.wait_force();
        self.value.wait()
    }

    /// Sets the value, or returns it if there is one already. Parks while another task makes one.
    pub fn set(&self, value: T) -> Result<(), T> {
        let mut value = Some(value);
        self.get_or_init(|| value.take().expect("called at most once"));
        value.map_or(Ok(()), Err)
    }

    /// The value, made by `f` if there is none. If `f` panics, the cell stays empty.
    #[inline]
    pub fn get_or_init<F: FnOnce() -> T>(&self, f: F) -> &T {
        self.once.call_once_force(|_| _ = self.value.get_or_init(f));
        self.value.wait()
    }

    /// The value, if it has been set.
    pub fn into_inner(self) -> Option<T> {
        self.value.into_inner()
    }

    /// Takes the value out, and leaves the cell empty.
    pub fn take(&mut self) -> Option<T> {
        std::mem::take(self).into_inner()
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> Self {
        let cell = Self::new();
        cell.get_or_init(|| value);
        cell
    }
}

impl<T: Clone> Clone for OnceLock<T> {
    fn clone(&self) -> Self {
        self.get().cloned().map_or_else(Self::new, Self::from)
    }
}

impl<T: PartialEq> PartialEq for OnceLock<T> {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl<T: Eq> Eq for OnceLock<T> {}

impl<T: fmt::Debug> fmt::Debug for OnceLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

/// As [`std::sync::LazyLock`], but tasks park while another makes the value, which may itself park.
pub struct LazyLock<T, F = fn() -> T> {
    cell: OnceLock<T>,
    make: Lock<Option<F>>,
}

impl<T, F: FnOnce() -> T> LazyLock<T, F> {
    /// A value that `make` will make when it is first used.
    pub const fn new(make: F) -> Self {
        Self { cell: OnceLock::new(), make: Lock::new(Some(make)) }
    }

    /// The value, made now if need be.
    ///
    /// # Panics
    /// If making it panics, now or earlier.
    #[inline]
    pub fn force(this: &Self) -> &T {
        this.cell.get_or_init(|| {
            let make = this.make.lock().take();
            make.expect("LazyLock instance has previously been poisoned")()
        })
    }

    /// As [`force`](Self::force).
    pub fn force_mut(this: &mut Self) -> &mut T {
        Self::force(this);
        this.cell.get_mut().expect("it has just been made")
    }
}

impl<T, F> LazyLock<T, F> {
    /// The value, if it has been made.
    pub fn get(this: &Self) -> Option<&T> {
        this.cell.get()
    }

    /// The value, if it has been made.
    pub fn get_mut(this: &mut Self) -> Option<&mut T> {
        this.cell.get_mut()
    }
}

impl<T, F: FnOnce() -> T> Deref for LazyLock<T, F> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        Self::force(self)
    }
}

impl<T, F: FnOnce() -> T> DerefMut for LazyLock<T, F> {
    fn deref_mut(&mut self) -> &mut T {
        Self::force_mut(self)
    }
}

impl<T: Default> Default for LazyLock<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}

impl<T: fmt::Debug, F> fmt::Debug for LazyLock<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let uninit: &dyn fmt::Debug = &format_args!("<uninit>");
        f.debug_tuple("LazyLock").field(Self::get(self).map_or(uninit, |value| value)).finish()
    }
}
