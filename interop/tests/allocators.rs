//! What 10,000 allocating tasks cost under each allocator. `--nocapture` shows the figures.

mod support;

use greenroom::PerWorker;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::process::Command;
use support::{in_task, in_tasks, migrate};

fn bytes_per_task(program: &str, tasks: usize) -> f64 {
    let output = Command::new(program).arg(tasks.to_string()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
}

fn compare_with_glibc(name: &str, bare: &str, wrapped: &str) {
    let glibc = bytes_per_task(env!("CARGO_BIN_EXE_glibc"), 10_000);
    // Without the wrapper, that many tasks could take gigabytes.
    let (bare, wrapped) = (bytes_per_task(bare, 500), bytes_per_task(wrapped, 10_000));
    println!("bytes for each task: glibc {glibc}, {name} {bare}, PerWorker({name}) {wrapped}");
    assert!(wrapped <= 1.3 * glibc);
    assert!(bare > 1.3 * glibc, "{name} no longer needs the wrapper");
}

#[test]
fn wrapped_mimalloc_needs_about_as_much_memory_as_glibc() {
    compare_with_glibc(
        "mimalloc",
        env!("CARGO_BIN_EXE_mimalloc_bare"),
        env!("CARGO_BIN_EXE_mimalloc_wrapped"),
    );
}

#[test]
fn wrapped_jemalloc_needs_about_as_much_memory_as_glibc() {
    compare_with_glibc(
        "jemalloc",
        env!("CARGO_BIN_EXE_jemalloc_bare"),
        env!("CARGO_BIN_EXE_jemalloc_wrapped"),
    );
}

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
fn an_inlined_allocator_sees_the_thread_locals_of_the_os_thread_alone() {
    let task = |index| {
        CALLS.set(index);
        for _ in 0..3 {
            let before = greenroom::as_os_thread(|| CALLS.get());
            drop(std::hint::black_box(Box::new(index)));
            assert_eq!((CALLS.get(), greenroom::as_os_thread(|| CALLS.get())), (index, before + 2));
            migrate();
        }
    };
    in_task(2, move || in_tasks(20, task));
}
