//! Files, with the API of [`std::fs`].
//!
//! epoll cannot watch a regular file, so each call runs in place as [`blocking`](crate::blocking)
//! does. One that is served from the page cache changes no thread; a slow one hands off its
//! processor. File calls are admitted apart from other blocking calls, and are not cancellable.

mod file;

pub use file::File;
pub use std::fs::{FileTimes, FileType, Metadata, Permissions, TryLockError};

use crate::blocking;
use crate::scheduler::{Kind, Pace};
use std::panic::Location;

/// Runs a file system call, expecting it to be as quick as the last from the same place.
#[inline]
#[track_caller]
fn call<R>(f: impl FnOnce() -> R) -> R {
    blocking::call(Kind::File, Pace::of(Location::caller()), f)
}
