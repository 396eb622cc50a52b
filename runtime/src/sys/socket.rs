//! Socket calls that never block, whatever the descriptor's own flags say.
//!
//! `O_NONBLOCK` is shared with every duplicate of a descriptor. `MSG_DONTWAIT` is not.

use super::check;
use super::descriptor::MAX_SLICES;
use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, c_int};
use socket2::{SockAddr, SockRef};
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd};

const NO_ADDRESS: usize = 0;

/// This and `send` go round the C library's wrappers, which spend two atomic operations on
/// `pthread_cancel`.
#[inline]
pub(crate) fn receive(fd: BorrowedFd<'_>, buffer: &mut [u8], flags: c_int) -> io::Result<usize> {
    let (bytes, room) = (buffer.as_mut_ptr(), buffer.len());
    // SAFETY: the kernel writes at most `room` bytes.
    let count = unsafe {
        libc::syscall(
            libc::SYS_recvfrom,
            fd.as_raw_fd(),
            bytes,
            room,
            flags | MSG_DONTWAIT,
            NO_ADDRESS,
            NO_ADDRESS,
        )
    };
    Ok(check(count)? as usize)
}

#[inline]
pub(crate) fn send(fd: BorrowedFd<'_>, buffer: &[u8]) -> io::Result<usize> {
    let (bytes, length) = (buffer.as_ptr(), buffer.len());
    // SAFETY: the kernel reads at most `length` bytes.
    let count = unsafe {
        libc::syscall(
            libc::SYS_sendto,
            fd.as_raw_fd(),
            bytes,
            length,
            MSG_DONTWAIT | MSG_NOSIGNAL,
            NO_ADDRESS,
            NO_ADDRESS,
        )
    };
    Ok(check(count)? as usize)
}

pub(crate) fn receive_from(
    fd: BorrowedFd<'_>,
    buffer: &mut [u8],
    flags: c_int,
) -> io::Result<(usize, SockAddr)> {
    let (bytes, room) = (buffer.as_mut_ptr().cast(), buffer.len());
    // SAFETY: the kernel writes at most `room` bytes, and an address together with its length.
    unsafe {
        SockAddr::try_init(|address, length| {
            let count =
                libc::recvfrom(fd.as_raw_fd(), bytes, room, flags | MSG_DONTWAIT, address.cast(), length);
            Ok(check(count)? as usize)
        })
    }
}

pub(crate) fn send_to(fd: BorrowedFd<'_>, buffer: &[u8], address: &SockAddr) -> io::Result<usize> {
    SockRef::from(&fd).send_to_with_flags(buffer, address, MSG_DONTWAIT | MSG_NOSIGNAL)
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
