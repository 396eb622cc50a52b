//! What tasks cost, and that it comes back. Run the full sizes with
//! `cargo test --release --test scheduler memory:: -- --ignored --nocapture`.

use crate::support;

use greenroom::{Runtime, task};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;
use support::crowd::*;
use support::kernel::{assert_goes_quiet, memory};
use support::{
    eventually, isolated, millis, process_status, restart_child_time_limit, runtime, with_stack_in_use,
};

/// Frames are larger without optimisation, and can reach into one more page.
const DEBUG_ALLOWANCE: usize = if cfg!(debug_assertions) { 5_000 } else { 0 };
/// Stack sizes, and the most that a parked task may cost with each.
const BUDGETS: [(usize, usize); 2] =
    [(2 << 20, 13_500 + DEBUG_ALLOWANCE), (256 << 10, 10_000 + DEBUG_ALLOWANCE)];

fn runtime_with_stacks_of(size: usize) -> Runtime {
    Runtime::builder().processors(2).thread_keep_alive(millis(20)).stack_size(size).build().unwrap()
}

/// Builds and frees 200 blocks of up to 1 KB, as parsing a document does.
fn allocate_and_free() {
    drop(black_box((0..200).map(|n| vec![1_u8; 1 + n * 37 % 1000]).collect::<Vec<_>>()));
}

fn show(figures: Option<String>) {
    eprint!("{}", figures.unwrap_or_default());
}

fn park_and_release(count: usize, (stack_size, budget): (usize, usize)) {
    let runtime = runtime_with_stacks_of(stack_size);
    let before = memory();
    let tasks = park_many(&runtime, count);
    let cost = memory() - before;
    eprintln!("{count} parked tasks: {} bytes each, {} MB in all", cost / count, cost / 1_000_000);
    assert!(cost / count <= budget);

    unpark_all(tasks);
    // Stacks retire one at a time, so the time limits are on progress and not on the whole.
    let began = Instant::now();
    while let stacks @ 1.. = runtime.stats().stacks {
        restart_child_time_limit();
        eventually("stacks are retired", || runtime.stats().stacks < stacks);
    }
    assert_goes_quiet();
    let left = memory().saturating_sub(before);
    eprintln!("{} KB left after {:.1?}", left / 1000, began.elapsed());
    assert!(left < cost / 20);
}

fn spawn_without_waiting(count: usize) {
    static RAN: AtomicUsize = AtomicUsize::new(0);
    let runtime = runtime(2);
    let before = process_status("VmHWM");
    runtime.block_on(|| (0..count).for_each(|_| drop(greenroom::spawn(|| RAN.fetch_add(1, Relaxed)))));
    eventually("they all run", || RAN.load(Relaxed) == count);
    let (stacks, peak) = (runtime.stats().stacks, (process_status("VmHWM") - before) * 1024);
    eprintln!("{count} spawns: {stacks} stacks, and {} MB at the peak", peak / 1_000_000);
    assert!(stacks < 100 && peak / count < 300);
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn parked_tasks_are_small_and_their_memory_comes_back() {
    show(isolated(|| park_and_release(10_000, BUDGETS[0])));
}

fn park_after_heavy_work((stack_size, budget): (usize, usize)) {
    const TASKS: usize = 5000;
    let runtime = runtime_with_stacks_of(stack_size);
    runtime.block_on(|| ());
    let before = memory();
    let tasks =
        spawn_many(&runtime, TASKS, |_| (with_stack_in_use(100 << 10, allocate_and_free), task::park()));
    await_parked(&runtime, TASKS);
    let cost = || memory().saturating_sub(before) / TASKS;
    eventually("they cost what an empty task does", || cost() <= budget);
    assert_goes_quiet();
    eprintln!("{} bytes for each, with {} KiB stacks", cost(), stack_size >> 10);
    std::mem::forget((tasks, runtime));
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_parked_task_keeps_neither_freed_blocks_nor_deep_pages() {
    show(isolated(|| BUDGETS.into_iter().for_each(park_after_heavy_work)));
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn deep_pages_go_back_from_stacks_that_stay_in_use() {
    const TASKS: usize = 40;
    const DEPTH: usize = 1 << 20;
    isolated(|| {
        let (runtime, latch) = (runtime_with_stacks_of(2 << 20), Latch::default());
        let before = memory();
        let all_deep = std::sync::Arc::new(greenroom::sync::Barrier::new(TASKS));
        let until = latch.clone();
        // Some never park again. The others end, and leave their stacks to the short tasks of the first.
        let tasks = spawn_many(&runtime, TASKS, move |number| {
            with_stack_in_use(DEPTH, || all_deep.wait());
            while number % 2 == 0 && !until.is_open() {
                greenroom::spawn(greenroom::yield_now);
                greenroom::yield_now();
            }
        });
        eventually("half have ended", || tasks.iter().skip(1).step_by(2).all(|task| task.is_finished()));
        eventually("the pages go back", || memory().saturating_sub(before) < TASKS * DEPTH / 8);
        latch.open();
        join_all(tasks);
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn under_mlockall_only_the_pages_that_are_touched_are_locked() {
    const TASKS: usize = 200;
    isolated(|| {
        let runtime = runtime(1);
        // SAFETY: the call takes no pointers.
        if unsafe { libc::geteuid() != 0 || libc::mlockall(libc::MCL_FUTURE) != 0 } {
            return support::platform::does_not_apply("only root may lock enough memory");
        }
        let before = (memory(), process_status("VmLck"));
        let tasks = park_many(&runtime, TASKS);
        assert!(memory() - before.0 < TASKS * (200 << 10), "{} bytes", memory() - before.0);
        assert!(process_status("VmLck") - before.1 >= TASKS * 2048);
        unpark_all(tasks);
    });
}

#[test]
#[ignore = "needs 5 GB, and Linux 6.13 or later"]
fn half_a_million_parked_tasks_are_small_and_their_memory_comes_back() {
    show(isolated(|| park_and_release(500_000, BUDGETS[1])));
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn unstarted_tasks_hold_no_stack() {
    show(isolated(|| spawn_without_waiting(200_000)));
}

#[test]
#[ignore = "slow without optimisation"]
fn ten_million_unstarted_tasks_hold_no_stack() {
    show(isolated(|| spawn_without_waiting(10_000_000)));
}
