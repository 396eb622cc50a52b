//! Calls on descriptors of any kind.

use super::check;
use libc::c_int;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::thread;

/// The kernel refuses more slices than this in one call.
pub(crate) const MAX_SLICES: usize = libc::UIO_MAXIOV as usize;
#[cfg(target_env = "gnu")]
use libc as vectored;

/// musl has these only from 1.2.5.
#[cfg(not(target_env = "gnu"))]
mod vectored {
    use libc::{c_int, c_long, iovec};

    macro_rules! calls {
        ($($name:ident: $number:ident),*) => {$(
            pub(super) unsafe fn $name(fd: c_int, slices: *const iovec, count: c_int, at: i64, flags: c_int) -> c_long {
                let (low, high) = (at as c_long, (at >> 32) as c_long);
                // SAFETY: the caller's promise, as for the C function.
                unsafe { libc::syscall(libc::$number, fd, slices, count as c_long, low, high, flags) }
            }
        )*};
    }
    calls!(preadv2: SYS_preadv2, pwritev2: SYS_pwritev2);
}

/// As an offset: wherever the descriptor stands.
pub(crate) const HERE: i64 = -1;

/// `preadv2`. With `RWF_NOWAIT` it does not block, whatever the descriptor's own flags say, and
/// fails with `EOPNOTSUPP` where the kernel cannot promise that.
#[inline]
pub(crate) fn read(
    fd: BorrowedFd<'_>,
    buffers: &mut [IoSliceMut<'_>],
    offset: i64,
    flags: c_int,
) -> io::Result<usize> {
    let count = buffers.len().min(MAX_SLICES) as c_int;
    // SAFETY: an `IoSliceMut` is laid out as an `iovec`, and describes memory that we may write.
    Ok(check(unsafe { vectored::preadv2(fd.as_raw_fd(), buffers.as_ptr().cast(), count, offset, flags) })?
        as usize)
}

/// `pwritev2`, with the flags of [`read`].
pub(crate) fn write(fd: BorrowedFd<'_>, buffers: &[IoSlice<'_>], flags: c_int) -> io::Result<usize> {
    let count = buffers.len().min(MAX_SLICES) as c_int;
    // SAFETY: an `IoSlice` is laid out as an `iovec`, and the kernel only reads.
    Ok(check(unsafe { vectored::pwritev2(fd.as_raw_fd(), buffers.as_ptr().cast(), count, HERE, flags) })?
        as usize)
}

/// Which of `poll`'s `events` hold now. A hang-up or an error is always reported.
pub(crate) fn pending(fd: BorrowedFd<'_>, events: i16) -> i16 {
    let mut entry = libc::pollfd { fd: fd.as_raw_fd(), events, revents: 0 };
    // SAFETY: `entry` is a live local. A call that fails leaves `revents` zero.
    unsafe { libc::poll(&mut entry, 1, 0) };
    entry.revents
}

/// The access mode, and flags such as `O_NONBLOCK`.
pub(crate) fn flags(fd: BorrowedFd<'_>) -> io::Result<c_int> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_GETFL) })
}

pub(crate) fn is_nonblocking(fd: BorrowedFd<'_>) -> bool {
    flags(fd).is_ok_and(|flags| flags & libc::O_NONBLOCK != 0)
}

pub(crate) fn set_nonblocking(fd: BorrowedFd<'_>, nonblocking: bool) -> io::Result<()> {
    // SAFETY: the call reads one integer, from a live temporary.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), libc::FIONBIO, &c_int::from(nonblocking)) }).map(drop)
}

/// Whether epoll takes the descriptor. Only trying tells: some files under `/proc` can be watched,
/// and some devices cannot.
pub(crate) fn is_pollable(fd: BorrowedFd<'_>) -> io::Result<bool> {
    match any_writable([fd]) {
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => Ok(false),
        added => added.map(|_| true),
    }
}

/// A descriptor that is readable while any of these is writable or has failed.
pub(crate) fn any_writable<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and returns a new descriptor.
    let epoll = unsafe { own(libc::epoll_create1(libc::EPOLL_CLOEXEC)) }?;
    let mut event = libc::epoll_event { events: libc::EPOLLOUT as u32, u64: 0 };
    for fd in fds {
        // SAFETY: `event` is a live local.
        check(unsafe {
            libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, fd.as_raw_fd(), &mut event)
        })?;
    }
    Ok(epoll)
}

/// Whether this is a terminal whose reads end by a count or a timer (`VMIN`, `VTIME`), and not when
/// `poll` says that there is input.
pub(crate) fn has_paced_reads(fd: BorrowedFd<'_>) -> bool {
    // SAFETY: all zeroes is a valid `termios`.
    let (mut mode, mut number): (libc::termios, libc::c_uint) = (unsafe { std::mem::zeroed() }, 0);
    // SAFETY: `mode` is a live local.
    let is_terminal = unsafe { libc::tcgetattr(fd.as_raw_fd(), &mut mode) } == 0;
    // SAFETY: `number` is a live local.
    let mut is_master = || unsafe { libc::ioctl(fd.as_raw_fd(), libc::TIOCGPTN, &mut number) } == 0;
    // A pseudo-terminal's master reports the mode of the other end.
    is_terminal && mode.c_lflag & libc::ICANON == 0 && mode.c_cc[libc::VMIN] != 1 && !is_master()
}

/// Whether an empty pipe is open for writing anywhere. Unlike a read, this consumes nothing.
pub(crate) fn pipe_has_writer(fd: BorrowedFd<'_>) -> bool {
    let Ok((_reader, scratch)) = io::pipe() else { return false };
    // SAFETY: the call takes no pointers.
    let copied = check(unsafe { libc::tee(fd.as_raw_fd(), scratch.as_raw_fd(), 1, libc::SPLICE_F_NONBLOCK) });
    copied.map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |count| count > 0)
}

/// Runs `f` on a thread of its own, to which every descriptor is closed. Needs Linux 5.9.
pub(crate) fn without_descriptors<R: Send>(f: impl FnOnce() -> R + Send) -> Option<R> {
    const CLOSE_RANGE_UNSHARE: libc::c_uint = 2;
    let isolate = || {
        // SAFETY: `all` is a live local, for which all zeroes is valid. The descriptors are closed in a
        // copy of the table that only this thread has, and no signal handler runs here to miss them.
        unsafe {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
            libc::syscall(libc::SYS_close_range, 0, libc::c_uint::MAX, CLOSE_RANGE_UNSHARE) == 0
        }
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || isolate().then(f)).ok()?.join().ok()?
    })
}

/// The `S_IFMT` bits of the descriptor's mode.
pub(crate) fn file_type(fd: BorrowedFd<'_>) -> io::Result<libc::mode_t> {
    // SAFETY: all zeroes is a valid `stat`.
    let mut status: libc::stat = unsafe { std::mem::zeroed() };
    // SAFETY: `status` is a live local.
    check(unsafe { libc::fstat(fd.as_raw_fd(), &mut status) })?;
    Ok(status.st_mode & libc::S_IFMT)
}

/// A non-blocking counter. Each write to it is an event for an edge-triggered epoll.
pub(crate) fn eventfd() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and returns a new descriptor.
    unsafe { own(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) }
}

/// A descriptor that becomes readable when the process ends. Needs Linux 5.3.
pub(crate) fn pidfd(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and returns a new descriptor.
    unsafe { own(libc::syscall(libc::SYS_pidfd_open, pid, 0) as c_int) }
}

/// # Safety
/// `result` is -1, or a descriptor that nothing else owns.
unsafe fn own(result: c_int) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}
