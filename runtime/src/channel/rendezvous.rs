//! A channel without room, where a sender and a receiver must meet.
//!
//! Whoever comes second pairs with the first by taking it out of its line. From then on neither can
//! time out. The message passes through the receiver's mailbox. A plain sender brings its message
//! along, but a selecting one makes it only after it is chosen, so its receiver may have to wait.

use super::selection::{Bid, Bidder, Place, Reservation};
use super::{End, Failure, WOULD_WAIT, Wait, discard};
use crate::sys::{Lock, LockGuard};
use crate::wait::queue::{Key, WaitQueue, unlock_and_wake};
use crate::wait::{Limit, Waiter};

use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

pub(super) struct Rendezvous<T> {
    state: Lock<State<T>>,
}

struct State<T> {
    /// By end. A receiver's entry is its mailbox.
    lines: [WaitQueue<Party<T>>; 2],
    /// Messages whose receiver walked away after their sender had gone on. The next receivers get them.
    stranded: VecDeque<T>,
    disconnected: bool,
}

struct Party<T> {
    bidder: Bidder,
    holds: Holds<T>,
}

enum Holds<T> {
    Nothing,
    Message(T),
    /// A selecting sender that has been paired: where its message must go.
    Address(Key),
    /// A mailbox that one of the pair has walked away from, by a panic or a shutdown.
    Deserted,
}

enum Offer<T> {
    Message(T),
    /// Where a selecting sender will put its message.
    Mailbox(Key),
}

type Locked<'a, T> = LockGuard<'a, State<T>>;

const SENDERS: usize = End::Send as usize;
const RECEIVERS: usize = End::Receive as usize;

impl<T> State<T> {
    /// Takes the first willing party at `end` out of its line.
    #[inline(always)]
    fn pair(&mut self, end: usize) -> Option<Key> {
        let line = &mut self.lines[end];
        let key = line.keys().find(|&key| line[key].bidder.claim())?;
        line.leave_line(key);
        Some(key)
    }

    /// Pairs with a sender. Returns what it offers, and its waker.
    #[inline(always)]
    fn pair_with_sender(&mut self) -> Option<(Offer<T>, Option<Waker>)> {
        if let Some(message) = self.stranded.pop_front() {
            return Some((Offer::Message(message), None));
        }
        let sender = self.pair(SENDERS)?;
        let offer = match mem::replace(&mut self.lines[SENDERS][sender].holds, Holds::Nothing) {
            Holds::Message(message) => Offer::Message(message),
            _ => {
                let mailbox = self.open_mailbox(Holds::Nothing);
                self.lines[SENDERS][sender].holds = Holds::Address(mailbox);
                Offer::Mailbox(mailbox)
            }
        };
        Some((offer, self.lines[SENDERS].take_waker(sender)))
    }

    fn open_mailbox(&mut self, holds: Holds<T>) -> Key {
        self.lines[RECEIVERS].park_aside(Party { bidder: Bidder::Plain, holds })
    }

    fn has_partner(&self, end: End, own: &Bidder) -> bool {
        let line = &self.lines[1 - end as usize];
        self.disconnected
            || (end == End::Receive && !self.stranded.is_empty())
            || line.keys().any(|key| line[key].bidder.could_pair_with(own))
    }
}

/// Joins the line at `end`, and tells those at the other end who only watch for readiness.
#[inline(always)]
fn join_line<T>(mut state: Locked<'_, T>, end: End, waker: Waker, party: Party<T>) -> Key {
    let can_pair = !matches!(party.bidder, Bidder::Observer);
    let key = state.lines[end as usize].push(waker, party);
    if can_pair && state.lines[1 - end as usize].first().is_some() {
        tell_observers(state, 1 - end as usize);
    }
    key
}

#[cold]
fn tell_observers<T>(mut state: Locked<'_, T>, end: usize) {
    let line = &mut state.lines[end];
    let observers: Vec<_> = line.keys().filter(|&key| matches!(line[key].bidder, Bidder::Observer)).collect();
    let wakers: Vec<_> = observers.into_iter().filter_map(|key| line.take_waker(key)).collect();
    unlock_and_wake(state, wakers);
}

#[inline(always)]
fn fill<T>(mut state: Locked<'_, T>, mailbox: Key, holds: Holds<T>) {
    state.lines[RECEIVERS][mailbox].holds = holds;
    let receiver = state.lines[RECEIVERS].take_waker(mailbox);
    unlock_and_wake(state, receiver);
}

impl<T> Rendezvous<T> {
    pub(super) fn new() -> Self {
        let lines = [WaitQueue::new(), WaitQueue::new()];
        Self { state: Lock::new(State { lines, stranded: VecDeque::new(), disconnected: false }) }
    }

    #[inline(never)]
    pub(super) fn send(&self, message: T, wait: Wait) -> Result<(), (T, Failure)> {
        let mut state = self.state.lock();
        if let Some(mailbox) = state.pair(RECEIVERS) {
            fill(state, mailbox, Holds::Message(message));
            return Ok(());
        }
        let limit = match wait {
            _ if state.disconnected => return Err((message, Failure::Disconnected)),
            None => return Err((message, WOULD_WAIT)),
            Some(limit) => limit,
        };
        let waiter = Waiter::current();
        let key = join_line(
            state,
            End::Send,
            waiter.waker(),
            Party { bidder: Bidder::Plain, holds: Holds::Message(message) },
        );
        let limit = limit.on(End::Send.awaited().at(self));
        let withdraw = || {
            // Its message is dropped after the lock.
            let _party = self.state.lock().lines[SENDERS].remove(key);
        };
        loop {
            let parked = waiter.in_line(
                withdraw,
                #[inline(always)]
                || waiter.park(limit),
            );
            let mut state = self.state.lock();
            if parked.is_err() || state.disconnected || !state.lines[SENDERS].is_in_line(key) {
                let Holds::Message(message) = state.lines[SENDERS].remove(key).holds else { return Ok(()) };
                return Err((message, parked.map_or_else(Failure::Stopped, |()| Failure::Disconnected)));
            }
        }
    }

    #[inline(never)]
    pub(super) fn receive(&self, wait: Wait) -> Result<T, Failure> {
        loop {
            let mut state = self.state.lock();
            let mailbox = if let Some((offer, sender)) = state.pair_with_sender() {
                unlock_and_wake(state, sender);
                match offer {
                    Offer::Message(message) => return Ok(message),
                    Offer::Mailbox(mailbox) => mailbox,
                }
            } else if state.disconnected {
                return Err(Failure::Disconnected);
            } else {
                wait.ok_or(WOULD_WAIT)?;
                join_line(
                    state,
                    End::Receive,
                    Waiter::current().waker(),
                    Party { bidder: Bidder::Plain, holds: Holds::Nothing },
                )
            };
            if let Some(message) = self.collect(mailbox, wait.unwrap_or(Limit::NONE))? {
                return Ok(message);
            }
        }
    }

    /// Waits for the mailbox, and removes it. `None` if its sender walked away.
    #[inline(always)]
    fn collect(&self, mailbox: Key, limit: Limit) -> Result<Option<T>, Failure> {
        let (waiter, withdraw) =
            (Waiter::current(), || self.release(End::Receive, Reservation::Mailbox(mailbox)));
        let mut parked = Ok(());
        loop {
            let mut state = self.state.lock();
            let (disconnected, receivers) = (state.disconnected, &mut state.lines[RECEIVERS]);
            let unpaired = receivers.is_in_line(mailbox);
            let gives_up = unpaired && (disconnected || parked.is_err());
            if gives_up || !matches!(receivers[mailbox].holds, Holds::Nothing) {
                return match receivers.remove(mailbox).holds {
                    Holds::Message(message) => Ok(Some(message)),
                    Holds::Nothing if disconnected => Err(Failure::Disconnected),
                    _ => parked.map(|()| None).map_err(Failure::Stopped),
                };
            }
            receivers.rearm(mailbox, || waiter.waker());
            drop(state);
            let limit = if unpaired { limit } else { Limit::NONE }.on(End::Receive.awaited().at(self));
            parked = waiter.in_line(
                withdraw,
                #[inline(always)]
                || waiter.park(limit),
            );
        }
    }

    pub(super) fn disconnect(&self, end: End) {
        let mut state = self.state.lock();
        state.disconnected = true;
        let unreachable = (end == End::Receive).then(|| mem::take(&mut state.stranded));
        let wakers = state.lines.each_mut().map(WaitQueue::take_wakers);
        unlock_and_wake(state, wakers.into_iter().flatten());
        unreachable.into_iter().for_each(discard);
    }

    pub(super) fn is_ready(&self, end: End) -> bool {
        self.state.lock().has_partner(end, &Bidder::Observer)
    }

    pub(super) fn reserve(&self, end: End) -> Option<Reservation> {
        let mut state = self.state.lock();
        let paired = match end {
            End::Send => state.pair(RECEIVERS).map(|mailbox| (mailbox, None)),
            End::Receive => state.pair_with_sender().map(|(offer, sender)| match offer {
                Offer::Message(message) => (state.open_mailbox(Holds::Message(message)), sender),
                Offer::Mailbox(mailbox) => (mailbox, sender),
            }),
        };
        let Some((mailbox, sender)) = paired else {
            return state.disconnected.then_some(Reservation::Disconnected);
        };
        // A selecting receiver that has been claimed sleeps on until its mailbox is filled.
        unlock_and_wake(state, sender);
        Some(Reservation::Mailbox(mailbox))
    }

    pub(super) fn finish_send(&self, reservation: Reservation, message: T) -> Result<(), T> {
        let (mailbox, mut state) = (reservation.mailbox(), self.state.lock());
        if matches!(state.lines[RECEIVERS][mailbox].holds, Holds::Nothing) {
            fill(state, mailbox, Holds::Message(message));
            return Ok(());
        }
        state.lines[RECEIVERS].remove(mailbox);
        drop(state);
        self.send(message, Some(Limit::NONE)).map_err(|(message, _)| message)
    }

    /// Waits until a paired mailbox has its message. If its sender walked away, this removes it.
    pub(super) fn await_message(&self, mailbox: Key) -> bool {
        let waiter = Waiter::current();
        let leave = || self.release(End::Receive, Reservation::Mailbox(mailbox));
        let settled = || {
            let receivers = &mut self.state.lock().lines[RECEIVERS];
            if matches!(receivers[mailbox].holds, Holds::Nothing) {
                receivers.rearm(mailbox, || waiter.waker());
                return None;
            }
            Some(matches!(receivers[mailbox].holds, Holds::Message(_)))
        };
        let filled = waiter
            .in_line(leave, || waiter.until(Limit::NONE.on(End::Receive.awaited().at(self)), settled))
            == Ok(true);
        if !filled {
            leave();
        }
        filled
    }

    pub(super) fn finish_receive(&self, reservation: Reservation) -> Option<T> {
        let collected = self.collect(reservation.mailbox(), Limit::NONE).ok()?;
        collected.or_else(|| self.receive(Some(Limit::NONE)).ok())
    }

    /// Walks away from a mailbox. The second of a pair to do so removes it.
    pub(super) fn release(&self, _: End, reservation: Reservation) {
        let (mailbox, mut state) = (reservation.mailbox(), self.state.lock());
        let receivers = &mut state.lines[RECEIVERS];
        if !receivers.is_in_line(mailbox) && matches!(receivers[mailbox].holds, Holds::Nothing) {
            return fill(state, mailbox, Holds::Deserted);
        }
        let Holds::Message(message) = receivers.remove(mailbox).holds else { return };
        if let Some(next) = state.pair(RECEIVERS) {
            return fill(state, next, Holds::Message(message));
        }
        state.stranded.push_back(message);
        let observers = state.lines[RECEIVERS].take_wakers();
        unlock_and_wake(state, observers);
    }

    pub(super) fn enlist(&self, end: End, bid: &Bid<'_>) -> Place<'_> {
        let (bidder, state) = (bid.bidder(), self.state.lock());
        if state.has_partner(end, &bidder) {
            return Place::Ready;
        }
        Place::Line(join_line(state, end, bid.waker(), Party { bidder, holds: Holds::Nothing }))
    }

    pub(super) fn delist(&self, end: End, key: Key, chosen: bool) -> Option<Reservation> {
        if chosen && end == End::Receive {
            return Some(Reservation::Mailbox(key));
        }
        match self.state.lock().lines[end as usize].remove(key).holds {
            Holds::Address(mailbox) => Some(Reservation::Mailbox(mailbox)),
            _ => None,
        }
    }
}
