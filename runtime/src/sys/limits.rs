//! The process's limit on open descriptors, and the kernel's table of them.
//!
//! The kernel doubles the table on demand. In a process with threads, whoever needs the new slot then
//! sleeps through an RCU grace period of several milliseconds. So the table is grown ahead: before
//! `main`, when there are no threads and it costs microseconds, and later from a thread of its own.

use super::{check, thread};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The table costs the kernel eight bytes a slot, which every program pays.
const SLOTS_AT_START: u64 = 16_384;
/// For a program that has said that it needs many.
const SLOTS_WHEN_RAISED: u64 = 65_536;

/// The slots that the table has or is being given, at least.
static SLOTS: AtomicU64 = AtomicU64::new(0);
/// The descriptor at which to look at the table and the limit again.
static NEXT_LOOK: AtomicU64 = AtomicU64::new(256);

#[used]
// SAFETY: the entry is a C function, which needs nothing to have been set up.
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn grow_at_start() {
        claim_slots(SLOTS_AT_START).into_iter().for_each(grow_table);
    }
    grow_at_start
};

/// Keeps the table well ahead of a descriptor that has just been opened.
#[inline]
pub(crate) fn note_descriptor(number: u64) {
    #[cold]
    fn look(number: u64) {
        NEXT_LOOK.fetch_max(2 * number, Relaxed);
        if let Some(slots) = claim_slots(SLOTS_AT_START.max(4 * (1 << number.ilog2()))) {
            // With no thread to be had, the table grows on demand.
            _ = thread::spawn(c"greenroom-table", move || grow_table(slots));
        }
    }
    if number >= NEXT_LOOK.load(Relaxed) {
        look(number);
    }
}

/// How far the caller is to grow the table, if the limit allows more than has been claimed.
fn claim_slots(wanted: u64) -> Option<u64> {
    let slots = wanted.min(descriptor_limits().rlim_cur);
    (SLOTS.fetch_max(slots, Relaxed) < slots).then_some(slots)
}

fn grow_table(slots: u64) {
    // SAFETY: the call takes no pointers, and fails. The kernel makes room for the second descriptor
    // before it finds that the first is none, so nothing is opened or replaced.
    unsafe { libc::dup3(-1, (slots - 1) as libc::c_int, libc::O_CLOEXEC) };
}

pub(crate) fn descriptor_limits() -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a live local. With that and a known resource the call cannot fail.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit
}

/// Raises the soft limit on open descriptors to the hard limit, and returns the new limit.
///
/// Shells commonly start programs with a soft limit of 1,024, far below the hard one. This also
/// grows the kernel's descriptor table, which takes milliseconds once there are threads. So call it
/// first thing in `main`.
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
    claim_slots(SLOTS_WHEN_RAISED).into_iter().for_each(grow_table);
    Ok(limit.rlim_cur)
}
