//! Files, with the API of [`std::fs`].
//!
//! epoll cannot watch a regular file, so each call runs in place as [`blocking()`](crate::blocking())
//! does. One that is served from the page cache changes no thread; a slow one hands off its
//! processor. File calls are admitted apart from other blocking calls, and are not cancellable.
//!
//! A named pipe or a terminal is the exception: waiting on it parks, and obeys deadlines and cancellation.
//!
//! ```
//! use greenroom::fs;
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("greeting");
//! fs::write(&path, "hello")?;
//! assert_eq!(greenroom::spawn(|| fs::read_to_string(path)).join().unwrap()?, "hello");
//! # std::io::Result::Ok(())
//! ```

mod dir;
mod fifo;
mod file;
mod options;
mod whole;

pub use dir::{DirEntry, ReadDir, read_dir};
pub use file::File;
pub use options::{DirBuilder, OpenOptions};
pub use std::fs::{FileTimes, FileType, Metadata, Permissions, TryLockError};
pub use whole::{read, read_to_string, write};

pub(crate) use crate::io::file_call as call;

use std::io;
use std::path::{Path, PathBuf};

/// Functions that are those of `$module`, run as file calls.
macro_rules! functions {
    ($module:path: $(
        $(#[$doc:meta])*
        fn $name:ident<$($generic:ident: $bound:path),*>($($argument:ident: $type:ty),*) -> $output:ty;
    )*) => {$(
        $(#[$doc])*
        /// Hands off if it is slow.
        #[track_caller]
        pub fn $name<$($generic: $bound),*>($($argument: $type),*) -> io::Result<$output> {
            use $module as original;
            call(|| original::$name($($argument),*))
        }
    )*};
}

functions! { std::fs:
    /// The absolute path, with every link resolved.
    fn canonicalize<P: AsRef<Path>>(path: P) -> PathBuf;
    /// Copies a file's contents and permissions, and returns its length.
    fn copy<P: AsRef<Path>, Q: AsRef<Path>>(from: P, to: Q) -> u64;
    /// Creates a directory.
    fn create_dir<P: AsRef<Path>>(path: P) -> ();
    /// Creates a directory and those above it that are missing.
    fn create_dir_all<P: AsRef<Path>>(path: P) -> ();
    /// Whether the path leads to anything.
    fn exists<P: AsRef<Path>>(path: P) -> bool;
    /// Gives a file another name.
    fn hard_link<P: AsRef<Path>, Q: AsRef<Path>>(original: P, link: Q) -> ();
    /// The metadata of what the path leads to.
    fn metadata<P: AsRef<Path>>(path: P) -> Metadata;
    /// Where a symbolic link points.
    fn read_link<P: AsRef<Path>>(path: P) -> PathBuf;
    /// Removes an empty directory.
    fn remove_dir<P: AsRef<Path>>(path: P) -> ();
    /// Removes a directory and all that is in it, following no links.
    fn remove_dir_all<P: AsRef<Path>>(path: P) -> ();
    /// Removes a file.
    fn remove_file<P: AsRef<Path>>(path: P) -> ();
    /// Moves a file or directory, replacing what is there.
    fn rename<P: AsRef<Path>, Q: AsRef<Path>>(from: P, to: Q) -> ();
    /// Changes permissions.
    fn set_permissions<P: AsRef<Path>>(path: P, permissions: Permissions) -> ();
    /// As [`metadata`], but of a symbolic link itself.
    fn symlink_metadata<P: AsRef<Path>>(path: P) -> Metadata;
}

/// As [`std::os::unix::fs`]. The traits are std's own, and this crate's types implement them.
pub mod unix {
    use super::{Path, call, io};
    use std::os::fd::AsFd;
    pub use std::os::unix::fs::{
        DirBuilderExt, DirEntryExt, FileExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt,
    };

    functions! { std::os::unix::fs:
        /// Changes the owner, the group or both.
        fn chown<P: AsRef<Path>>(path: P, user: Option<u32>, group: Option<u32>) -> ();
        /// Changes the process's root directory.
        fn chroot<P: AsRef<Path>>(path: P) -> ();
        /// As [`chown`], for an open file.
        fn fchown<F: AsFd>(file: F, user: Option<u32>, group: Option<u32>) -> ();
        /// As [`chown`], for a symbolic link itself.
        fn lchown<P: AsRef<Path>>(path: P, user: Option<u32>, group: Option<u32>) -> ();
        /// Creates a symbolic link.
        fn symlink<P: AsRef<Path>, Q: AsRef<Path>>(original: P, link: Q) -> ();
    }
}
