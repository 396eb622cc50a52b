//! Why a channel operation failed. A failed send always hands its message back.

use crate::Cancelled;
use std::{error, fmt};

const NO_RECEIVER: &str = "sending on a disconnected channel";
const NO_SENDER: &str = "receiving on an empty and disconnected channel";

/// The receivers are gone. Holds the message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SendError<T>(pub T);

impl<T> SendError<T> {
    /// The message that was not sent.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("SendError(..)")
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NO_RECEIVER)
    }
}

impl<T: Send> error::Error for SendError<T> {}

/// A send that is `Disconnected`, or has failed in one other way. `Debug` needs nothing of the message.
macro_rules! send_errors {
    ($($(#[$doc:meta])* $name:ident { $(#[$variant_doc:meta])* $variant:ident $(($cause:ty))?, $is:ident, $text:expr })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum $name<T> {
            $(#[$variant_doc])*
            $variant(T $(, $cause)?),
            /// The receivers are gone.
            Disconnected(T),
        }

        impl<T> $name<T> {
            /// The message that was not sent.
            pub fn into_inner(self) -> T {
                let (Self::$variant(message, ..) | Self::Disconnected(message)) = self;
                message
            }

            $(#[$variant_doc])*
            pub fn $is(&self) -> bool {
                !self.is_disconnected()
            }

            /// The receivers are gone.
            pub fn is_disconnected(&self) -> bool {
                matches!(self, Self::Disconnected(_))
            }
        }

        impl<T> From<SendError<T>> for $name<T> {
            fn from(SendError(message): SendError<T>) -> Self {
                Self::Disconnected(message)
            }
        }

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(if self.is_disconnected() { "Disconnected(..)" } else { concat!(stringify!($variant), "(..)") })
            }
        }

        impl<T> fmt::Display for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(if self.is_disconnected() { NO_RECEIVER } else { $text })
            }
        }

        impl<T: Send> error::Error for $name<T> {}
    )*};
}

send_errors! {
    /// From [`try_send`](super::Sender::try_send).
    TrySendError {
        /// The channel has no room.
        Full, is_full, "sending on a full channel"
    }
    /// From [`send_timeout`](super::Sender::send_timeout).
    SendTimeoutError {
        /// The time ran out.
        Timeout, is_timeout, "timed out waiting on send operation"
    }
    /// From [`send_cancellable`](super::Sender::send_cancellable).
    SendCancelError {
        /// The task was cancelled, or its deadline passed.
        Cancelled(Cancelled), is_cancelled, "cancelled while waiting on send operation"
    }
}

/// A receive that is `Disconnected`, or has failed in one other way.
macro_rules! receive_errors {
    ($($(#[$doc:meta])* $name:ident { $(#[$variant_doc:meta])* $variant:ident $(($cause:ty))?, $is:ident, $text:expr })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $(#[$variant_doc])*
            $variant $(($cause))?,
            /// The senders are gone, and no message is left.
            Disconnected,
        }

        impl $name {
            $(#[$variant_doc])*
            pub fn $is(&self) -> bool {
                !self.is_disconnected()
            }

            /// The senders are gone, and no message is left.
            pub fn is_disconnected(&self) -> bool {
                *self == Self::Disconnected
            }
        }

        impl From<RecvError> for $name {
            fn from(RecvError: RecvError) -> Self {
                Self::Disconnected
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(if self.is_disconnected() { NO_SENDER } else { $text })
            }
        }

        impl error::Error for $name {}
    )*};
}

receive_errors! {
    /// From [`try_recv`](super::Receiver::try_recv).
    TryRecvError {
        /// The channel holds no message.
        Empty, is_empty, "receiving on an empty channel"
    }
    /// From [`recv_timeout`](super::Receiver::recv_timeout).
    RecvTimeoutError {
        /// The time ran out.
        Timeout, is_timeout, "timed out waiting on receive operation"
    }
    /// From [`recv_cancellable`](super::Receiver::recv_cancellable).
    RecvCancelError {
        /// The task was cancelled, or its deadline passed.
        Cancelled(Cancelled), is_cancelled, "cancelled while waiting on receive operation"
    }
}

macro_rules! plain_errors {
    ($($(#[$doc:meta])* $name:ident: $text:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name;

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad($text)
            }
        }

        impl error::Error for $name {}
    )*};
}

plain_errors! {
    /// The senders are gone, and no message is left.
    RecvError: NO_SENDER;
    /// No operation of a select was ready.
    TrySelectError: "all operations in select would block";
    /// No operation of a select became ready in time.
    SelectTimeoutError: "timed out waiting on select";
    /// No operation of a select was ready.
    TryReadyError: "no operation in select is ready";
    /// No operation of a select became ready in time.
    ReadyTimeoutError: "timed out waiting for an operation in select to be ready";
}
