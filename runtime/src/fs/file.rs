//! An open file.

use super::{FileTimes, Metadata, Permissions, TryLockError, call};
use crate::blocking;
use crate::io::io_through_reference;
use crate::scheduler::{Kind, Pace};
use std::io::{self, IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;
use std::{fmt, fs};

/// An open file, as [`std::fs::File`]. A slow call hands off its processor.
pub struct File {
    inner: fs::File,
    /// Of reads and writes, which depends on the file and not on who calls.
    pace: Pace,
}

io_through_reference!(File);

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
        call(|| fs::File::open(path)).map(Self::opened)
    }

    /// Opens a file to write, creating it or emptying it.
    #[track_caller]
    pub fn create<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        call(|| fs::File::create(path)).map(Self::opened)
    }

    /// Creates a file to read and write, and fails if it exists.
    #[track_caller]
    pub fn create_new<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        call(|| fs::File::create_new(path)).map(Self::opened)
    }

    /// Another descriptor for the same open file.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.inner.try_clone().map(Self::opened)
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
        /// Waits for an exclusive lock on the file.
        fn lock() -> io::Result<()>;
        /// Waits for a shared lock on the file.
        fn lock_shared() -> io::Result<()>;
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

    pub(super) fn opened(inner: fs::File) -> Self {
        Self { inner, pace: Pace::quick() }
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
        self.transfer(|mut file| file.read_to_end(buffer))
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
    fn from(inner: fs::File) -> Self {
        // It may well be a pipe or a terminal.
        Self { inner, pace: Pace::unknown() }
    }
}

impl From<File> for fs::File {
    fn from(file: File) -> Self {
        file.inner
    }
}

impl From<OwnedFd> for File {
    fn from(fd: OwnedFd) -> Self {
        fs::File::from(fd).into()
    }
}

impl From<File> for OwnedFd {
    fn from(file: File) -> Self {
        file.inner.into()
    }
}

impl From<File> for std::process::Stdio {
    fn from(file: File) -> Self {
        file.inner.into()
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

impl AsRawFd for File {
    fn as_raw_fd(&self) -> RawFd {
        self.inner.as_raw_fd()
    }
}

impl IntoRawFd for File {
    fn into_raw_fd(self) -> RawFd {
        self.inner.into_raw_fd()
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
