//! This process as the kernel sees it, so that no figure rests on the runtime's own counters.

use crate::Result;
use greenroom::Runtime;
use std::fs;

/// How many threads the process has.
pub fn threads() -> Result<usize> {
    status("Threads")
}

/// Starts a runtime and drops it, and returns how many threads stay. Those are the diagnostics':
/// `GREENROOM_TRACE` and `GREENROOM_SIGQUIT` each keep one, and the first a file, until the process ends.
pub fn start_diagnostics() -> Result<usize> {
    let before = threads()?;
    drop(Runtime::builder().processors(1).build()?);
    Ok(threads()? - before)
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
