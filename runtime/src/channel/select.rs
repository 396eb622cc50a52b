//! Selecting over a list of operations that is made at run time.

use super::selection::{self, Arm, Order, Reservation, Selectable};
use super::{
    ReadyTimeoutError, Receiver, RecvError, SelectTimeoutError, SendError, Sender, TryReadyError,
    TrySelectError,
};
use crate::Cancelled;
use crate::wait::{Limit, Stop};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

/// Waits for one of any number of channel operations. For a fixed list, [`select!`](super::select!)
/// is shorter.
///
/// An operation is ready when it would not wait, which includes failing on a disconnected channel.
/// Among several that are ready, the choice is random.
///
/// ```
/// use greenroom::channel::{self, Select};
///
/// let (senders, receivers): (Vec<_>, Vec<_>) = (0..3).map(|_| channel::unbounded()).unzip();
/// senders[1].send("middle").unwrap();
///
/// let mut select = Select::new();
/// receivers.iter().for_each(|receiver| _ = select.recv(receiver));
/// let operation = select.select();
/// let index = operation.index();
/// assert_eq!(operation.recv(&receivers[index]), Ok("middle"));
/// ```
#[derive(Clone)]
pub struct Select<'a> {
    arms: Vec<Arm<'a>>,
    next_index: usize,
    order: Order,
}

// SAFETY: it reaches its channels only through `Selectable`, whose methods lock them and never use
// or drop a message. Completing an operation takes the channel's own end, with that end's bounds.
unsafe impl Send for Select<'_> {}
// SAFETY: as above.
unsafe impl Sync for Select<'_> {}

impl<'a> Select<'a> {
    /// An empty list, with a fair choice.
    pub fn new() -> Self {
        Self { arms: Vec::new(), next_index: 0, order: Order::Fair }
    }

    /// An empty list, in which the ready operation with the lowest index wins.
    pub fn new_biased() -> Self {
        Self { order: Order::Biased, ..Self::new() }
    }

    /// Adds a send, and returns its index.
    pub fn send<T>(&mut self, sender: &'a Sender<T>) -> usize {
        self.add(sender)
    }

    /// Adds a receive, and returns its index.
    pub fn recv<T>(&mut self, receiver: &'a Receiver<T>) -> usize {
        self.add(receiver.end())
    }

    fn add(&mut self, end: &'a dyn Selectable) -> usize {
        self.arms.push(Arm { end, index: self.next_index });
        self.next_index += 1;
        self.next_index - 1
    }

    /// Removes an operation. The others keep their indices.
    ///
    /// # Panics
    /// If there is no such operation.
    pub fn remove(&mut self, index: usize) {
        self.arms.remove(
            self.arms.iter().position(|arm| arm.index == index).expect("no operation with this index"),
        );
    }

    /// Selects an operation that is ready, if there is one.
    pub fn try_select(&mut self) -> Result<SelectedOperation<'a>, TrySelectError> {
        self.select_within(None).map_err(|_| TrySelectError)
    }

    /// Parks until an operation is ready, and selects it.
    ///
    /// # Panics
    /// If the list is empty.
    pub fn select(&mut self) -> SelectedOperation<'a> {
        assert!(!self.arms.is_empty(), "no operations have been added to `Select`");
        self.select_within(Some(Limit::NONE)).unwrap_or_else(|_| unreachable!("the wait had no limit"))
    }

    /// As [`select`](Self::select), for at most `timeout`.
    pub fn select_timeout(&mut self, timeout: Duration) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.select_within(Some(Limit::after(timeout))).map_err(|_| SelectTimeoutError)
    }

    /// As [`select`](Self::select), until `deadline`.
    pub fn select_deadline(
        &mut self,
        deadline: Instant,
    ) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.select_within(Some(Limit::at(deadline))).map_err(|_| SelectTimeoutError)
    }

    /// As [`select`](Self::select), but gives up if the task is cancelled or its deadline passes.
    pub fn select_cancellable(&mut self) -> Result<SelectedOperation<'a>, Cancelled> {
        self.select_within(Some(Limit::CANCEL)).map_err(Stop::into_cancelled)
    }

    fn select_within(&mut self, limit: Option<Limit>) -> Result<SelectedOperation<'a>, Stop> {
        selection::reserve_one(&mut self.arms, self.order, limit)
            .map(|(arm, reservation)| SelectedOperation { arm, reservation })
    }

    /// The index of an operation that is ready, if there is one. Another task may get there first.
    pub fn try_ready(&mut self) -> Result<usize, TryReadyError> {
        selection::find_ready(&mut self.arms, self.order, None).map_err(|_| TryReadyError)
    }

    /// Parks until an operation is ready, and returns its index. Another task may get there first.
    ///
    /// # Panics
    /// If the list is empty.
    pub fn ready(&mut self) -> usize {
        assert!(!self.arms.is_empty(), "no operations have been added to `Select`");
        selection::find_ready(&mut self.arms, self.order, Some(Limit::NONE)).expect("the wait had no limit")
    }

    /// As [`ready`](Self::ready), for at most `timeout`.
    pub fn ready_timeout(&mut self, timeout: Duration) -> Result<usize, ReadyTimeoutError> {
        selection::find_ready(&mut self.arms, self.order, Some(Limit::after(timeout)))
            .map_err(|_| ReadyTimeoutError)
    }

    /// As [`ready`](Self::ready), until `deadline`.
    pub fn ready_deadline(&mut self, deadline: Instant) -> Result<usize, ReadyTimeoutError> {
        selection::find_ready(&mut self.arms, self.order, Some(Limit::at(deadline)))
            .map_err(|_| ReadyTimeoutError)
    }
}

impl Default for Select<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Select<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Select { .. }")
    }
}

/// An operation that a [`Select`] has chosen. It must be completed with [`send`](Self::send) or
/// [`recv`](Self::recv); dropping it instead is a panic.
#[must_use]
pub struct SelectedOperation<'a> {
    pub(super) arm: Arm<'a>,
    pub(super) reservation: Reservation,
}

impl SelectedOperation<'_> {
    /// The operation's index.
    pub fn index(&self) -> usize {
        self.arm.index
    }

    /// Completes a send.
    ///
    /// # Panics
    /// If the operation is not a send on this channel.
    #[inline]
    pub fn send<T>(self, sender: &Sender<T>, message: T) -> Result<(), SendError<T>> {
        sender.finish(self.complete(sender), message).map_err(SendError)
    }

    /// Completes a receive.
    ///
    /// # Panics
    /// If the operation is not a receive on this channel.
    #[inline]
    pub fn recv<T>(self, receiver: &Receiver<T>) -> Result<T, RecvError> {
        receiver.finish(self.complete(receiver.end())).ok_or(RecvError)
    }

    #[inline]
    fn complete(self, end: &dyn Selectable) -> Reservation {
        assert!(end.identity() == self.arm.end.identity(), "passed a channel's end that was not selected");
        mem::ManuallyDrop::new(self).reservation
    }
}

impl Drop for SelectedOperation<'_> {
    fn drop(&mut self) {
        self.arm.end.release(self.reservation);
        assert!(thread::panicking(), "dropped `SelectedOperation` without completing the operation");
    }
}

impl fmt::Debug for SelectedOperation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("SelectedOperation { .. }")
    }
}
