//! Receivers without a sender: clocks, and a cancel token's. They need no task and no thread.

use super::Receiver;
use super::selection::{Bid, Place, Reservation, Selectable};
use crate::CancelToken;
use crate::sys::Lock;
use crate::time;
use std::time::{Duration, Instant};

pub(super) static NEVER: Clock = Clock { next: Lock::new(None), period: None };

pub(super) struct Clock {
    next: Lock<Option<Instant>>,
    period: Option<Duration>,
}

/// A receiver that gets one message, the time, after `duration`. It never disconnects.
#[must_use]
pub fn after(duration: Duration) -> Receiver<Instant> {
    time::now().checked_add(duration).map_or_else(never, at)
}

/// A receiver that gets one message, `time`, at that time. It never disconnects.
#[must_use]
pub fn at(time: Instant) -> Receiver<Instant> {
    Receiver::of_feed(Clock { next: Lock::new(Some(time)), period: None }, Reservation::time)
}

/// A receiver that gets the time, `period` after it was made and after each message is taken. It
/// holds at most one message, so a slow reader gets no burst.
#[must_use]
pub fn tick(period: Duration) -> Receiver<Instant> {
    Receiver::of_feed(
        Clock { next: Lock::new(time::now().checked_add(period)), period: Some(period) },
        Reservation::time,
    )
}

/// A receiver that never gets a message and never disconnects, to switch off an arm of a select.
#[must_use]
pub const fn never<T>() -> Receiver<T> {
    Receiver::NEVER
}

impl Selectable for Clock {
    fn is_ready(&self) -> bool {
        self.next.lock().is_some_and(|next| next <= time::now())
    }

    fn reserve(&self) -> Option<Reservation> {
        let mut next = self.next.lock();
        let (due, now) = ((*next)?, time::now());
        (due <= now).then(|| {
            *next = self.period.and_then(|period| now.checked_add(period));
            Reservation::Time(due)
        })
    }

    fn enlist(&self, _: &Bid<'_>) -> Place<'_> {
        Place::At(*self.next.lock())
    }
}

impl CancelToken {
    /// A receiver that is disconnected once the token is cancelled, as Go's `ctx.Done()`.
    ///
    /// ```
    /// use greenroom::{CancelToken, channel};
    ///
    /// let (token, (_jobs, inbox)) = (CancelToken::new(), channel::unbounded::<u32>());
    /// token.cancel();
    /// channel::select! {
    ///     recv(inbox) -> job => println!("{job:?}"),
    ///     recv(token.done()) -> _ => println!("stopping"),
    /// }
    /// ```
    #[must_use]
    pub fn done(&self) -> Receiver<()> {
        Receiver::of_feed(self.clone(), drop)
    }
}

impl Selectable for CancelToken {
    fn is_ready(&self) -> bool {
        self.is_cancelled()
    }

    fn gives_messages(&self) -> bool {
        false
    }

    fn reserve(&self) -> Option<Reservation> {
        self.is_cancelled().then_some(Reservation::Disconnected)
    }

    fn enlist(&self, bid: &Bid<'_>) -> Place<'_> {
        let subscription = self.subscribe(bid.waker());
        if self.is_cancelled() { Place::Ready } else { Place::Held(Box::new(subscription)) }
    }
}
