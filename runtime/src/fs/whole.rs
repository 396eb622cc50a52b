//! Reading and writing a whole file. Reading takes three system calls if it is small and cached.

use super::options::may_be_stream;
use super::{call, fifo};
use crate::io::{not_utf8, would_block};
use crate::sys::descriptor;
use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::panic::Location;
use std::path::Path;

const PAGE: usize = 4096;
const STEP: u64 = 512 << 10;

enum Found {
    Bytes(Vec<u8>),
    /// A file without offsets, such as a named pipe, that was opened with `O_NONBLOCK`.
    Stream(File),
}

/// The whole of a file. Hands off if it is slow, and parks on a named pipe or a terminal.
#[track_caller]
pub fn read<P: AsRef<Path>>(path: P) -> io::Result<Vec<u8>> {
    match call(|| read_unless_stream(path.as_ref()))? {
        Found::Bytes(bytes) => Ok(bytes),
        Found::Stream(file) => {
            let mut bytes = Vec::new();
            super::File::private(fifo::finish_opening(file)?, Location::caller()).read_to_end(&mut bytes)?;
            Ok(bytes)
        }
    }
}

/// As [`read`], and fails with [`InvalidData`](ErrorKind::InvalidData) unless the file is UTF-8.
#[track_caller]
pub fn read_to_string<P: AsRef<Path>>(path: P) -> io::Result<String> {
    String::from_utf8(read(path)?).map_err(|_| not_utf8())
}

/// Makes `contents` the whole of a file, creating it if need be. It waits as [`read`] does.
#[track_caller]
pub fn write<P: AsRef<Path>, C: AsRef<[u8]>>(path: P, contents: C) -> io::Result<()> {
    match call(|| may_be_stream(path.as_ref()).is_none().then(|| std::fs::write(&path, &contents))) {
        Some(written) => written,
        None => super::File::create(path)?.write_all(contents.as_ref()),
    }
}

/// `O_NONBLOCK` keeps a named pipe from blocking the `open`, and means nothing to most files. It is
/// dropped for those that do refuse to wait: a file with a lease, or one such as `/proc/kmsg`.
fn read_unless_stream(path: &Path) -> io::Result<Found> {
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = if would_block(&opened) { File::open(path) } else { opened }?;
    let (mut page, mut bytes) = ([0; PAGE], Vec::new());
    // The page cache gives whole pages or nothing, so a read that stops inside one has met the end.
    // What may stop anywhere refuses this call: pipes and terminals for the offset, and
    // generated files, as in `/proc`, for the flag.
    match descriptor::read(file.as_fd(), &mut [IoSliceMut::new(&mut page)], 0, libc::RWF_NOWAIT) {
        Ok(length @ 1..PAGE) => return Ok(Found::Bytes(page[..length].to_vec())),
        Ok(_) => {}
        Err(error) if error.raw_os_error() == Some(libc::ESPIPE) => return Ok(Found::Stream(file)),
        // An emulator or a sandbox may refuse the call before it looks at the file.
        Err(_) if (&file).stream_position().is_err_and(|error| error.kind() == ErrorKind::NotSeekable) => {
            return Ok(Found::Stream(file));
        }
        Err(_) => {
            let length = fill(&file, &mut page)?;
            if length < PAGE {
                return Ok(Found::Bytes(page[..length].to_vec()));
            }
            bytes.extend_from_slice(&page);
        }
    }
    insist(&file, || read_rest(&file, &mut bytes))?;
    Ok(Found::Bytes(bytes))
}

/// Repeats a read that refused to wait, without `O_NONBLOCK`.
fn insist(file: &File, mut read: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    match read() {
        outcome if would_block(&outcome) => {
            descriptor::set_nonblocking(file.as_fd(), false).and_then(|()| read())
        }
        outcome => outcome,
    }
}

/// As `read_to_end`, in steps with a yield between. A kernel that does not preempt itself would keep the core for the
/// whole of one large read, and so from the tasks that sockets and timers wake.
pub(super) fn read_rest(mut file: &File, bytes: &mut Vec<u8>) -> io::Result<usize> {
    let size = file.metadata().map_or(0, |metadata| metadata.len());
    let left = size.saturating_sub(file.stream_position().unwrap_or(size));
    bytes.try_reserve_exact(left.try_into().unwrap_or(usize::MAX))?;
    let start = bytes.len();
    while file.take(STEP).read_to_end(bytes)? as u64 == STEP {
        std::thread::yield_now();
    }
    Ok(bytes.len() - start)
}

/// Reads until the buffer is full or the file ends.
fn fill(file: &File, buffer: &mut [u8]) -> io::Result<usize> {
    let mut length = 0;
    while length < buffer.len() {
        match insist(file, || (&*file).read(&mut buffer[length..])) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(length)
}
