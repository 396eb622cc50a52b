//! How long a call waits, and waiting where the kernel sends no event.

use crate::sys::descriptor;
use crate::task;
use crate::time;
use crate::wait::{Waiter, cancel};
use greenroom_netpoll::Direction;
use socket2::SockRef;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::Duration;

const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// How long a call may wait for its descriptor. When that runs out, it fails with `WouldBlock`.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    None,
    For(Duration),
    Unlimited,
    /// As the descriptor's mode and timeouts say. The kernel is asked only if the call has to wait.
    AsSet,
}

impl Patience {
    /// How long that is, or `None` for no limit.
    #[inline]
    pub(crate) fn timeout(self, fd: BorrowedFd<'_>, direction: Direction) -> Option<Duration> {
        match self {
            Self::None => Some(Duration::ZERO),
            Self::For(timeout) => Some(timeout),
            Self::Unlimited => None,
            Self::AsSet if descriptor::is_nonblocking(fd) => Some(Duration::ZERO),
            // What is not a socket has no timeouts.
            Self::AsSet if direction == Direction::Read => SockRef::from(&fd).read_timeout().ok()?,
            Self::AsSet => SockRef::from(&fd).write_timeout().ok()?,
        }
    }
}

/// Whether waiting inside the call costs the caller nothing: it cannot park, and nothing can cancel it.
pub(crate) fn can_only_block() -> bool {
    !matches!(Waiter::current(), Waiter::Task)
        && cancel::current_deadline().is_none()
        && cancel::current_token().is_none()
}

pub(crate) fn would_block<T>(outcome: &io::Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Calls `attempt`, after pauses that grow, until it returns anything but `WouldBlock` or the timeout
/// has passed. The pauses are cancellable.
pub(crate) fn retry_with_pauses<R>(
    timeout: impl FnOnce() -> Option<Duration>,
    mut attempt: impl FnMut() -> io::Result<R>,
) -> io::Result<R> {
    let mut outcome = attempt();
    if !would_block(&outcome) {
        return outcome;
    }
    let (began, timeout) = (time::now(), timeout().unwrap_or(Duration::MAX));
    while would_block(&outcome)
        && let waited = time::since(began)
        && waited < timeout
    {
        task::sleep_cancellable(waited.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(timeout - waited))?;
        outcome = attempt();
    }
    outcome
}
