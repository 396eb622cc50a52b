//! The builders of files and directories.

use super::{File, call, fifo};
use crate::io::macros::setters;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt};
use std::panic::Location;
use std::path::Path;
use std::{fs, io};

/// How to open a file, as [`std::fs::OpenOptions`].
#[derive(Clone, Debug)]
pub struct OpenOptions {
    inner: fs::OpenOptions,
    /// `None` for options that came from std, which does not tell.
    custom_flags: Option<i32>,
}

impl OpenOptions {
    /// Options that are all off.
    #[expect(clippy::new_without_default, reason = "as std")]
    pub fn new() -> Self {
        Self { inner: fs::OpenOptions::new(), custom_flags: Some(0) }
    }

    setters! {
        /// Opens it to read.
        pub fn read(read: bool);
        /// Opens it to write.
        pub fn write(write: bool);
        /// Opens it to write, always at the end.
        pub fn append(append: bool);
        /// Empties it.
        pub fn truncate(truncate: bool);
        /// Creates it if it is missing.
        pub fn create(create: bool);
        /// Creates it, and fails if it exists.
        pub fn create_new(create_new: bool);
    }

    /// Opens a file. Hands off if it is slow. For a named pipe it parks until the other end is open.
    #[track_caller]
    pub fn open<P: AsRef<Path>>(&self, path: P) -> io::Result<File> {
        let site = Location::caller();
        let blocking_flags = self.custom_flags.filter(|flags| flags & libc::O_NONBLOCK == 0);
        let unless_fifo = call(|| {
            let wrap = match (may_be_stream(path.as_ref()), blocking_flags) {
                (Some(kind), Some(_)) if kind.is_fifo() => return None,
                (Some(_), Some(_)) => File::private,
                (Some(_), None) => File::adopt,
                (None, _) => File::stored,
            };
            Some(self.inner.open(&path).map(|file| wrap(file, site)))
        });
        unless_fifo.unwrap_or_else(|| {
            let flags = blocking_flags.unwrap_or(0) | libc::O_NONBLOCK;
            Ok(File::private(fifo::open(self.inner.clone().custom_flags(flags), path.as_ref())?, site))
        })
    }
}

/// The type of a named pipe or a character device. Asking before `open` tells in one system call both
/// whether that can wait and whether reads can.
pub(super) fn may_be_stream(path: &Path) -> Option<fs::FileType> {
    Some(fs::metadata(path).ok()?.file_type()).filter(|kind| kind.is_fifo() || kind.is_char_device())
}

impl OpenOptionsExt for OpenOptions {
    setters! {
        fn mode(mode: u32);
    }

    fn custom_flags(&mut self, flags: i32) -> &mut Self {
        self.inner.custom_flags(flags);
        self.custom_flags = Some(flags);
        self
    }
}

/// Opening a named pipe with these hands off, and is not cancellable, unless `custom_flags` is called again.
impl From<fs::OpenOptions> for OpenOptions {
    fn from(inner: fs::OpenOptions) -> Self {
        Self { inner, custom_flags: None }
    }
}

/// How to create a directory, as [`std::fs::DirBuilder`].
#[derive(Debug)]
pub struct DirBuilder {
    inner: fs::DirBuilder,
}

impl DirBuilder {
    /// A builder that creates one level, with the default mode.
    #[expect(clippy::new_without_default, reason = "as std")]
    pub fn new() -> Self {
        Self { inner: fs::DirBuilder::new() }
    }

    setters! {
        /// Also creates the directories above it, and accepts one that exists.
        pub fn recursive(recursive: bool);
    }

    /// Creates a directory. Hands off if it is slow.
    #[track_caller]
    pub fn create<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        call(|| self.inner.create(path))
    }
}

impl DirBuilderExt for DirBuilder {
    setters! {
        fn mode(mode: u32);
    }
}
