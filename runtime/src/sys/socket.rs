//! Socket calls that never block, whatever the descriptor's own flags say.
//!
//! `O_NONBLOCK` is shared with every duplicate of a descriptor. `MSG_DONTWAIT` is not.

use super::check;
use super::descriptor::MAX_SLICES;
use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, c_int};
use socket2::SockAddr;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

#[inline]
pub(crate) fn receive(fd: BorrowedFd<'_>, buffer: &mut [u8], flags: c_int) -> io::Result<usize> {
    // SAFETY: no address is asked for.
    unsafe { recvfrom(fd, buffer, flags, ptr::null_mut(), ptr::null_mut()) }
}

#[inline]
pub(crate) fn receive_from(
    fd: BorrowedFd<'_>,
    buffer: &mut [u8],
    flags: c_int,
) -> io::Result<(usize, SockAddr)> {
    // SAFETY: the kernel writes an address together with its length.
    unsafe { SockAddr::try_init(|address, length| recvfrom(fd, buffer, flags, address.cast(), length)) }
}

/// This and `send_to` go round the C library's wrappers, which spend two atomic operations on
/// `pthread_cancel`.
///
/// # Safety
/// `address` must be null, or have room for `*length` bytes.
#[inline]
unsafe fn recvfrom(
    fd: BorrowedFd<'_>,
    buffer: &mut [u8],
    flags: c_int,
    address: *mut libc::sockaddr,
    length: *mut libc::socklen_t,
) -> io::Result<usize> {
    let (fd, bytes, room, flags) = (fd.as_raw_fd(), buffer.as_mut_ptr(), buffer.len(), flags | MSG_DONTWAIT);
    // SAFETY: the kernel writes at most `room` bytes; the rest is the caller's promise.
    let count = unsafe { libc::syscall(libc::SYS_recvfrom, fd, bytes, room, flags, address, length) };
    Ok(check(count)? as usize)
}

#[inline]
pub(crate) fn send(fd: BorrowedFd<'_>, buffer: &[u8]) -> io::Result<usize> {
    send_to(fd, buffer, None)
}

#[inline]
pub(crate) fn send_to(fd: BorrowedFd<'_>, buffer: &[u8], address: Option<&SockAddr>) -> io::Result<usize> {
    let (address, length) = address.map_or((ptr::null(), 0), |address| (address.as_ptr(), address.len()));
    let (fd, bytes, flags) = (fd.as_raw_fd(), buffer.as_ptr(), MSG_DONTWAIT | MSG_NOSIGNAL);
    // SAFETY: the kernel reads at most the given lengths.
    let count = unsafe { libc::syscall(libc::SYS_sendto, fd, bytes, buffer.len(), flags, address, length) };
    Ok(check(count)? as usize)
}

pub(crate) fn receive_vectored(fd: BorrowedFd<'_>, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    let mut message = message(buffers.as_mut_ptr().cast(), buffers.len());
    // SAFETY: an `IoSliceMut` is laid out as an `iovec`, and describes memory that we may write.
    Ok(check(unsafe { libc::recvmsg(fd.as_raw_fd(), &mut message, MSG_DONTWAIT) })? as usize)
}

pub(crate) fn send_vectored(fd: BorrowedFd<'_>, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
    let message = message(buffers.as_ptr().cast_mut().cast(), buffers.len());
    // SAFETY: an `IoSlice` is laid out as an `iovec`, and the kernel only reads.
    Ok(check(unsafe { libc::sendmsg(fd.as_raw_fd(), &message, MSG_DONTWAIT | MSG_NOSIGNAL) })? as usize)
}

fn message(slices: *mut libc::iovec, count: usize) -> libc::msghdr {
    // SAFETY: all zeroes is a message with no address and no control data.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = slices;
    message.msg_iovlen = count.min(MAX_SLICES) as _;
    message
}
