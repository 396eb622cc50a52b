//! A timerfd in the poll set, because epoll's own timeout counts whole milliseconds.

use crate::facade::Mutex;
use crate::lock;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};
use std::{io, ptr};

pub(crate) struct Alarm {
    timer: OwnedFd,
    armed: Mutex<Option<Instant>>,
}

impl Alarm {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointers.
        let fd = unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        let timer = unsafe { OwnedFd::from_raw_fd(fd) };
        Ok(Self { timer, armed: Mutex::new(None) })
    }

    /// Rings at `deadline`, unless it is set to ring sooner.
    pub(crate) fn ring_by(&self, deadline: Instant) {
        let mut armed = lock(&self.armed);
        if armed.is_some_and(|armed| armed <= deadline) {
            return;
        }
        *armed = Some(deadline);
        // A delay of zero would disarm the timer.
        let delay = deadline.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
        let setting = libc::itimerspec { it_interval: timespec(Duration::ZERO), it_value: timespec(delay) };
        // SAFETY: `setting` is a valid time, and the old one is not asked for.
        unsafe { libc::timerfd_settime(self.as_raw_fd(), 0, &setting, ptr::null_mut()) };
    }

    /// Each expiry is a new edge, so the descriptor never needs reading.
    pub(crate) fn rang(&self) {
        *lock(&self.armed) = None;
    }
}

impl AsRawFd for Alarm {
    fn as_raw_fd(&self) -> RawFd {
        self.timer.as_raw_fd()
    }
}

pub(crate) fn timespec(duration: Duration) -> libc::timespec {
    libc::timespec {
        tv_sec: duration.as_secs().try_into().unwrap_or(i32::MAX.into()),
        tv_nsec: duration.subsec_nanos().into(),
    }
}
