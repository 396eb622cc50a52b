//! Every other platform. `prepare` refuses, so no identity is ever made, and every thread is its own
//! carrier.

use super::{Callback, Entry};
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

pub fn reset_float_modes() {}

pub fn is_outside_handlers(find_out: impl FnOnce() -> bool) -> bool {
    find_out()
}

pub unsafe fn switch(_: *mut usize, _: usize, _: usize, _: *const ()) -> *const () {
    no_identities()
}

pub fn first_frame(_: Entry) -> [usize; 4] {
    no_identities()
}

pub unsafe fn call_on_stack(_: *mut (), _: Callback, _: usize) {
    no_identities()
}

pub unsafe fn call_above(_: *mut (), _: Callback, _: usize) {
    no_identities()
}

pub unsafe fn leave(_: &AtomicUsize) {
    no_identities()
}

pub unsafe fn reenter(_: usize, _: usize, _: *mut i32, _: &AtomicU32, _: usize) -> isize {
    no_identities()
}

fn no_identities() -> ! {
    unreachable!("this platform has no thread identities")
}
