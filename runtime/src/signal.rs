//! Signals, as a channel.
//!
//! ```no_run
//! use greenroom::signal::{self, SIGHUP, SIGINT, SIGTERM};
//!
//! for signal in signal::notify(&[SIGHUP, SIGINT, SIGTERM])? {
//!     match signal {
//!         SIGHUP => println!("reloading"),
//!         _ => break,
//!     }
//! }
//! # std::io::Result::Ok(())
//! ```

pub use libc::{
    SIGABRT, SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGIO, SIGPIPE, SIGPROF, SIGPWR, SIGQUIT, SIGSYS,
    SIGTERM, SIGTRAP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM, SIGWINCH, SIGXCPU,
    SIGXFSZ,
};

use crate::channel::{Bid, Place, Receiver, Reservation, Selectable};
use crate::io::Evented;
use crate::sys::descriptor;
use crate::sys::signal::{Catcher, LAST_SIGNAL, catch};
use std::collections::BTreeSet;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, OwnedFd};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// A receiver that gets the number of each of these signals that arrives, in place of the signal's
/// usual effect. That effect returns when no receiver for the signal is left, even if another
/// library has begun to handle it since.
///
/// Each call's receiver gets every signal; its clones share them. A signal that arrives again before
/// it was received counts once, and of several that wait the lowest number comes first. The receiver
/// never disconnects, belongs to no runtime, and costs one descriptor and no thread. A task that
/// waits on it parks; a plain thread blocks, and uses the default runtime's netpoller.
///
/// Fails with [`InvalidInput`](ErrorKind::InvalidInput) for a number that is no signal, for `SIGKILL`
/// and `SIGSTOP`, and for the faults `SIGSEGV`, `SIGBUS`, `SIGILL` and `SIGFPE`.
#[track_caller]
pub fn notify(signals: &[i32]) -> io::Result<Receiver<i32>> {
    signals.iter().try_for_each(|&signal| check_catchable(signal))?;
    let bell = Evented::new(descriptor::eventfd()?, Location::caller());
    let inbox = Arc::new(Inbox { pending: AtomicU64::new(0), bell });
    let listen = |&signal| {
        let inbox = Arc::clone(&inbox);
        // SAFETY: the action is an atomic operation and a system call, and cannot panic.
        unsafe { catch(signal, move || inbox.post(signal)) }
    };
    let _catchers = BTreeSet::from_iter(signals).into_iter().map(listen).collect::<io::Result<_>>()?;
    Ok(Receiver::of_feed(Feed { inbox, _catchers }, Reservation::number))
}

fn check_catchable(signal: i32) -> io::Result<()> {
    let cause = match signal {
        libc::SIGKILL | libc::SIGSTOP => "the kernel allows no handler for it",
        libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE => {
            "it reports a fault, which would repeat"
        }
        1..=SIGSYS => return Ok(()),
        _ if (libc::SIGRTMIN()..=LAST_SIGNAL).contains(&signal) => return Ok(()),
        _ => "it is glibc's own, or no signal at all",
    };
    Err(io::Error::new(ErrorKind::InvalidInput, format!("cannot catch signal {signal}: {cause}")))
}

struct Inbox {
    /// A bit for each signal.
    pending: AtomicU64,
    /// Written for the netpoller's sake, and never read.
    bell: Evented<OwnedFd>,
}

impl Inbox {
    /// A signal handler may call this.
    fn post(&self, signal: i32) {
        self.pending.fetch_or(1 << (signal - 1), SeqCst);
        _ = descriptor::write(self.bell.get().as_fd(), &[IoSlice::new(&1_u64.to_ne_bytes())], 0);
    }
}

struct Feed {
    inbox: Arc<Inbox>,
    _catchers: Vec<Catcher>,
}

impl Selectable for Feed {
    fn is_ready(&self) -> bool {
        self.inbox.pending.load(SeqCst) != 0
    }

    fn reserve(&self) -> Option<Reservation> {
        let without_lowest = |pending: u64| Some(pending & pending.checked_sub(1)?);
        let pending = self.inbox.pending.fetch_update(SeqCst, SeqCst, without_lowest).ok()?;
        Some(Reservation::Number(pending.trailing_zeros() as i32 + 1))
    }

    fn release(&self, reservation: Reservation) {
        self.inbox.post(reservation.number());
    }

    fn enlist(&self, bid: &Bid<'_>) -> Place<'_> {
        self.inbox.bell.enlist_for(self, bid)
    }
}
