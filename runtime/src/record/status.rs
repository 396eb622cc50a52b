//! What a started task writes down about itself, for dumps and stall reports to read from other threads.
//!
//! Only the task writes, with plain stores, so keeping it costs next to nothing. A reader gets a
//! consistent view only of a parked task.

use super::task::Site;
use crate::sys::thread::KernelThread;
use crate::time;
use crossbeam_utils::atomic::AtomicCell;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

/// Locks beyond this many are not recorded, so a deadlock through them goes unreported.
const MAX_HELD: usize = 6;
/// The low bit of a held address.
const SHARED: usize = 1;

/// The kind of thing that a task waits for, and what `Cause::detail` then is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub(crate) enum Awaited {
    Other,
    /// Microseconds.
    Sleep,
    /// A descriptor.
    Readable,
    Writable,
    /// An address, as for all down to `Select`.
    Mutex,
    ReadLock,
    WriteLock,
    Once,
    Join,
    Scope,
    Group,
    Semaphore,
    Condvar,
    Barrier,
    WaitGroup,
    Send,
    Receive,
    /// One of std's locks, or another library's. Only a wake or its own timeout ends it.
    Futex,
    /// How many arms.
    Select,
    Park,
    Future,
    /// A kind of blocking call.
    Admission,
}

impl Awaited {
    /// In order, to read one back from its byte.
    const ALL: [Self; Self::Admission as usize + 1] = {
        use Awaited::*;
        [
            Other, Sleep, Readable, Writable, Mutex, ReadLock, WriteLock, Once, Join, Scope, Group,
            Semaphore, Condvar, Barrier, WaitGroup, Send, Receive, Futex, Select, Park, Future, Admission,
        ]
    };

    /// Whether only the tasks that hold its address can end the wait.
    #[inline]
    pub(crate) fn depends_on_tasks(self) -> bool {
        (Self::Mutex as u8..=Self::Group as u8).contains(&(self as u8))
    }
}

/// What a wait is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cause {
    pub awaited: Awaited,
    pub detail: usize,
}

impl Awaited {
    /// Whether a stall report may come of it.
    pub(crate) fn needs_monitor(self) -> bool {
        self.depends_on_tasks() || self == Self::Admission
    }

    #[inline]
    pub(crate) const fn with(self, detail: usize) -> Cause {
        Cause { awaited: self, detail }
    }

    #[inline]
    pub(crate) fn at<T: ?Sized>(self, object: &T) -> Cause {
        self.with(ptr::from_ref(object).addr())
    }
}

/// A worker's thread and a coarse time, in one word that a switch can copy.
#[derive(Clone, Copy)]
pub(crate) struct Stamp(u64);

impl Stamp {
    /// The kernel's thread ids fit in this many.
    const THREAD_BITS: u32 = 22;
    const NANOS: u64 = 1 << 19;

    pub(crate) fn new(thread: KernelThread, now: Instant) -> Self {
        Self((time::nanos(now) / Self::NANOS) << Self::THREAD_BITS | thread.0 as u64)
    }
}

/// One park, as it was recorded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Parking {
    pub cause: Cause,
    /// No deadline or cancellation can end it.
    pub indefinite: bool,
    pub since: u64,
}

pub(crate) struct Status {
    /// Its latest wait: the detail, above whether it is indefinite, above a byte for what is awaited.
    wait: AtomicU64,
    /// From when it last resumed, ended a long slice or entered a blocking call.
    stamp: AtomicU64,
    /// Where the blocking call that it is in was made.
    pub(crate) call: AtomicCell<Option<Site>>,
    /// When it was woken, if that wake was timed, and how many wakes it stands for. Its waker writes.
    woken_at: AtomicU64,
    wake_weight: AtomicU8,
    /// The deadline that it carries, or zero.
    deadline: AtomicU64,
    /// It is waiting for its turn without having asked to, so it may well hold a lock.
    pub(crate) made_to_yield: AtomicBool,
    /// The locks that it holds, and the scope or group that waits for it. Zero is a free slot.
    held: [AtomicUsize; MAX_HELD],
}

impl Status {
    pub(crate) fn new() -> Self {
        Self {
            wait: 0.into(),
            stamp: 0.into(),
            call: AtomicCell::new(None),
            woken_at: 0.into(),
            wake_weight: 0.into(),
            deadline: 0.into(),
            made_to_yield: false.into(),
            held: Default::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn note_wait(&self, Cause { awaited, detail }: Cause, indefinite: bool) {
        self.wait.store((detail as u64) << 9 | u64::from(indefinite) << 8 | awaited as u64, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn note_stamp(&self, Stamp(stamp): Stamp) {
        self.stamp.store(stamp, Relaxed);
    }

    pub(crate) fn parking(&self) -> Parking {
        let wait = self.wait.load(Relaxed);
        let cause = Awaited::ALL[usize::from(wait as u8)].with((wait >> 9) as usize);
        Parking {
            cause,
            indefinite: wait & 1 << 8 != 0,
            since: (self.stamp.load(Relaxed) >> Stamp::THREAD_BITS) * Stamp::NANOS,
        }
    }

    /// Whether its last wait is in foreign code, and has not returned.
    pub(crate) fn is_in_foreign_wait(&self) -> bool {
        self.parking().cause.awaited == Awaited::Futex
    }

    pub(crate) fn note_deadline(&self, deadline: Option<Instant>) {
        self.deadline.store(deadline.map_or(0, |deadline| time::nanos(deadline).max(1)), Relaxed);
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        Some(self.deadline.load(Relaxed)).filter(|&deadline| deadline != 0).map(time::instant)
    }

    pub(crate) fn thread(&self) -> KernelThread {
        KernelThread((self.stamp.load(Relaxed) % (1 << Stamp::THREAD_BITS)) as i32)
    }

    pub(crate) fn time_wake(&self, now: u64, weight: u8) {
        self.woken_at.store(now, Relaxed);
        self.wake_weight.store(weight, Relaxed);
    }

    /// The time and the weight of its last wake, if that was timed and has not been counted.
    #[inline]
    pub(crate) fn take_timed_wake(&self) -> Option<(u64, u8)> {
        let weight = self.wake_weight.load(Relaxed);
        (weight != 0).then(|| {
            self.wake_weight.store(0, Relaxed);
            (self.woken_at.load(Relaxed), weight)
        })
    }

    #[inline]
    fn replace_held(&self, old: usize, new: usize) {
        if let Some(slot) = self.held.iter().find(|slot| slot.load(Relaxed) == old) {
            slot.store(new, Relaxed);
        }
    }

    /// `address` must be even.
    #[inline]
    pub(crate) fn begin_holding(&self, address: usize, shared: bool) {
        self.replace_held(0, address | usize::from(shared));
    }

    #[inline]
    pub(crate) fn end_holding(&self, address: usize, shared: bool) {
        self.replace_held(address | usize::from(shared), 0);
    }

    /// Each address, and whether others can hold it too.
    pub(crate) fn held(&self) -> impl Iterator<Item = (usize, bool)> {
        let held = self.held.iter().map(|slot| slot.load(Relaxed)).filter(|&held| held != 0);
        held.map(|held| (held & !SHARED, held & SHARED != 0))
    }

    /// A guard that was leaked must not count against the fiber's next task.
    #[inline]
    pub(crate) fn forget_held(&self) {
        if self.held.iter().fold(0, |any, slot| any | slot.load(Relaxed)) != 0 {
            self.held.iter().for_each(|slot| slot.store(0, Relaxed));
        }
    }
}
