//! The receiving end.

use super::ends::ReceivingEnd;
use super::selection::{self, Arm, Order, Reservation, Selectable};
use super::{
    Channel, Failure, Iter, RecvCancelError, RecvError, RecvTimeoutError, TryIter, TryRecvError, Wait,
    on_flavor,
};
use crate::wait::{self, Limit};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The receiving end of a channel. Each message goes to one of its clones. When the last clone is
/// dropped, the channel is disconnected and the messages in it are dropped. If one of them panics,
/// the rest are leaked.
pub struct Receiver<T>(Origin<T>);

enum Origin<T> {
    Channel(ReceivingEnd<T>),
    /// Something without a sender, and how to make a message of its reservation.
    Feed(Arc<dyn Selectable + Send + Sync>, fn(Reservation) -> T),
    Never,
}

impl<T> Receiver<T> {
    pub(super) const NEVER: Self = Self(Origin::Never);

    pub(super) fn of_channel(channel: Arc<Channel<T>>) -> Self {
        Self(Origin::Channel(ReceivingEnd(channel)))
    }

    pub(crate) fn of_feed(
        feed: impl Selectable + Send + Sync + 'static,
        message: fn(Reservation) -> T,
    ) -> Self {
        Self(Origin::Feed(Arc::new(feed), message))
    }

    /// Parks until there is a message. Fails once the senders are gone and none is left.
    // Puts the switch in the caller's frame: see `Current::switch`. Unoptimised, that would take 4 KB of it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn recv(&self) -> Result<T, RecvError> {
        self.recv_within(Some(Limit::NONE)).map_err(|_| RecvError)
    }

    /// Takes a message if there is one.
    #[inline]
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        self.recv_within(None).map_err(|failure| match failure {
            Failure::Disconnected => TryRecvError::Disconnected,
            Failure::Stopped(_) => TryRecvError::Empty,
        })
    }

    /// As [`recv`](Self::recv), for at most `timeout`.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.recv_timed(Limit::after(timeout))
    }

    /// As [`recv`](Self::recv), until `deadline`.
    pub fn recv_deadline(&self, deadline: Instant) -> Result<T, RecvTimeoutError> {
        self.recv_timed(Limit::at(deadline))
    }

    /// As [`recv`](Self::recv), but gives up if the task is cancelled or its deadline passes.
    pub fn recv_cancellable(&self) -> Result<T, RecvCancelError> {
        crate::check_cancelled().map_err(RecvCancelError::Cancelled)?;
        self.recv_within(Some(Limit::CANCEL)).map_err(|failure| match failure {
            Failure::Disconnected => RecvCancelError::Disconnected,
            Failure::Stopped(stop) => RecvCancelError::Cancelled(stop.into_cancelled()),
        })
    }

    fn recv_timed(&self, limit: Limit) -> Result<T, RecvTimeoutError> {
        self.recv_within(Some(limit)).map_err(|failure| match failure {
            Failure::Disconnected => RecvTimeoutError::Disconnected,
            Failure::Stopped(_) => RecvTimeoutError::Timeout,
        })
    }

    #[inline(always)]
    fn recv_within(&self, wait: Wait) -> Result<T, Failure> {
        let Origin::Channel(ReceivingEnd(channel)) = &self.0 else { return self.recv_from_feed(wait) };
        wait::spend_budget();
        on_flavor!(channel, receive(wait))
    }

    #[inline(never)]
    fn recv_from_feed(&self, wait: Wait) -> Result<T, Failure> {
        let reserved = selection::reserve_one(&mut [Arm { end: self.end(), index: 0 }], Order::Biased, wait);
        self.finish(reserved.map_err(Failure::Stopped)?.1).ok_or(Failure::Disconnected)
    }

    #[inline]
    pub(super) fn end(&self) -> &dyn Selectable {
        match &self.0 {
            Origin::Channel(end) => end,
            Origin::Feed(feed, _) => &**feed,
            Origin::Never => &super::feeds::NEVER,
        }
    }

    #[inline]
    pub(super) fn finish(&self, reservation: Reservation) -> Option<T> {
        match (&self.0, reservation) {
            (_, Reservation::Disconnected) => None,
            (Origin::Channel(ReceivingEnd(channel)), _) => on_flavor!(channel, finish_receive(reservation)),
            (Origin::Feed(_, message), _) => Some(message(reservation)),
            (Origin::Never, _) => unreachable!("it is never ready"),
        }
    }

    /// The messages, until the channel is disconnected and empty.
    pub fn iter(&self) -> Iter<'_, T> {
        Iter(self)
    }

    /// The messages that need no wait.
    pub fn try_iter(&self) -> TryIter<'_, T> {
        TryIter(self)
    }

    /// How many messages the channel holds.
    pub fn len(&self) -> usize {
        match &self.0 {
            Origin::Channel(ReceivingEnd(channel)) => channel.len(),
            _ => (self.end().gives_messages() && self.end().is_ready()).into(),
        }
    }

    /// Whether the channel holds no message. One of capacity zero is always empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the channel has no room. One of capacity zero is always full.
    pub fn is_full(&self) -> bool {
        self.capacity() == Some(self.len())
    }

    /// The most messages that the channel holds, or `None` if it is unbounded.
    pub fn capacity(&self) -> Option<usize> {
        match &self.0 {
            Origin::Channel(ReceivingEnd(channel)) => channel.capacity(),
            Origin::Feed(..) => Some(1),
            Origin::Never => Some(0),
        }
    }

    /// Whether both belong to one channel.
    pub fn same_channel(&self, other: &Self) -> bool {
        self.end().identity() == other.end().identity()
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Origin::Channel(end) => Origin::Channel(end.clone()),
            Origin::Feed(feed, message) => Origin::Feed(Arc::clone(feed), *message),
            Origin::Never => Origin::Never,
        })
    }
}

impl<T> std::panic::UnwindSafe for Receiver<T> {}
impl<T> std::panic::RefUnwindSafe for Receiver<T> {}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Receiver { .. }")
    }
}
