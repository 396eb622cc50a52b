//! glibc's `malloc` keeps up to 230 KB of freed blocks for each thread, which would be for each task.
//! So an identity borrows its carrier's cache. `malloc` never switches, so one thread at a time uses it.
//!
//! The cache hangs on a thread-local pointer that glibc does not publish. It is found by watching one
//! block go in and come out. Where that does not show it beyond doubt, each identity has its own.

use super::{Carrier, Identity, arch};
use crate::sys::{futex, library};
use std::hint::black_box;
use std::ptr::NonNull;
use std::sync::OnceLock;

const WORD: usize = size_of::<usize>();
/// The smallest block's list is among a cache's first words in every glibc, and a cache has more.
const TABLE_WORDS: usize = 64;

static LAYOUT: OnceLock<Layout> = OnceLock::new();

#[derive(Clone, Copy)]
struct Layout {
    /// From the thread pointer. glibc's own thread-locals are static, so it is the same in every thread.
    offset: usize,
    /// What a thread that has never allocated has there.
    unused: usize,
}

/// A thread's pointer to its cache.
pub(super) struct Slot(NonNull<usize>);

impl Slot {
    pub(super) fn of(thread_pointer: usize) -> Option<Self> {
        NonNull::new(thread_pointer.wrapping_add(LAYOUT.get()?.offset) as _).map(Self)
    }

    /// # Safety
    /// `cache` must be from `own`, on the only thread that uses the slot until the next `lend`.
    #[inline(always)]
    pub(super) unsafe fn lend(&self, cache: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.0.write_volatile(cache) };
    }

    /// # Safety
    /// No thread may be under the slot's identity.
    pub(super) unsafe fn take_back(&self) {
        // SAFETY: the caller's promise.
        LAYOUT.get().into_iter().for_each(|layout| unsafe { self.0.write_volatile(layout.unused) });
    }
}

/// The calling thread's cache, which lasts as long as the thread.
pub(super) fn own() -> usize {
    Slot::of(arch::thread_pointer()).map_or(0, |slot| {
        // glibc makes it on first use.
        cycle_block();
        // SAFETY: the slot is this thread's.
        unsafe { slot.0.read_volatile() }
    })
}

/// Finds the slot. `unused` must never have allocated, and must have been made before this call.
pub(super) fn discover(unused: &Identity) {
    // Only glibc has this function. If `malloc` is another library's, no word here changes.
    let in_glibc = super::glibc::symbol::<u8>(c"gnu_get_libc_version");
    let Some(storage) = in_glibc.and_then(|code| library::thread_locals_of(code.addr().get())) else {
        return;
    };
    let offsets = storage.step_by(WORD).map(|address| address.wrapping_sub(arch::thread_pointer()));
    // SAFETY: these are words of the identity's thread-locals, and of blocks that `malloc` hangs on them.
    let read = |address: usize| unsafe { (address as *const usize).read_volatile() };
    let value = |offset: usize| read(unused.pointer.wrapping_add(offset));
    let holds =
        |layout: &Layout, block| (0..TABLE_WORDS).any(|n| read(value(layout.offset) + n * WORD) == block);
    let under_it = |step: &mut dyn FnMut()| {
        // SAFETY: the identity is new, and the steps only call `malloc` and `free`.
        unsafe { unused.call(&Carrier::current(), step) }
    };

    let mut found: Vec<_> = offsets.map(|offset| Layout { offset, unused: value(offset) }).collect();
    let mut block = 0;
    under_it(&mut || block = cycle_block());
    // Besides the cache, a first allocation sets the arena, and perhaps `errno`.
    let is_new_pointer = |layout: &Layout| {
        let now = value(layout.offset);
        now != layout.unused
            && now.is_multiple_of(WORD)
            && [now, now.wrapping_add((TABLE_WORDS - 1) * WORD)].into_iter().all(futex::is_readable)
    };
    found.retain(|layout| block != 0 && is_new_pointer(layout) && holds(layout, block));
    let mut again = 0;
    // SAFETY: the call takes no pointers. The block stays, as the identity does.
    under_it(&mut || again = black_box(unsafe { libc::malloc(1) }).addr());
    if let [layout] = found[..]
        && again == block
        && !holds(&layout, block)
    {
        _ = LAYOUT.set(layout);
    }
}

/// Allocates and frees the smallest block, and returns where it was.
fn cycle_block() -> usize {
    // SAFETY: the block is freed once, and never used.
    unsafe {
        let block = black_box(libc::malloc(1));
        libc::free(block);
        block.addr()
    }
}
