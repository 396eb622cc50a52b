//! How a select chooses. It first **reserves** one operation, so that it is sure to succeed, and the
//! caller then completes it. That is what lets a send's message be made only if it is chosen.

use crate::record::Awaited;

use crate::sys::facade::AtomicUsize;
use crate::wait::queue::Key;
use crate::wait::{self, Limit, Stop, Waiter};
use std::cell::{OnceCell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::task::Waker;
use std::time::Instant;

/// A channel's end, or anything else that a select can wait for.
///
/// Any thread may call these, even if the messages are not `Send`. So none may use or drop one.
pub(crate) trait Selectable {
    /// Whether `reserve` would succeed.
    fn is_ready(&self) -> bool;

    /// For a feed: whether being ready means a message, and not a disconnect.
    fn gives_messages(&self) -> bool {
        true
    }

    fn reserve(&self) -> Option<Reservation>;

    /// Waits until a partner has done its part. If it walked away, this releases the reservation
    /// and returns false.
    fn confirm(&self, _: Reservation) -> bool {
        true
    }

    /// Gives back a reservation that will not be completed.
    fn release(&self, _: Reservation) {}

    /// Arranges for the bid's waker to be woken when this may be ready.
    fn enlist(&self, bid: &Bid<'_>) -> Place<'_>;

    /// Undoes a `Place::Line`. Returns a reservation if one has been made for it meanwhile, as it
    /// has if a partner has `chosen` this arm.
    fn delist(&self, _: Key, _chosen: bool) -> Option<Reservation> {
        None
    }

    /// The same for every handle to this end, and for nothing else.
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Reservation {
    Disconnected,
    /// A slot or a message in a buffer.
    Turn,
    Mailbox(Key),
    Time(Instant),
    Number(i32),
}

impl Reservation {
    pub(super) fn mailbox(self) -> Key {
        let Self::Mailbox(mailbox) = self else { unreachable!("a rendezvous reserves mailboxes") };
        mailbox
    }

    pub(super) fn time(self) -> Instant {
        let Self::Time(time) = self else { unreachable!("a clock reserves times") };
        time
    }

    pub(crate) fn number(self) -> i32 {
        let Self::Number(number) = self else { unreachable!("signals reserve numbers") };
        number
    }
}

/// The outcome of enlisting.
pub(crate) enum Place<'a> {
    /// There is no need to wait.
    Ready,
    Line(Key),
    /// It will be ready at this time, if ever.
    At(Option<Instant>),
    /// Enlisted until this is dropped.
    Held(#[expect(dead_code, reason = "kept for its destructor")] Box<dyn Guard + 'a>),
}

pub(crate) trait Guard {}
impl<T> Guard for T {}

/// One operation of a select.
#[derive(Clone, Copy)]
pub struct Arm<'a> {
    pub(super) end: &'a (dyn Selectable + 'a),
    pub(super) index: usize,
}

/// The position of the arm that a partner has chosen. It lets only one partner do so.
pub(super) struct Choice(AtomicUsize);

const OPEN: usize = usize::MAX;
const CLOSED: usize = usize::MAX - 1;

/// A waiting select, as one of its arms is told of it.
pub(crate) struct Bid<'a> {
    waiter: &'a Waiter,
    /// Made only if a rendezvous asks. `None` for a select that only watches for readiness.
    choice: Option<&'a OnceCell<Arc<Choice>>>,
    position: usize,
    /// It has been woken before, and found nothing left to take.
    pub(super) overtaken: bool,
}

/// Who stands in a rendezvous's line.
pub(super) enum Bidder {
    Plain,
    Select(Arc<Choice>, usize),
    Observer,
}

impl Bid<'_> {
    pub(crate) fn waker(&self) -> Waker {
        self.waiter.waker()
    }

    pub(super) fn bidder(&self) -> Bidder {
        let choice = self.choice.map(|choice| choice.get_or_init(|| Arc::new(Choice(OPEN.into()))));
        choice.map_or(Bidder::Observer, |choice| Bidder::Select(Arc::clone(choice), self.position))
    }
}

impl Bidder {
    /// Commits it to this operation, if it is still free.
    pub(super) fn claim(&self) -> bool {
        match self {
            Self::Plain => true,
            Self::Select(choice, position) => {
                choice.0.compare_exchange(OPEN, *position, AcqRel, Acquire).is_ok()
            }
            Self::Observer => false,
        }
    }

    pub(super) fn could_pair_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Select(own, _), Self::Select(other, _)) if Arc::ptr_eq(own, other) => false,
            (Self::Select(choice, _), _) => choice.0.load(Acquire) == OPEN,
            (Self::Plain, _) => true,
            (Self::Observer, _) => false,
        }
    }
}

/// Which of several ready arms is chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Each ready arm is as likely as any other.
    Fair,
    /// The first ready arm wins.
    Biased,
}

/// Reserves one arm's operation. With no limit it does not wait.
#[inline]
pub(super) fn reserve_one<'a>(
    arms: &mut [Arm<'a>],
    order: Order,
    limit: Option<Limit>,
) -> Result<(Arm<'a>, Reservation), Stop> {
    choose(arms, order, limit, true, |arm| arm.end.reserve())
}

/// Finds an arm that is ready, and leaves it so.
pub(super) fn find_ready(arms: &mut [Arm<'_>], order: Order, limit: Option<Limit>) -> Result<usize, Stop> {
    choose(arms, order, limit, false, |arm| arm.end.is_ready().then_some(Reservation::Turn))
        .map(|(arm, _)| arm.index)
}

#[inline]
fn choose<'a>(
    arms: &mut [Arm<'a>],
    order: Order,
    limit: Option<Limit>,
    commits: bool,
    attempt: fn(&Arm<'a>) -> Option<Reservation>,
) -> Result<(Arm<'a>, Reservation), Stop> {
    limit.map_or(Ok(()), Limit::check_cancelled)?;
    wait::spend_budget();
    for position in 0..arms.len() {
        if order == Order::Fair && position + 1 < arms.len() {
            arms.swap(position, fastrand::usize(position..arms.len()));
        }
        if let Some(reservation) = attempt(&arms[position]) {
            return Ok((arms[position], reservation));
        }
    }
    let (limit, waiter) =
        (limit.ok_or(Stop::TimedOut)?.on(Awaited::Select.with(arms.len())), Waiter::current());
    let mut overtaken = false;
    loop {
        if let Some(chosen) = wait_once(arms, &waiter, limit, (commits, overtaken), attempt)? {
            return Ok(chosen);
        }
        overtaken = commits;
    }
}

/// Enlists with every arm, parks, and tries them again.
fn wait_once<'a>(
    arms: &[Arm<'a>],
    waiter: &Waiter,
    limit: Limit,
    (commits, overtaken): (bool, bool),
    attempt: fn(&Arm<'a>) -> Option<Reservation>,
) -> Result<Option<(Arm<'a>, Reservation)>, Stop> {
    let (choice, places) = (OnceCell::<Arc<Choice>>::new(), RefCell::new(Vec::with_capacity(arms.len())));
    let close = || {
        choice
            .get()?
            .0
            .compare_exchange(OPEN, CLOSED, AcqRel, Acquire)
            .err()
            .filter(|&chosen| chosen != CLOSED)
    };
    // Keeps one reservation, and releases any others. A partner's choice cannot be undone.
    let withdraw = |mut kept: Option<(Arm<'a>, Reservation)>| {
        let chosen = close();
        for (position, place) in places.take().into_iter().enumerate() {
            let (arm, is_chosen): (Arm<'a>, _) = (arms[position], chosen == Some(position));
            let Place::Line(key) = place else { continue };
            let found = arm.end.delist(key, is_chosen).map(|reservation| (arm, reservation));
            release(if is_chosen || kept.is_none() { std::mem::replace(&mut kept, found) } else { found });
        }
        kept
    };

    let (mut ready, mut wake_at) = (false, limit.deadline);
    for (position, arm) in arms.iter().enumerate() {
        let place = arm.end.enlist(&Bid { waiter, choice: commits.then_some(&choice), position, overtaken });
        match place {
            Place::Ready => ready = true,
            Place::At(time) => wake_at = wait::earlier(wake_at, time),
            Place::Line(_) | Place::Held(_) => {}
        }
        places.borrow_mut().push(place);
        if ready {
            break;
        }
    }
    let parked = if ready {
        Ok(())
    } else {
        waiter.in_line(|| release(withdraw(None)), || waiter.park(Limit { deadline: wake_at, ..limit }))
    };

    // Reserve before leaving the lines, so that a turn is passed on only if it is really unused.
    let reserved =
        close().is_none().then(|| arms.iter().find_map(|arm| Some((*arm, attempt(arm)?)))).flatten();
    match (withdraw(reserved), parked) {
        (Some(chosen), _) => Ok(Some(chosen)),
        (None, Err(Stop::TimedOut)) if wake_at != limit.deadline => Ok(None),
        (None, parked) => parked.map(|()| None),
    }
}

fn release(reserved: Option<(Arm<'_>, Reservation)>) {
    reserved.into_iter().for_each(|(arm, reservation)| arm.end.release(reservation));
}
