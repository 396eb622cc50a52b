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

pub use signal_hook::consts::signal::*;

use crate::channel::{Bid, Place, Receiver, Reservation, Selectable};
use crate::io::Evented;
use crate::sys::{self, descriptor};
use signal_hook::{SigId, low_level};
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, OwnedFd};
use std::panic::Location;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};

/// Linux numbers its signals from 1 to this.
const LAST_SIGNAL: i32 = 64;
/// No handler can catch the first two, and returning from the others repeats the fault.
const REFUSED: [i32; 6] = [SIGKILL, SIGSTOP, SIGSEGV, SIGBUS, SIGILL, SIGFPE];

/// How many receivers want each signal.
static LISTENERS: [AtomicUsize; LAST_SIGNAL as usize + 1] = [const { AtomicUsize::new(0) }; _];

/// A receiver that gets the number of each of these signals that arrives, in place of the signal's
/// usual effect. That effect returns when no receiver for the signal is left.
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
    // Those between the classic and the real-time signals are glibc's own.
    let is_signal =
        |signal| (1..=SIGSYS).contains(signal) || (libc::SIGRTMIN()..=LAST_SIGNAL).contains(signal);
    if let Some(signal) = signals.iter().find(|signal| !is_signal(*signal) || REFUSED.contains(signal)) {
        let name = low_level::signal_name(*signal).map_or_else(|| format!("signal {signal}"), str::to_owned);
        return Err(io::Error::new(ErrorKind::InvalidInput, format!("{name} cannot be caught")));
    }
    let bell = Evented::new(descriptor::eventfd()?, Location::caller());
    let mut feed = Feed { inbox: Arc::new(Inbox { pending: AtomicU64::new(0), bell }), actions: Vec::new() };
    for (position, &signal) in signals.iter().enumerate() {
        if !signals[..position].contains(&signal) {
            feed.listen(signal)?;
        }
    }
    Ok(Receiver::of_feed(feed, Reservation::number))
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
        self.pending.fetch_or(bit(signal), SeqCst);
        _ = descriptor::write(self.bell.get().as_fd(), &[IoSlice::new(&1_u64.to_ne_bytes())], 0);
    }
}

fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

struct Feed {
    inbox: Arc<Inbox>,
    actions: Vec<(i32, SigId)>,
}

impl Feed {
    fn listen(&mut self, signal: i32) -> io::Result<()> {
        keep_usual_effect(signal)?;
        let inbox = Arc::clone(&self.inbox);
        // SAFETY: the action is an atomic operation and a system call, and cannot panic.
        self.actions.push((signal, unsafe { low_level::register(signal, move || inbox.post(signal)) }?));
        LISTENERS[signal as usize].fetch_add(1, SeqCst);
        Ok(())
    }
}

/// The registry never takes its handler away, so the handler must do what the kernel would have.
fn keep_usual_effect(signal: i32) -> io::Result<()> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _installing = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
    if sys::signal::has_default_action(signal)? {
        let action = move || {
            // signal-hook does not know the rarer signals, all of which end the process.
            if LISTENERS[signal as usize].load(SeqCst) == 0
                && low_level::emulate_default_handler(signal).is_err()
            {
                sys::signal::raise_with_default_action(signal);
            }
        };
        // SAFETY: the action calls only what a signal handler may, and cannot panic.
        unsafe { low_level::register(signal, action) }?;
    }
    Ok(())
}

impl Drop for Feed {
    fn drop(&mut self) {
        for &(signal, action) in &self.actions {
            LISTENERS[signal as usize].fetch_sub(1, SeqCst);
            low_level::unregister(action);
        }
    }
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
