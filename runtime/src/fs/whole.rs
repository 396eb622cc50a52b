//! Reading a whole file, in three system calls if it is small and cached.

use super::call;
use crate::sys::descriptor;
use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

const PAGE: usize = 4096;
const STEP: u64 = 512 << 10;

/// The whole of a file. Hands off if it is slow.
#[track_caller]
pub fn read<P: AsRef<Path>>(path: P) -> io::Result<Vec<u8>> {
    call(|| read_whole(&File::open(path)?))
}

/// As [`read`], and fails with [`InvalidData`](ErrorKind::InvalidData) unless the file is UTF-8.
#[track_caller]
pub fn read_to_string<P: AsRef<Path>>(path: P) -> io::Result<String> {
    call(|| {
        String::from_utf8(read_whole(&File::open(path)?)?)
            .map_err(|_| io::Error::new(ErrorKind::InvalidData, "stream did not contain valid UTF-8"))
    })
}

fn read_whole(file: &File) -> io::Result<Vec<u8>> {
    let (mut page, mut bytes) = ([0; PAGE], Vec::new());
    // The page cache gives whole pages or nothing, so a read that stops inside one has met the end.
    // What may stop anywhere refuses this call: pipes and terminals for the offset, and
    // generated files, as in `/proc`, for the flag.
    match descriptor::read(file.as_fd(), &mut [IoSliceMut::new(&mut page)], 0, libc::RWF_NOWAIT) {
        Ok(length @ 1..PAGE) => return Ok(page[..length].to_vec()),
        Ok(_) => {}
        Err(_) => {
            let length = fill(file, &mut page)?;
            if length < PAGE {
                return Ok(page[..length].to_vec());
            }
            bytes.extend_from_slice(&page);
        }
    }
    read_rest(file, &mut bytes)?;
    Ok(bytes)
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
fn fill(mut file: &File, buffer: &mut [u8]) -> io::Result<usize> {
    let mut length = 0;
    while length < buffer.len() {
        match file.read(&mut buffer[length..]) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(length)
}
