//! The runtime's test helpers, and tasks that are sure to change threads.

#![allow(dead_code, reason = "each test program uses a different part")]

#[path = "../../../tests/support/mod.rs"]
mod common;

pub use common::*;

use libloading::Library;
use std::thread;

/// Returns on another OS thread, having had another task block this one.
pub fn migrate() {
    // SAFETY: the call takes no arguments.
    let os_thread = || unsafe { libc::gettid() };
    let first = os_thread();
    eventually("the task changes threads", || {
        greenroom::spawn(|| greenroom::blocking(|| thread::sleep(millis(2))));
        greenroom::yield_now();
        os_thread() != first
    });
}

/// Runs `task` for each index below `count`, all at once, and returns the results in order.
pub fn in_tasks<T: Send>(count: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let task = &task;
    greenroom::scope(|scope| {
        let handles: Vec<_> = (0..count).map(|index| scope.spawn(move || task(index))).collect();
        handles.into_iter().map(|handle| handle.join().unwrap()).collect()
    })
}

/// Changes no id, but glibc still has every thread make the call.
pub fn setuid_to_the_same_user() {
    // SAFETY: the calls take no pointers.
    assert_eq!(unsafe { libc::setuid(libc::getuid()) }, 0);
}

pub fn load(path: &std::path::Path) -> Library {
    // SAFETY: the tests load only their own libraries, which run nothing when loaded.
    unsafe { Library::new(path) }.unwrap()
}
