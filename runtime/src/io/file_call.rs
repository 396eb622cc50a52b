//! Calls that may wait for a file system or a device, which epoll cannot watch.

use crate::blocking;
use crate::executor::CallKind;
use crate::policy::CallSpeed;
use std::panic::Location;

/// Runs a file system call, expecting it to be as quick as the last from the same place.
#[inline]
#[track_caller]
pub(crate) fn file_call<R>(f: impl FnOnce() -> R) -> R {
    blocking::call(CallKind::File, CallSpeed::of(Location::caller()), f)
}
