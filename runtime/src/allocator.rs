//! Keeps an allocator's thread caches with the OS threads.

use crate::identity::as_carrier;
use std::alloc::{GlobalAlloc, Layout};

/// An allocator that sees the few OS threads, and not the many tasks.
///
/// mimalloc and jemalloc keep a cache for each thread, and to them every task is a thread. Wrapped
/// in this, they keep one for each worker. Each call from a task then swaps the thread pointer
/// twice. glibc's `malloc`, Rust's default, needs no wrapper.
///
/// ```
/// # use std::alloc::System as MiMalloc;
/// #[global_allocator]
/// static ALLOCATOR: greenroom::PerWorker<MiMalloc> = greenroom::PerWorker(MiMalloc);
///
/// assert_eq!(greenroom::spawn(|| vec![7; 1000].len()).join().unwrap(), 1000);
/// ```
///
/// It never waits, and starts no runtime. Outside a task it only forwards the call.
#[derive(Clone, Copy, Debug, Default)]
pub struct PerWorker<A>(pub A);

// SAFETY: every call is forwarded unchanged. `A` is `Sync`, so any thread may make it, and an
// allocator never unwinds, which is all that `as_carrier` asks.
unsafe impl<A: GlobalAlloc + Sync> GlobalAlloc for PerWorker<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as for the impl, and the caller's promise.
        unsafe { as_carrier(|| self.0.alloc(layout)) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as for the impl, and the caller's promise.
        unsafe { as_carrier(|| self.0.alloc_zeroed(layout)) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: as for the impl, and the caller's promise.
        unsafe { as_carrier(|| self.0.realloc(block, layout, new_size)) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as for the impl, and the caller's promise.
        unsafe { as_carrier(|| self.0.dealloc(block, layout)) }
    }
}
