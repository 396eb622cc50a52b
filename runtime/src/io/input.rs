//! What standard input holds, and waiting for more.
//!
//! The bytes are in std's buffer, so that std's handles see them too. std does not say what is in that
//! buffer without blocking when it is empty. So we count what our own reads have left there, and before
//! parking we look for what std's handles have left.

use super::{Evented, Origin, Patience, can_only_block};
use crate::channel::{Bid, Place, Reservation, Selectable};
use crate::executor::CallKind;
use crate::policy::CallSpeed;
use crate::sys::{Defer, Lock, descriptor};
use crate::wait::Limit;
use crate::{Cancelled, blocking};
use greenroom_netpoll::Direction;
use slab::Slab;
use std::collections::VecDeque;
use std::io::{self, BufRead, ErrorKind, Read, StdinLock};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;

/// A read of this size or more goes round std's buffer.
const STD_CAPACITY: usize = 8 << 10;

/// Whether `Held` has any bytes, for those who do not have the lock.
static HOLDS_ANY: AtomicBool = AtomicBool::new(false);
/// The selects to wake when that becomes true.
static WATCHERS: Lock<Slab<Waker>> = Lock::new(Slab::new());

/// Input that has left the kernel and that nobody has consumed.
pub(super) struct Held {
    /// What reads that were cancelled halfway have given back. It comes first.
    returned: VecDeque<u8>,
    in_std: usize,
}

/// It blocks if another process has taken the input, and so takes no file call's place.
pub(super) fn call<R>(f: impl FnOnce() -> R) -> Result<R, Cancelled> {
    static SPEED: CallSpeed = CallSpeed::unknown();
    blocking::call_within(Limit::CANCEL, CallKind::Blocking, &SPEED, f)
}

impl Held {
    pub(super) const NOTHING: Self = Self { returned: VecDeque::new(), in_std: 0 };

    pub(super) fn fill_buf<'a>(&'a mut self, std: &'a mut StdinLock<'_>) -> io::Result<&'a [u8]> {
        crate::check_cancelled()?;
        if !self.returned.is_empty() {
            return self.returned.fill_buf();
        }
        if self.in_std == 0 {
            await_input(std)?;
        }
        let bytes = call(|| std.fill_buf())??;
        self.in_std = bytes.len();
        self.publish();
        Ok(bytes)
    }

    pub(super) fn consume(&mut self, std: &mut StdinLock<'_>, count: usize) {
        if self.returned.is_empty() {
            std.consume(count);
            self.in_std = self.in_std.saturating_sub(count);
        } else {
            self.returned.consume(count.min(self.returned.len()));
        }
        self.publish();
    }

    pub(super) fn read(&mut self, std: &mut StdinLock<'_>, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.len() >= STD_CAPACITY && self.is_empty() {
            crate::check_cancelled()?;
            await_input(std)?;
            return call(|| std.read(buffer))?;
        }
        let count = self.fill_buf(std)?.read(buffer)?;
        self.consume(std, count);
        Ok(count)
    }

    /// Makes `bytes` the next to be read.
    pub(super) fn give_back(&mut self, bytes: &[u8]) {
        self.returned.extend(bytes);
        self.returned.rotate_right(bytes.len());
        self.publish();
    }

    fn is_empty(&self) -> bool {
        self.returned.is_empty() && self.in_std == 0
    }

    fn publish(&self) {
        if HOLDS_ANY.load(SeqCst) != self.is_empty() {
            return;
        }
        // Stored before the watchers are read: a select enlists, and then looks.
        HOLDS_ANY.store(!self.is_empty(), SeqCst);
        if !self.is_empty() {
            let watchers = Vec::from_iter(WATCHERS.lock().iter().map(|(_, waker)| waker.clone()));
            watchers.into_iter().for_each(Waker::wake);
        }
    }
}

/// Parks until a read through std would not block. Other processes share the flags, which stay as they are.
fn await_input(std: &mut StdinLock<'_>) -> io::Result<()> {
    let stdin = io::stdin();
    let fd = stdin.as_fd();
    let is_ready = || descriptor::pending(fd, libc::POLLIN) != 0;
    let read_now = can_only_block()
        || is_ready()
        || descriptor::is_nonblocking(fd)
        || descriptor::has_paced_reads(fd)
        || call(|| is_buffered(std))?;
    if read_now {
        return Ok(());
    }
    Evented::with_origin(Origin::NONE, fd).retry(Direction::Read, Patience::AsSet, |_| {
        if is_ready() { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
    })
}

/// Whether std's buffer has anything. Where standard input is closed, std reads no more and does not
/// block, so this asks from a thread that has no descriptors.
fn is_buffered(std: &mut StdinLock<'_>) -> bool {
    struct Lent<'a, 'b>(&'a mut StdinLock<'b>);
    // SAFETY: the lock is tied to its thread only for unlocking, and the borrower only reads through it.
    unsafe impl Send for Lent<'_, '_> {}

    let mut lent = Lent(std);
    let look = |lent: &mut Lent<'_, '_>| lent.0.fill_buf().is_ok_and(|bytes| !bytes.is_empty());
    descriptor::without_descriptors(|| look(&mut lent)).unwrap_or(false)
}

/// Standard input as an arm of a select, given a duplicate of its descriptor.
pub(super) struct ReadableInput(pub Evented<OwnedFd>);

impl Selectable for ReadableInput {
    fn is_ready(&self) -> bool {
        HOLDS_ANY.load(SeqCst) || descriptor::pending(self.0.get().as_fd(), libc::POLLIN) != 0
    }

    fn reserve(&self) -> Option<Reservation> {
        self.is_ready().then_some(Reservation::Turn)
    }

    fn enlist(&self, bid: &Bid<'_>) -> Place<'_> {
        let waker = bid.waker();
        let key = WATCHERS.lock().insert(waker);
        let watching = Defer(move || {
            // Dropped after the lock.
            let _waker = WATCHERS.lock().remove(key);
        });
        match self.0.enlist_for(self, bid) {
            held @ Place::Held(_) => Place::Held(Box::new((held, watching))),
            place => place,
        }
    }
}
