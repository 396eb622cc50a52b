//! Calls on descriptors of any kind.

use super::check;
use libc::c_int;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

/// The kernel refuses more slices than this in one call.
pub(crate) const MAX_SLICES: usize = libc::UIO_MAXIOV as usize;
/// As an offset: wherever the descriptor stands.
pub(crate) const HERE: i64 = -1;

/// `preadv2`. With `RWF_NOWAIT` it does not block, whatever the descriptor's own flags say, and
/// fails with `Unsupported` where the kernel cannot promise that.
#[inline]
pub(crate) fn read(
    fd: BorrowedFd<'_>,
    buffers: &mut [IoSliceMut<'_>],
    offset: i64,
    flags: c_int,
) -> io::Result<usize> {
    let count = buffers.len().min(MAX_SLICES) as c_int;
    // SAFETY: an `IoSliceMut` is laid out as an `iovec`, and describes memory that we may write.
    Ok(check(unsafe { libc::preadv2(fd.as_raw_fd(), buffers.as_ptr().cast(), count, offset, flags) })?
        as usize)
}

/// `pwritev2`, with the flags of [`read`].
pub(crate) fn write(fd: BorrowedFd<'_>, buffers: &[IoSlice<'_>], flags: c_int) -> io::Result<usize> {
    let count = buffers.len().min(MAX_SLICES) as c_int;
    // SAFETY: an `IoSlice` is laid out as an `iovec`, and the kernel only reads.
    Ok(check(unsafe { libc::pwritev2(fd.as_raw_fd(), buffers.as_ptr().cast(), count, HERE, flags) })?
        as usize)
}

/// Which of `poll`'s `events` hold now. A hang-up or an error is always reported.
pub(crate) fn pending(fd: BorrowedFd<'_>, events: i16) -> i16 {
    let mut entry = libc::pollfd { fd: fd.as_raw_fd(), events, revents: 0 };
    // SAFETY: `entry` is a live local. A call that fails leaves `revents` zero.
    unsafe { libc::poll(&mut entry, 1, 0) };
    entry.revents
}

/// A non-blocking counter. Each write to it is an event for an edge-triggered epoll.
pub(crate) fn eventfd() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and returns a new descriptor.
    unsafe { own(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) }
}

/// # Safety
/// `result` is -1, or a descriptor that nothing else owns.
unsafe fn own(result: c_int) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}
