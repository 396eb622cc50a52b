//! What tasks cost, and that it comes back. Run the full sizes with
//! `cargo test --release --test memory -- --ignored --nocapture`.

mod support;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;
use support::crowd::*;
use support::kernel::{assert_goes_quiet, memory};
use support::{eventually, isolated, process_status, restart_child_time_limit, runtime};

/// Frames are larger without optimisation, and can reach into one more page.
const BYTES_PER_TASK: usize = if cfg!(debug_assertions) { 15_000 } else { 10_000 };

fn show(figures: Option<String>) {
    eprint!("{}", figures.unwrap_or_default());
}

fn park_and_release(count: usize) {
    let runtime = thrifty_runtime(2);
    let before = memory();
    let tasks = park_many(&runtime, count);
    let cost = memory() - before;
    eprintln!("{count} parked tasks: {} bytes each, {} MB in all", cost / count, cost / 1_000_000);
    assert!(cost / count <= BYTES_PER_TASK);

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
fn parked_tasks_are_small_and_their_memory_comes_back() {
    support::only_with_identities!();
    show(isolated(|| park_and_release(10_000)));
}

#[test]
#[ignore = "needs 5 GB, and Linux 6.13 or later"]
fn half_a_million_parked_tasks_are_small_and_their_memory_comes_back() {
    show(isolated(|| park_and_release(500_000)));
}

#[test]
fn unstarted_tasks_hold_no_stack() {
    support::only_with_identities!();
    show(isolated(|| spawn_without_waiting(200_000)));
}

#[test]
#[ignore = "slow without optimisation"]
fn ten_million_unstarted_tasks_hold_no_stack() {
    show(isolated(|| spawn_without_waiting(10_000_000)));
}
