//! What the calling task holds, for the search for deadlocks.

use super::current::Current;
use crate::sys::Defer;
use std::ptr;

/// Something that the calling task holds, and that waits on the same address depend on.
#[derive(Clone, Copy)]
pub(crate) struct Holding {
    address: usize,
    shared: bool,
}

impl Holding {
    #[inline]
    pub(crate) fn exclusive<T>(object: &T) -> Self {
        const { assert!(align_of::<T>() > 1) };
        Self { address: ptr::from_ref(object).addr(), shared: false }
    }

    #[inline]
    pub(crate) fn shared<T>(object: &T) -> Self {
        Self { shared: true, ..Self::exclusive(object) }
    }

    #[inline]
    pub(crate) fn begin(self) {
        Current::with(|current| {
            current.map(|current| current.status().begin_holding(self.address, self.shared))
        });
    }

    #[inline]
    pub(crate) fn end(self) {
        Current::with(|current| {
            current.map(|current| current.status().end_holding(self.address, self.shared))
        });
    }

    #[inline]
    pub(crate) fn during<R>(self, f: impl FnOnce() -> R) -> R {
        self.begin();
        let _end = Defer(|| self.end());
        f()
    }
}
