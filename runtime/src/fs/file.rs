//! An open file.

use super::{FileTimes, Metadata, OpenOptions, Permissions, TryLockError, call};
use crate::blocking;
use crate::io::Origin;
use crate::io::macros::{descriptor_traits, reads_through_reference, writes_through_reference};
use crate::scheduler::{Kind, Pace};
use std::io::{self, IoSlice, IoSliceMut, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::panic::Location;
use std::path::Path;
use std::time::SystemTime;
use std::{fmt, fs};

/// An open file, as [`std::fs::File`]. A slow call hands off its processor.
pub struct File {
    _origin: Origin,
    inner: fs::File,
    /// Of reads and writes, which depends on the file and not on who calls.
    pace: Pace,
}

descriptor_traits!(File, fs::File, |file| file.inner.as_fd());
reads_through_reference!(File);
writes_through_reference!(File);

/// Methods that are std's own, run as file calls.
macro_rules! forward {
    ($($(#[$doc:meta])* fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(&self $(, $argument: $type)*) -> $output {
            call(|| self.inner.$method($($argument),*))
        }
    )*};
}

impl File {
    /// Opens a file to read.
    #[track_caller]
    pub fn open<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::open_with(|| fs::File::open(path))
    }

    /// Opens a file to write, creating it or emptying it.
    #[track_caller]
    pub fn create<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::open_with(|| fs::File::create(path))
    }

    /// Creates a file to read and write, and fails if it exists.
    #[track_caller]
    pub fn create_new<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::open_with(|| fs::File::create_new(path))
    }

    /// The same as [`OpenOptions::new`].
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// Whether it is a terminal. This stands in for [`IsTerminal`], which only std can implement.
    pub fn is_terminal(&self) -> bool {
        self.inner.is_terminal()
    }

    /// Another descriptor for the same open file.
    #[track_caller]
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self::new(self.inner.try_clone()?, Pace::quick()))
    }

    forward! {
        /// Waits until data and metadata are on the disk.
        fn sync_all() -> io::Result<()>;
        /// Waits until the data is on the disk.
        fn sync_data() -> io::Result<()>;
        /// Cuts or extends the file.
        fn set_len(size: u64) -> io::Result<()>;
        /// The file's metadata.
        fn metadata() -> io::Result<Metadata>;
        /// Changes the file's permissions.
        fn set_permissions(permissions: Permissions) -> io::Result<()>;
        /// Changes the file's timestamps.
        fn set_times(times: FileTimes) -> io::Result<()>;
        /// Changes the file's modification time.
        fn set_modified(time: SystemTime) -> io::Result<()>;
    }

    /// Waits for an exclusive lock on the file. It is admitted as a plain [`blocking()`]
    /// call, so that those who wait leave room for the holder's file calls.
    #[track_caller]
    pub fn lock(&self) -> io::Result<()> {
        crate::blocking(|| self.inner.lock())
    }

    /// As [`lock`](Self::lock), for a shared lock.
    #[track_caller]
    pub fn lock_shared(&self) -> io::Result<()> {
        crate::blocking(|| self.inner.lock_shared())
    }

    /// Takes an exclusive lock on the file, if that needs no wait.
    pub fn try_lock(&self) -> Result<(), TryLockError> {
        self.inner.try_lock()
    }

    /// Takes a shared lock on the file, if that needs no wait.
    pub fn try_lock_shared(&self) -> Result<(), TryLockError> {
        self.inner.try_lock_shared()
    }

    /// Releases the lock. It needs no admission, which calls that wait for the lock may have used up.
    pub fn unlock(&self) -> io::Result<()> {
        self.inner.unlock()
    }

    #[track_caller]
    pub(super) fn open_with(open: impl FnOnce() -> io::Result<fs::File>) -> io::Result<Self> {
        Ok(Self::new(call(open)?, Pace::quick()))
    }

    #[track_caller]
    fn new(inner: fs::File, pace: Pace) -> Self {
        Self { _origin: Origin::record(&inner, Location::caller()), inner, pace }
    }

    #[inline]
    fn transfer<R>(&self, f: impl FnOnce(&fs::File) -> R) -> R {
        blocking::call(Kind::File, &self.pace, || f(&self.inner))
    }
}

impl Read for &File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.transfer(|mut file| file.read(buffer))
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.transfer(|mut file| file.read_vectored(buffers))
    }

    fn read_to_end(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        self.transfer(|file| super::whole::read_rest(file, buffer))
    }

    fn read_to_string(&mut self, buffer: &mut String) -> io::Result<usize> {
        self.transfer(|mut file| file.read_to_string(buffer))
    }
}

impl Write for &File {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.transfer(|mut file| file.write(buffer))
    }

    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.transfer(|mut file| file.write_vectored(buffers))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for &File {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        (&self.inner).seek(position)
    }
}

impl Seek for File {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.inner.seek(position)
    }
}

impl FileExt for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.transfer(|file| file.read_at(buffer, offset))
    }

    fn write_at(&self, buffer: &[u8], offset: u64) -> io::Result<usize> {
        self.transfer(|file| file.write_at(buffer, offset))
    }
}

impl From<fs::File> for File {
    #[track_caller]
    fn from(inner: fs::File) -> Self {
        // It may well be a pipe or a terminal.
        Self::new(inner, Pace::unknown())
    }
}

impl From<File> for fs::File {
    fn from(file: File) -> Self {
        file.inner
    }
}

impl From<File> for std::process::Stdio {
    fn from(file: File) -> Self {
        file.inner.into()
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
