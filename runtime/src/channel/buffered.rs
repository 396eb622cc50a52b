//! A channel with room for messages.
//!
//! Each message or free slot wakes one waiter, which then tries again. A waiter that was woken and
//! leaves without using its turn passes it on. One that finds its turn taken goes to the front, and
//! has the next one reserved for it, so that none starves.

use super::selection::{Bid, Place, Reservation};
use super::{End, Failure, WOULD_WAIT, Wait, discard};
use crate::sys::{Lock, LockGuard};
use crate::wait::Waiter;
use crate::wait::queue::{Key, WaitQueue, unlock_and_wake};
use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

/// A buffer that has grown past this shrinks again as it empties.
const KEPT_CAPACITY: usize = 4096;

pub(super) struct Buffered<T> {
    pub capacity: Option<usize>,
    state: Lock<State<T>>,
}

struct State<T> {
    messages: VecDeque<T>,
    limit: usize,
    /// By end: slots and messages that are promised to a select or to an overtaken waiter.
    reserved: [usize; 2],
    lines: [WaitQueue<Standing>; 2],
    disconnected: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Waiting,
    Overtaken,
    /// Counted in `reserved`.
    Promised,
}

impl<T> State<T> {
    #[inline(always)]
    fn join_line(&mut self, end: End, waker: Waker, overtaken: bool) -> Key {
        let line = &mut self.lines[end as usize];
        if overtaken {
            line.push_front(waker, Standing::Overtaken)
        } else {
            line.push(waker, Standing::Waiting)
        }
    }

    #[inline(never)]
    fn rejoin_line(&mut self, end: End, waiter: &Waiter) -> Key {
        self.join_line(end, waiter.waker(), true)
    }

    /// Gives a turn that has come free to the first in line, and returns its waker.
    #[inline(always)]
    fn offer_turn(&mut self, end: End) -> Option<Waker> {
        let first = self.lines[end as usize].first()?;
        if self.lines[end as usize][first] == Standing::Overtaken
            && matches!(self.prospect(end), Some(Ok(())))
        {
            self.lines[end as usize][first] = Standing::Promised;
            self.reserved[end as usize] += 1;
        }
        self.lines[end as usize].pop()
    }

    /// Whether an operation at `end` would succeed, or else fail, or `None` if it would wait.
    #[inline(always)]
    fn prospect(&self, end: End) -> Option<Result<(), Failure>> {
        let reserved = self.reserved[end as usize];
        match end {
            End::Receive if self.messages.len() > reserved => Some(Ok(())),
            // What is reserved may yet be given back, or be reserved for the very one that asks.
            End::Receive if !self.messages.is_empty() => None,
            _ if self.disconnected => Some(Err(Failure::Disconnected)),
            End::Send if self.messages.len() + reserved < self.limit => Some(Ok(())),
            _ => None,
        }
    }
}

type Locked<'a, T> = LockGuard<'a, State<T>>;

impl<T> Buffered<T> {
    pub(super) fn new(capacity: Option<usize>) -> Self {
        let (limit, lines) = (capacity.unwrap_or(usize::MAX), [WaitQueue::new(), WaitQueue::new()]);
        Self {
            capacity,
            state: Lock::new(State {
                messages: VecDeque::new(),
                limit,
                reserved: [0; 2],
                lines,
                disconnected: false,
            }),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.state.lock().messages.len()
    }

    #[inline(always)]
    pub(super) fn send(&self, message: T, wait: Wait) -> Result<(), (T, Failure)> {
        match self.turn(End::Send, wait) {
            Ok(state) => {
                push(state, message);
                Ok(())
            }
            Err(failure) => Err((message, failure)),
        }
    }

    #[inline(always)]
    pub(super) fn receive(&self, wait: Wait) -> Result<T, Failure> {
        self.turn(End::Receive, wait).map(pop)
    }

    /// Returns the lock, once an operation at `end` can succeed.
    #[inline(always)]
    fn turn(&self, end: End, wait: Wait) -> Result<Locked<'_, T>, Failure> {
        let state = self.state.lock();
        match state.prospect(end) {
            Some(prospect) => prospect.map(|()| state),
            None if end == End::Send => self.wait_for_room(state, wait),
            None => self.wait_for_turn(state, end, wait),
        }
    }

    /// Senders wait less often than receivers, so this is not repeated at each `send`.
    #[inline(never)]
    fn wait_for_room<'a>(&'a self, state: Locked<'a, T>, wait: Wait) -> Result<Locked<'a, T>, Failure> {
        self.wait_for_turn(state, End::Send, wait)
    }

    #[inline(always)]
    fn wait_for_turn<'a>(
        &'a self,
        mut state: Locked<'a, T>,
        end: End,
        wait: Wait,
    ) -> Result<Locked<'a, T>, Failure> {
        let limit = wait.ok_or(WOULD_WAIT)?.on(end.awaited().at(self));
        let waiter = Waiter::current();
        let mut key = state.join_line(end, waiter.waker(), false);
        loop {
            drop(state);
            let parked = waiter.in_line(
                || self.withdraw(end, key),
                #[inline(always)]
                || waiter.park(limit),
            );
            state = self.state.lock();
            if parked.is_ok() && state.lines[end as usize].is_in_line(key) && !state.disconnected {
                continue;
            }
            if state.lines[end as usize].remove(key) == Standing::Promised {
                state.reserved[end as usize] -= 1;
            }
            if let Some(prospect) = state.prospect(end) {
                return prospect.map(|()| state);
            }
            parked.map_err(Failure::Stopped)?;
            key = state.rejoin_line(end, &waiter);
        }
    }

    #[cold]
    fn withdraw(&self, end: End, key: Key) {
        self.delist(end, key, false).into_iter().for_each(|promised| self.release(end, promised));
    }

    /// The last handle at `end` has gone. Messages that nobody can receive are dropped now.
    pub(super) fn disconnect(&self, end: End) {
        let mut state = self.state.lock();
        state.disconnected = true;
        let unreachable = (end == End::Receive).then(|| mem::take(&mut state.messages));
        let wakers = state.lines.each_mut().map(WaitQueue::take_wakers);
        unlock_and_wake(state, wakers.into_iter().flatten());
        unreachable.into_iter().for_each(discard);
    }

    pub(super) fn is_ready(&self, end: End) -> bool {
        self.state.lock().prospect(end).is_some()
    }

    #[inline]
    pub(super) fn reserve(&self, end: End) -> Option<Reservation> {
        let mut state = self.state.lock();
        let Ok(()) = state.prospect(end)? else { return Some(Reservation::Disconnected) };
        state.reserved[end as usize] += 1;
        Some(Reservation::Turn)
    }

    pub(super) fn finish_send(&self, _: Reservation, message: T) -> Result<(), T> {
        let mut state = self.state.lock();
        state.reserved[End::Send as usize] -= 1;
        if state.disconnected {
            return Err(message);
        }
        push(state, message);
        Ok(())
    }

    #[inline]
    pub(super) fn finish_receive(&self, _: Reservation) -> Option<T> {
        let mut state = self.state.lock();
        state.reserved[End::Receive as usize] -= 1;
        Some(pop(state))
    }

    pub(super) fn release(&self, end: End, _: Reservation) {
        let mut state = self.state.lock();
        state.reserved[end as usize] -= 1;
        let next = state.offer_turn(end);
        unlock_and_wake(state, next);
    }

    pub(super) fn enlist(&self, end: End, bid: &Bid<'_>) -> Place<'_> {
        let mut state = self.state.lock();
        if state.prospect(end).is_some() {
            Place::Ready
        } else {
            Place::Line(state.join_line(end, bid.waker(), bid.overtaken))
        }
    }

    pub(super) fn delist(&self, end: End, key: Key, _chosen: bool) -> Option<Reservation> {
        let mut state = self.state.lock();
        let passes_turn = !state.lines[end as usize].is_in_line(key) && state.prospect(end).is_some();
        if state.lines[end as usize].remove(key) == Standing::Promised {
            return Some(Reservation::Turn);
        }
        let next = if passes_turn { state.offer_turn(end) } else { None };
        unlock_and_wake(state, next);
        None
    }
}

#[inline(always)]
fn push<T>(mut state: Locked<'_, T>, message: T) {
    state.messages.push_back(message);
    let receiver = state.offer_turn(End::Receive);
    unlock_and_wake(state, receiver);
}

#[inline(always)]
fn pop<T>(mut state: Locked<'_, T>) -> T {
    let message = state.messages.pop_front().expect("the caller has a turn");
    if state.disconnected
        || state.messages.capacity() > KEPT_CAPACITY
        || state.lines[End::Send as usize].first().is_some()
    {
        after_pop(state);
    }
    message
}

#[inline(never)]
fn after_pop<T>(mut state: Locked<'_, T>) {
    let capacity = state.messages.capacity();
    if capacity > KEPT_CAPACITY && state.messages.len() < capacity / 8 && size_of::<T>() > 0 {
        state.messages.shrink_to(capacity / 4);
    }
    if state.disconnected && state.messages.is_empty() {
        let receivers = state.lines[End::Receive as usize].take_wakers();
        unlock_and_wake(state, receivers);
    } else {
        let sender = state.offer_turn(End::Send);
        unlock_and_wake(state, sender);
    }
}
