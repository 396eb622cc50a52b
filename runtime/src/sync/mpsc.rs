//! Channels with the API of [`std::sync::mpsc`], over those of [`channel`](mod@crate::channel).

use crate::channel;
use std::fmt;
use std::time::Duration;

pub use crate::channel::{IntoIter, Iter, TryIter};
pub use std::sync::mpsc::{RecvError, RecvTimeoutError, SendError, TryRecvError, TrySendError};

/// A channel without a limit, whose sends never wait.
#[must_use]
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = channel::unbounded();
    (Sender(sender), Receiver(receiver))
}

/// A channel that holds `bound` messages. With zero, each send waits for a receive.
#[must_use]
pub fn sync_channel<T>(bound: usize) -> (SyncSender<T>, Receiver<T>) {
    let (sender, receiver) = channel::bounded(bound);
    (SyncSender(sender), Receiver(receiver))
}

/// The sending end of a [`channel()`].
pub struct Sender<T>(channel::Sender<T>);

/// The sending end of a [`sync_channel`].
pub struct SyncSender<T>(channel::Sender<T>);

/// The receiving end.
pub struct Receiver<T>(channel::Receiver<T>);

macro_rules! senders {
    ($($name:ident),*) => {$(
        impl<T> $name<T> {
            /// Sends a message, parking while the channel is full. Fails if the receiver is gone.
            pub fn send(&self, message: T) -> Result<(), SendError<T>> {
                self.0.send(message).map_err(|error| SendError(error.0))
            }
        }

        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
senders!(Sender, SyncSender);

impl<T> SyncSender<T> {
    /// Sends a message if that needs no wait.
    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        self.0.try_send(message).map_err(|error| match error {
            channel::TrySendError::Full(message) => TrySendError::Full(message),
            channel::TrySendError::Disconnected(message) => TrySendError::Disconnected(message),
        })
    }
}

impl<T> Receiver<T> {
    /// Parks until there is a message. Fails once the senders are gone and none is left.
    pub fn recv(&self) -> Result<T, RecvError> {
        self.0.recv().map_err(|_| RecvError)
    }

    /// Takes a message if there is one.
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        self.0
            .try_recv()
            .map_err(|error| if error.is_empty() { TryRecvError::Empty } else { TryRecvError::Disconnected })
    }

    /// As [`recv`](Self::recv), for at most `timeout`.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        let error = |error: channel::RecvTimeoutError| {
            if error.is_timeout() { RecvTimeoutError::Timeout } else { RecvTimeoutError::Disconnected }
        };
        self.0.recv_timeout(timeout).map_err(error)
    }

    /// The messages, until the senders are gone.
    pub fn iter(&self) -> Iter<'_, T> {
        self.0.iter()
    }

    /// The messages that need no wait.
    pub fn try_iter(&self) -> TryIter<'_, T> {
        self.0.try_iter()
    }
}

/// For `select!` and cancellable receives.
impl<T> AsRef<channel::Receiver<T>> for Receiver<T> {
    fn as_ref(&self) -> &channel::Receiver<T> {
        &self.0
    }
}

impl<'a, T> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<T> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        self.0.into_iter()
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
