//! Who else has a descriptor, and so whether its flags are ours to set.
//!
//! Some calls, such as `accept` and a terminal's `read`, can be kept from blocking only by
//! `O_NONBLOCK`, which every duplicate sees. So we set it while the descriptor is **private**, and take
//! it back when the descriptor is **exposed**: lent, given away, or received from other code.

use crate::sync::Mutex;
use crate::sys::{Lock, descriptor};
use greenroom_netpoll::Direction;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::*};

#[derive(Default)]
pub(crate) struct Sharing {
    exposed: AtomicBool,
    /// The mode that the user has asked for. Once the descriptor is exposed, only the kernel knows.
    nonblocking: AtomicBool,
    /// Whether we have set `O_NONBLOCK` for our own sake. Held during each call that relies on that.
    flag_is_ours: Lock<bool>,
    /// By direction. They keep our own callers from racing for what one of them has found ready.
    turns: OnceLock<Box<[Mutex<()>; 2]>>,
}

/// Why a call is not expected to block.
pub(crate) enum Assurance {
    NonBlocking,
    /// The descriptor was ready just now. It blocks after all if another owner gets there first.
    Ready,
}

impl Sharing {
    #[inline]
    pub(crate) fn is_exposed(&self) -> bool {
        self.exposed.load(Acquire)
    }

    #[inline]
    pub(crate) fn is_nonblocking(&self) -> bool {
        self.nonblocking.load(Relaxed)
    }

    pub(crate) fn set_nonblocking(&self, fd: BorrowedFd<'_>, nonblocking: bool) -> io::Result<()> {
        let flag_is_ours = self.flag_is_ours.lock();
        descriptor::set_nonblocking(fd, nonblocking || *flag_is_ours)?;
        self.nonblocking.store(nonblocking, Relaxed);
        Ok(())
    }

    pub(super) fn expose(&self, fd: BorrowedFd<'_>) {
        if self.is_exposed() {
            return;
        }
        let mut flag_is_ours = self.flag_is_ours.lock();
        if std::mem::take(&mut *flag_is_ours) {
            // It cannot fail on a descriptor that took the flag.
            _ = descriptor::set_nonblocking(fd, self.is_nonblocking());
        }
        self.exposed.store(true, Release);
    }

    /// Makes a call that cannot itself ask not to block, or fails with `WouldBlock`.
    pub(crate) fn without_blocking<R>(
        &self,
        fd: BorrowedFd<'_>,
        direction: Direction,
        call: impl FnOnce(Assurance) -> io::Result<R>,
    ) -> io::Result<R> {
        let mut flag_is_ours = self.flag_is_ours.lock();
        if !self.is_exposed() {
            if !*flag_is_ours {
                descriptor::set_nonblocking(fd, true)?;
                *flag_is_ours = true;
            }
            return call(Assurance::NonBlocking);
        }
        drop(flag_is_ours);

        let _turn = self.turns.get_or_init(Box::default)[direction as usize].lock_cancellable()?;
        let events = if direction == Direction::Read { libc::POLLIN } else { libc::POLLOUT };
        if descriptor::pending(fd, events) != 0 {
            call(Assurance::Ready)
        } else if descriptor::is_nonblocking(fd) {
            call(Assurance::NonBlocking)
        } else {
            Err(ErrorKind::WouldBlock.into())
        }
    }
}
