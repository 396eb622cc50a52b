//! Statics that start afresh in a forked child.

use greenroom_netpoll::Process;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering::*};

/// A value that each process makes at its first use. An ancestor's is leaked, and never looked into.
pub(crate) struct PerProcess<T>(AtomicPtr<(Process, T)>, PhantomData<T>);

impl<T: Default> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()), PhantomData)
    }

    /// A signal handler may call this.
    #[inline]
    pub(crate) fn existing(&'static self) -> Option<&'static T> {
        // SAFETY: what is stored is never freed.
        let (process, value) = unsafe { self.0.load(Acquire).as_ref() }?;
        process.is_current().then_some(value)
    }

    #[inline]
    pub(crate) fn get(&'static self) -> &'static T {
        self.existing().unwrap_or_else(|| self.make())
    }

    #[cold]
    fn make(&'static self) -> &'static T {
        Process::count_forks();
        let inherited = self.0.load(Acquire);
        if self.existing().is_none() {
            // The loser of a race leaks a value that holds nothing.
            let fresh = Box::into_raw(Box::new((Process::current(), T::default())));
            _ = self.0.compare_exchange(inherited, fresh, AcqRel, Acquire);
        }
        self.get()
    }
}
