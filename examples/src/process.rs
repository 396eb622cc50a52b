//! This process as the kernel sees it, so that no figure rests on the runtime's own counters.

use crate::Result;
use std::fs;

/// How many threads the process has.
pub fn threads() -> Result<usize> {
    status("Threads")
}

/// Resident memory and page tables, in bytes.
pub fn memory() -> Result<usize> {
    Ok((status("VmRSS")? + status("VmPTE")?) * 1024)
}

/// How many descriptors are open.
pub fn descriptors() -> Result<usize> {
    Ok(fs::read_dir("/proc/self/fd").map_err(|error| format!("/proc/self/fd: {error}"))?.count())
}

fn status(field: &str) -> Result<usize> {
    const PATH: &str = "/proc/self/status";
    let status = fs::read_to_string(PATH).map_err(|error| format!("{PATH}: {error}"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
    Ok(number.ok_or_else(|| format!("{PATH} gives no {field}"))?)
}
