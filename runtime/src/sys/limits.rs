//! The process's limit on open descriptors.

use super::check;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

/// The descriptor table costs the kernel eight bytes a slot, so it is grown ahead only this far.
const PREGROWN_DESCRIPTORS: u64 = 65_536;

pub(crate) fn descriptor_limits() -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a live local. With that and a known resource the call cannot fail.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit
}

/// Raises the soft limit on open descriptors to the hard limit, and returns the new limit.
///
/// Shells commonly start programs with a soft limit of 1,024, far below the hard one. This also
/// grows the kernel's descriptor table, which stalls a threaded process for milliseconds each time
/// that it happens on demand. So call it first thing in `main`.
///
/// Child processes inherit the new limit, and C code that uses `select` cannot take descriptors
/// above 1,023, which is why the runtime does not do this unasked.
///
/// ```
/// let limit = greenroom::raise_descriptor_limit()?;
/// println!("up to {limit} descriptors");
/// # std::io::Result::Ok(())
/// ```
pub fn raise_descriptor_limit() -> io::Result<u64> {
    let mut limit = descriptor_limits();
    limit.rlim_cur = limit.rlim_max;
    // SAFETY: `limit` is a live local.
    check(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) })?;

    let highest = limit.rlim_cur.min(PREGROWN_DESCRIPTORS) as libc::c_int - 1;
    // SAFETY: duplicating takes no pointers and changes nothing about the original.
    if let Ok(fd) = check(unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_DUPFD_CLOEXEC, highest) }) {
        // SAFETY: the descriptor is new, so nothing else owns it.
        drop(unsafe { OwnedFd::from_raw_fd(fd) });
    }
    Ok(limit.rlim_cur)
}
