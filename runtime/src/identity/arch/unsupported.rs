//! Every other platform. `prepare` refuses, so no identity is ever made, and every thread is its own
//! carrier.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicUsize};

pub const COPYABLE_MINOR_VERSIONS: Range<u32> = 0..0;
pub const DTV_OFFSET: usize = 0;
pub const RSEQ_SIGNATURE: u32 = 0;

pub fn prepare() -> Option<()> {
    None
}

pub fn thread_pointer() -> usize {
    0
}

pub unsafe fn set_thread_pointer(_: usize) {}

pub fn control_block(_: usize, _: usize) -> usize {
    no_identities()
}

pub fn storage_start(_: usize, _: usize, _: usize) -> usize {
    no_identities()
}

pub unsafe fn leave(_: &AtomicUsize) {
    no_identities()
}

pub unsafe fn reenter(_: libc::c_int, _: usize, _: usize, _: *mut i32, _: &AtomicU32) -> isize {
    no_identities()
}

fn no_identities() -> ! {
    unreachable!("this platform has no thread identities")
}
