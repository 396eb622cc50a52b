//! Descriptors as the arms of a select.

use super::Evented;
use super::input::ReadableInput;
use crate::channel::{Bid, Place, Receiver, Reservation, Selectable};
use crate::executor::{Current, Executor};
use crate::launch;
use crate::sys::{Defer, descriptor};
use crate::time;
use crate::wait::RECHECK_INTERVAL;
use greenroom_netpoll::{Direction, Tick, Waiting};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::panic::Location;
use std::sync::Arc;
use std::task::Waker;

/// A receiver that has a message whenever a read of `descriptor` would not wait: there is data, a
/// connection, end-of-file or an error. Receiving consumes nothing, and it never disconnects.
///
/// It holds a duplicate of the descriptor, which therefore stays open until both are dropped. This
/// crate's sockets have a `readable` method that needs no duplicate. A plain thread that waits on
/// it uses the default runtime's netpoller.
///
/// For [`stdin`](super::stdin), input that its reads have left in the buffer counts too.
///
/// ```
/// use greenroom::{channel, io};
/// use std::{io::Write, time::Duration};
///
/// let (reader, mut writer) = io::pipe()?;
/// let readable = io::readable(&reader)?;
/// writer.write_all(b"!")?;
/// channel::select! {
///     recv(readable) -> _ => println!("there is something to read"),
///     recv(channel::after(Duration::from_secs(60))) -> _ => panic!("too slow"),
/// }
/// # io::Result::Ok(())
/// ```
#[track_caller]
pub fn readable(descriptor: &impl AsFd) -> io::Result<Receiver<()>> {
    let duplicate = Evented::new(descriptor.as_fd().try_clone_to_owned()?, Location::caller());
    Ok(match descriptor.as_fd().as_raw_fd() {
        libc::STDIN_FILENO => Receiver::of_feed(ReadableInput(duplicate), drop),
        _ => readable_part(duplicate, |evented| evented),
    })
}

/// As [`readable`], for the descriptor inside `owner`.
pub(crate) fn readable_part<O, T>(owner: O, part: fn(&O) -> &Evented<T>) -> Receiver<()>
where
    O: Send + Sync + 'static,
    T: AsFd + 'static,
{
    Receiver::of_feed(Readable { owner, part }, drop)
}

struct Readable<O, T: AsFd> {
    owner: O,
    part: fn(&O) -> &Evented<T>,
}

impl<O, T: AsFd> Selectable for Readable<O, T> {
    fn is_ready(&self) -> bool {
        let evented = (self.part)(&self.owner);
        evented.check_open().is_err() || descriptor::pending(evented.get().as_fd(), libc::POLLIN) != 0
    }

    fn reserve(&self) -> Option<Reservation> {
        self.is_ready().then_some(Reservation::Turn)
    }

    fn enlist(&self, bid: &Bid<'_>) -> Place<'_> {
        (self.part)(&self.owner).enlist_for(self, bid)
    }
}

impl<T: AsFd> Evented<T> {
    /// Enlists a select on `feed`, which becomes ready only with a read event of this descriptor.
    pub(crate) fn enlist_for<'a>(&'a self, feed: &'a dyn Selectable, bid: &Bid<'_>) -> Place<'a> {
        let (mut waiting, seen) =
            (self.source().waiting(Direction::Read), self.source().tick(Direction::Read));
        if feed.is_ready() {
            return Place::Ready;
        }
        match self.enlist_anywhere(&mut waiting, seen, || bid.waker()) {
            // `close` wakes only those who had enlisted.
            Some(true) if self.check_open().is_ok() => Place::Held(Box::new(Defer(move || {
                // Leaving passes a wake-up on, and two selects would pass a vain one between them
                // for ever.
                let seen = self.source().tick(Direction::Read);
                if !feed.is_ready() {
                    waiting.forgo_turn(seen);
                }
            }))),
            Some(_) => Place::Ready,
            None => Place::At(Some(time::now() + RECHECK_INTERVAL)),
        }
    }

    /// `None` if no netpoller can watch the descriptor, so that the caller must keep looking.
    fn enlist_anywhere(
        &self,
        waiting: &mut Waiting<'_>,
        seen: Tick,
        waker: impl Fn() -> Waker,
    ) -> Option<bool> {
        let descriptor = self.get().as_fd().as_raw_fd();
        let enlist = |executor: &dyn Executor| {
            let poller = executor.poller(descriptor)?;
            let enlisted = self.enlist(waiting, seen, &waker, || Arc::clone(&poller)).ok();
            if !Current::with(|current| current.is_some_and(Current::can_park)) {
                executor.attend_to(descriptor);
            }
            enlisted
        };
        launch::with_executor(enlist).ok()?
    }
}
