//! Channels with many senders and many receivers, with the API and behaviour of crossbeam-channel.
//!
//! A task that has to wait parks. Both ends work from tasks, plain threads and any runtime, and a
//! message is either delivered once or handed back in the error.
//!
//! ```
//! use greenroom::channel::{self, select};
//! use std::time::Duration;
//!
//! let (sender, receiver) = channel::bounded(16);
//! greenroom::spawn(move || (1..=3).for_each(|n| sender.send(n).unwrap()));
//!
//! let (mut sum, timeout) = (0, channel::after(Duration::from_secs(60)));
//! loop {
//!     select! {
//!         recv(receiver) -> message => match message {
//!             Ok(n) => sum += n,
//!             Err(_) => break,
//!         },
//!         recv(timeout) -> _ => panic!("too slow"),
//!     }
//! }
//! assert_eq!(sum, 6);
//! ```

mod buffered;
mod ends;
mod errors;
mod feeds;
mod iter;
mod macros;
mod receiver;
mod rendezvous;
mod select;
mod selection;
mod sender;

pub use crate::{select, select_biased};
pub use errors::*;
pub use feeds::{after, at, never, tick};
pub use iter::{IntoIter, Iter, TryIter};
#[doc(hidden)]
pub use macros::support as __support;
pub use receiver::Receiver;
pub use select::{Select, SelectedOperation};
pub(crate) use selection::{Bid, Place, Reservation, Selectable};
pub use sender::Sender;

use crate::record::Awaited;
use crate::sys::facade::AtomicUsize;
use crate::wait::{Limit, Stop};
use buffered::Buffered;
use rendezvous::Rendezvous;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::Arc;

/// A channel that holds at most `capacity` messages. With zero, each send waits for a receive.
#[must_use]
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    ends(if capacity == 0 {
        Flavor::Rendezvous(Rendezvous::new())
    } else {
        Flavor::Buffered(Buffered::new(Some(capacity)))
    })
}

/// A channel without a limit, whose sends never wait.
#[must_use]
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    ends(Flavor::Buffered(Buffered::new(None)))
}

fn ends<T>(flavor: Flavor<T>) -> (Sender<T>, Receiver<T>) {
    let channel = Arc::new(Channel { flavor, senders: 1.into(), receivers: 1.into() });
    (Sender(Arc::clone(&channel)), Receiver::of_channel(channel))
}

struct Channel<T> {
    flavor: Flavor<T>,
    senders: AtomicUsize,
    receivers: AtomicUsize,
}

enum Flavor<T> {
    Buffered(Buffered<T>),
    Rendezvous(Rendezvous<T>),
}

/// Calls a method that both flavors have.
macro_rules! on_flavor {
    ($channel:expr, $($call:tt)*) => {
        match &$channel.flavor {
            $crate::channel::Flavor::Buffered(flavor) => flavor.$($call)*,
            $crate::channel::Flavor::Rendezvous(flavor) => flavor.$($call)*,
        }
    };
}
use on_flavor;

impl<T> Channel<T> {
    fn len(&self) -> usize {
        match &self.flavor {
            Flavor::Buffered(buffered) => buffered.len(),
            Flavor::Rendezvous(_) => 0,
        }
    }

    fn capacity(&self) -> Option<usize> {
        match &self.flavor {
            Flavor::Buffered(buffered) => buffered.capacity,
            Flavor::Rendezvous(_) => Some(0),
        }
    }
}

/// Drops messages that nobody can receive. If one panics the rest are leaked, since a second panic
/// would abort the process.
fn discard<T>(messages: VecDeque<T>) {
    let mut messages = ManuallyDrop::new(messages);
    while std::mem::needs_drop::<T>() && !messages.is_empty() {
        // In place, since a message may be larger than the stack.
        messages.drain(..1);
    }
    drop(ManuallyDrop::into_inner(messages));
}

/// One end of a channel, as an index.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Send,
    Receive,
}

impl End {
    #[inline(always)]
    fn awaited(self) -> Awaited {
        if self == Self::Send { Awaited::Send } else { Awaited::Receive }
    }
}

/// How long an operation may wait. `None` is not at all, which counts as timing out.
type Wait = Option<Limit>;

/// Why an operation did not happen.
#[derive(Clone, Copy)]
enum Failure {
    Disconnected,
    Stopped(Stop),
}

const WOULD_WAIT: Failure = Failure::Stopped(Stop::TimedOut);
