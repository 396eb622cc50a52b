//! Looking at the process's descriptors without opening one, as listing `/proc/self/fd` would.

use super::check;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::{io, ptr};

/// The size of the kernel's descriptor table is this, doubled any number of times.
const SMALLEST_TABLE: RawFd = 64;
/// The kernel's usual ceiling on any limit.
const USUAL_CEILING: u64 = 1 << 20;
const TCP_CLOSE_WAIT: u8 = 8;

/// Calls `look` with each open descriptor. It must only ask questions: the descriptor is not ours, and
/// may be closed or reused meanwhile, which makes the answer wrong or an error.
pub(crate) fn for_each_open(hard_limit: u64, mut look: impl FnMut(BorrowedFd<'_>)) {
    // A descriptor can be older than a limit that has since been lowered below it.
    for number in 0..RawFd::try_from(hard_limit.max(USUAL_CEILING)).unwrap_or(RawFd::MAX) {
        let may_end_table = number >= SMALLEST_TABLE && number.count_ones() == 1;
        if is_open(number) {
            // SAFETY: it was open just now, and `look` neither reads, writes, changes nor closes it.
            look(unsafe { BorrowedFd::borrow_raw(number) });
        } else if may_end_table && is_beyond_table(number) && !is_open(number) {
            return;
        }
    }
}

fn is_open(number: RawFd) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::fcntl(number, libc::F_GETFD) != -1 }
}

/// For a number that is not open. `select` refuses such a number only if it is within the table, and
/// this saves trying every number up to a limit that can be a billion.
fn is_beyond_table(number: RawFd) -> bool {
    let mut set = vec![0_u64; number as usize / 64 + 1];
    set[number as usize / 64] = 1 << (number % 64);
    let (mut no_time, none) = (libc::timeval { tv_sec: 0, tv_usec: 0 }, ptr::null_mut());
    // SAFETY: the set has a bit for each number up to this one, and the other pointers are null or live.
    unsafe { libc::select(number + 1, set.as_mut_ptr().cast(), none, none, &mut no_time) == 0 }
}

/// Whether this is a TCP connection that the peer has closed and this process has not.
pub(crate) fn is_in_close_wait(fd: BorrowedFd<'_>) -> io::Result<bool> {
    let (mut state, mut length) = (0_u8, 1);
    // SAFETY: the state is the first byte of `tcp_info`, and the kernel writes only `length` bytes.
    check(unsafe {
        libc::getsockopt(
            fd.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut state).cast(),
            &mut length,
        )
    })?;
    Ok(state == TCP_CLOSE_WAIT)
}
