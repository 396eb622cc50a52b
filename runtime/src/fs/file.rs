//! An open file.

use super::{FileTimes, Metadata, OpenOptions, Permissions, TryLockError, call};
use crate::blocking;
use crate::executor::CallKind;
use crate::io::macros::{descriptor_traits, reads_through_reference, writes_through_reference};
use crate::io::pipe::End;
use crate::io::{Origin, Site, retry_with_pauses};
use crate::policy::CallSpeed;
use crate::sys::descriptor;
use std::io::{self, IoSlice, IoSliceMut, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::panic::Location;
use std::path::Path;
use std::time::SystemTime;
use std::{fmt, fs};

/// An open file, as [`std::fs::File`]. A slow call hands off its processor.
///
/// Reads and writes of a pipe or a terminal park, and obey deadlines and cancellation.
pub struct File(Inner);

enum Inner {
    Stored {
        _origin: Origin,
        file: fs::File,
        /// Of reads and writes, which depends on the file and not on who calls.
        speed: CallSpeed,
    },
    /// A pipe, a terminal or a socket.
    Stream(Box<End<fs::File>>),
}

descriptor_traits!(File, fs::File, |file| file.expose().as_fd());
reads_through_reference!(File);
writes_through_reference!(File);

/// Methods that are std's own, run as file calls.
macro_rules! forward {
    ($($(#[$doc:meta])* fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(&self $(, $argument: $type)*) -> $output {
            call(|| self.std().$method($($argument),*))
        }
    )*};
}

impl File {
    /// Opens a file to read.
    #[track_caller]
    pub fn open<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::options().read(true).open(path)
    }

    /// Opens a file to write, creating it or emptying it.
    #[track_caller]
    pub fn create<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::options().write(true).create(true).truncate(true).open(path)
    }

    /// Creates a file to read and write, and fails if it exists.
    #[track_caller]
    pub fn create_new<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Ok(Self::stored(call(|| fs::File::create_new(path))?, Location::caller()))
    }

    /// The same as [`OpenOptions::new`].
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// Whether it is a terminal. This stands in for [`IsTerminal`], which only std can implement.
    pub fn is_terminal(&self) -> bool {
        self.std().is_terminal()
    }

    /// Another descriptor for the same open file.
    #[track_caller]
    pub fn try_clone(&self) -> io::Result<Self> {
        let wrap = if matches!(self.0, Inner::Stream(_)) { Self::adopt } else { Self::stored };
        Ok(wrap(self.expose().try_clone()?, Location::caller()))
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
    ///
    /// Under a [deadline](crate::with_deadline) it tries again after pauses instead, and is cancellable.
    #[track_caller]
    pub fn lock(&self) -> io::Result<()> {
        self.acquire(fs::File::lock, fs::File::try_lock)
    }

    /// As [`lock`](Self::lock), for a shared lock.
    #[track_caller]
    pub fn lock_shared(&self) -> io::Result<()> {
        self.acquire(fs::File::lock_shared, fs::File::try_lock_shared)
    }

    /// Nothing interrupts the kernel's wait, but only that wait is woken the moment that the lock is free.
    #[track_caller]
    fn acquire(
        &self,
        wait: fn(&fs::File) -> io::Result<()>,
        attempt: fn(&fs::File) -> Result<(), TryLockError>,
    ) -> io::Result<()> {
        if crate::current_deadline().is_none() {
            return crate::blocking(|| wait(self.std()));
        }
        crate::check_cancelled()?;
        retry_with_pauses(|| None, || Ok(attempt(self.std())?))
    }

    /// Takes an exclusive lock on the file, if that needs no wait.
    pub fn try_lock(&self) -> Result<(), TryLockError> {
        self.std().try_lock()
    }

    /// Takes a shared lock on the file, if that needs no wait.
    pub fn try_lock_shared(&self) -> Result<(), TryLockError> {
        self.std().try_lock_shared()
    }

    /// Releases the lock. It needs no admission, which calls that wait for the lock may have used up.
    pub fn unlock(&self) -> io::Result<()> {
        self.std().unlock()
    }

    /// For a file that is known not to be a stream.
    pub(super) fn stored(file: fs::File, site: Site) -> Self {
        Self(Inner::Stored { _origin: Origin::record(&file, site), file, speed: CallSpeed::quick() })
    }

    /// For a file of any type, in blocking mode, that nobody else has had.
    pub(super) fn private(file: fs::File, site: Site) -> Self {
        let is_stream = match descriptor::file_type(file.as_fd()) {
            Ok(libc::S_IFIFO | libc::S_IFSOCK) => true,
            Ok(libc::S_IFCHR) => file.is_terminal(),
            _ => false,
        };
        Self(match is_stream {
            true => Inner::Stream(Box::new(End::new(file, site))),
            false => {
                Inner::Stored { _origin: Origin::record(&file, site), file, speed: CallSpeed::unknown() }
            }
        })
    }

    /// For a file with a past.
    pub(super) fn adopt(file: fs::File, site: Site) -> Self {
        let this = Self::private(file, site);
        this.expose();
        this
    }

    #[inline]
    fn std(&self) -> &fs::File {
        match &self.0 {
            Inner::Stored { file, .. } => file,
            Inner::Stream(end) => end.0.get(),
        }
    }

    /// For code that may do anything with the descriptor.
    fn expose(&self) -> &fs::File {
        match &self.0 {
            Inner::Stored { file, .. } => file,
            Inner::Stream(end) => end.0.expose(),
        }
    }

    /// Moves `buffer`'s bytes, as a file call or as a stream's.
    #[inline]
    fn transfer<B, R>(
        &self,
        buffer: B,
        stored: impl FnOnce(&fs::File, B) -> R,
        stream: impl FnOnce(&End<fs::File>, B) -> R,
    ) -> R {
        match &self.0 {
            Inner::Stored { file, speed, .. } => {
                blocking::call(CallKind::File, speed, || stored(file, buffer))
            }
            Inner::Stream(end) => stream(end, buffer),
        }
    }
}

impl Read for &File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.transfer(buffer, |mut file, buffer| file.read(buffer), |mut end, buffer| end.read(buffer))
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.transfer(buffers, |mut file, all| file.read_vectored(all), |mut end, all| end.read_vectored(all))
    }

    fn read_to_end(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        self.transfer(bytes, super::whole::read_rest, |mut end, bytes| end.read_to_end(bytes))
    }

    fn read_to_string(&mut self, text: &mut String) -> io::Result<usize> {
        self.transfer(
            text,
            |mut file, text| file.read_to_string(text),
            |mut end, text| end.read_to_string(text),
        )
    }
}

impl Write for &File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.transfer(
            bytes,
            |mut file, bytes| file.write(bytes),
            |end, bytes| end.write(&[IoSlice::new(bytes)]),
        )
    }

    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.transfer(buffers, |mut file, all| file.write_vectored(all), End::write)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for &File {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.std().seek(position)
    }
}

impl Seek for File {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.std().seek(position)
    }
}

impl FileExt for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let read = |file: &fs::File, buffer: &mut [u8]| file.read_at(buffer, offset);
        self.transfer(buffer, read, |end, buffer| read(end.0.get(), buffer))
    }

    fn write_at(&self, buffer: &[u8], offset: u64) -> io::Result<usize> {
        let write = |file: &fs::File, buffer: &[u8]| file.write_at(buffer, offset);
        self.transfer(buffer, write, |end, buffer| write(end.0.get(), buffer))
    }
}

impl From<fs::File> for File {
    #[track_caller]
    fn from(inner: fs::File) -> Self {
        Self::adopt(inner, Location::caller())
    }
}

impl From<File> for fs::File {
    fn from(file: File) -> Self {
        match file.0 {
            Inner::Stored { file, .. } => file,
            Inner::Stream(end) => end.0.into_inner(),
        }
    }
}

impl From<File> for std::process::Stdio {
    fn from(file: File) -> Self {
        fs::File::from(file).into()
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.std().fmt(f)
    }
}
