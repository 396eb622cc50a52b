//! What the kernel knows about a process.

use std::{fs, mem};

/// Nanoseconds of user and system time over all threads, those that have exited included.
pub fn cpu_time(pid: u32) -> f64 {
    let mut clock = 0;
    // SAFETY: a timespec is plain integers.
    let mut time: libc::timespec = unsafe { mem::zeroed() };
    // SAFETY: each call writes only to the local that it is given.
    let found = unsafe {
        libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    assert!(found, "process {pid} has no CPU clock");
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

pub fn threads(pid: u32) -> f64 {
    status(pid, "Threads:")
}

/// Resident bytes, with the page tables, which sparse stacks make large.
pub fn memory(pid: u32) -> f64 {
    (status(pid, "VmRSS:") + status(pid, "VmPTE:")) * 1024.0
}

fn status(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("/proc is mounted");
    let mut words = status.split_whitespace().skip_while(|word| *word != field);
    let number = words.nth(1).and_then(|word| word.parse().ok());
    number.unwrap_or_else(|| panic!("process {pid} has no {field}"))
}
