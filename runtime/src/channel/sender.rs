//! The sending end.

use super::selection::Reservation;
use super::{Channel, Failure, SendCancelError, SendError, SendTimeoutError, TrySendError, Wait, on_flavor};
use crate::wait::{self, Limit};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The sending end of a channel. When the last clone is dropped, the channel is disconnected.
pub struct Sender<T>(pub(super) Arc<Channel<T>>);

impl<T> Sender<T> {
    /// Sends a message, parking while the channel is full. Fails if the receivers are gone.
    #[inline]
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        self.send_within(message, Some(Limit::NONE)).map_err(|(message, _)| SendError(message))
    }

    /// Sends a message if that needs no wait.
    #[inline]
    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        self.send_within(message, None).map_err(|(message, failure)| match failure {
            Failure::Disconnected => TrySendError::Disconnected(message),
            Failure::Stopped(_) => TrySendError::Full(message),
        })
    }

    /// As [`send`](Self::send), for at most `timeout`.
    pub fn send_timeout(&self, message: T, timeout: Duration) -> Result<(), SendTimeoutError<T>> {
        self.send_timed(message, Limit::after(timeout))
    }

    /// As [`send`](Self::send), until `deadline`.
    pub fn send_deadline(&self, message: T, deadline: Instant) -> Result<(), SendTimeoutError<T>> {
        self.send_timed(message, Limit::at(deadline))
    }

    /// As [`send`](Self::send), but gives up if the task is cancelled or its deadline passes.
    pub fn send_cancellable(&self, message: T) -> Result<(), SendCancelError<T>> {
        if let Err(cause) = crate::check_cancelled() {
            return Err(SendCancelError::Cancelled(message, cause));
        }
        self.send_within(message, Some(Limit::CANCEL)).map_err(|(message, failure)| match failure {
            Failure::Disconnected => SendCancelError::Disconnected(message),
            Failure::Stopped(stop) => SendCancelError::Cancelled(message, stop.into_cancelled()),
        })
    }

    fn send_timed(&self, message: T, limit: Limit) -> Result<(), SendTimeoutError<T>> {
        self.send_within(message, Some(limit)).map_err(|(message, failure)| match failure {
            Failure::Disconnected => SendTimeoutError::Disconnected(message),
            Failure::Stopped(_) => SendTimeoutError::Timeout(message),
        })
    }

    #[inline(always)]
    fn send_within(&self, message: T, wait: Wait) -> Result<(), (T, Failure)> {
        wait::spend_budget();
        on_flavor!(self.0, send(message, wait))
    }

    pub(super) fn finish(&self, reservation: Reservation, message: T) -> Result<(), T> {
        match reservation {
            Reservation::Disconnected => Err(message),
            _ => on_flavor!(self.0, finish_send(reservation, message)),
        }
    }

    /// How many messages the channel holds.
    pub fn len(&self) -> usize {
        self.0.len()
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
        self.0.capacity()
    }

    /// Whether both belong to one channel.
    pub fn same_channel(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Sender { .. }")
    }
}
