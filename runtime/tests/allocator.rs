//! `PerWorker` around an allocator written in Rust. It matters most under `--profile lto`.

mod support;

use greenroom::PerWorker;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use support::{in_task, millis};

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
}

/// An allocator in Rust, whose use of a thread-local the optimiser can inline into its callers.
struct Counting;

// SAFETY: `System` does the work.
unsafe impl GlobalAlloc for Counting {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: PerWorker<Counting> = PerWorker(Counting);

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn an_inlined_allocator_sees_the_thread_locals_of_the_os_thread_alone() {
    let task = |index| {
        CALLS.set(index);
        for _ in 0..3 {
            let before = greenroom::as_os_thread(|| CALLS.get());
            drop(std::hint::black_box(Box::new(index)));
            assert_eq!((CALLS.get(), greenroom::as_os_thread(|| CALLS.get())), (index, before + 2));
            greenroom::sleep(millis(1));
        }
    };
    in_task(2, move || {
        greenroom::scope(|scope| (0..20).for_each(|index| drop(scope.spawn(move || task(index)))))
    });
}
