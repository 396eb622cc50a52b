//! The builders of files and directories.

use super::{File, call};
use crate::io::macros::setters;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::{fs, io};

/// How to open a file, as [`std::fs::OpenOptions`].
#[derive(Clone, Debug)]
pub struct OpenOptions {
    inner: fs::OpenOptions,
}

impl OpenOptions {
    /// Options that are all off.
    #[expect(clippy::new_without_default, reason = "as std")]
    pub fn new() -> Self {
        Self { inner: fs::OpenOptions::new() }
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

    /// Opens a file. Hands off if it is slow.
    #[track_caller]
    pub fn open<P: AsRef<Path>>(&self, path: P) -> io::Result<File> {
        File::open_with(|| self.inner.open(path))
    }
}

impl OpenOptionsExt for OpenOptions {
    setters! {
        fn mode(mode: u32);
        fn custom_flags(flags: i32);
    }
}

impl From<fs::OpenOptions> for OpenOptions {
    fn from(inner: fs::OpenOptions) -> Self {
        Self { inner }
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
