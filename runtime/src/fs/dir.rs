//! Listing a directory.

use super::{FileType, Metadata, call};
use crate::blocking;
use crate::executor::CallKind;
use crate::policy::CallSpeed;
use std::ffi::OsString;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

/// The entries of a directory, without `.` and `..`. Opening it, and each step, hands off if slow.
#[track_caller]
pub fn read_dir<P: AsRef<Path>>(path: P) -> io::Result<ReadDir> {
    Ok(ReadDir { inner: call(|| fs::read_dir(path))?, speed: CallSpeed::quick() })
}

/// The iterator that [`read_dir`] returns.
pub struct ReadDir {
    inner: fs::ReadDir,
    speed: CallSpeed,
}

impl Iterator for ReadDir {
    type Item = io::Result<DirEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(blocking::call(CallKind::File, &self.speed, || self.inner.next())?.map(DirEntry))
    }
}

/// A name in a directory, as [`std::fs::DirEntry`].
pub struct DirEntry(fs::DirEntry);

impl DirEntry {
    /// The directory's path joined with the name.
    pub fn path(&self) -> PathBuf {
        self.0.path()
    }

    /// The name alone.
    pub fn file_name(&self) -> OsString {
        self.0.file_name()
    }

    /// The metadata, of a symbolic link itself if this is one. Hands off if it is slow.
    #[track_caller]
    pub fn metadata(&self) -> io::Result<Metadata> {
        call(|| self.0.metadata())
    }

    /// The type. Hands off if the listing did not say, and asking is slow.
    #[track_caller]
    pub fn file_type(&self) -> io::Result<FileType> {
        call(|| self.0.file_type())
    }
}

impl DirEntryExt for DirEntry {
    fn ino(&self) -> u64 {
        self.0.ino()
    }
}

impl fmt::Debug for ReadDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl fmt::Debug for DirEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
