//! What a fiber writes down about its task, for dumps and stall reports to read from other threads.
//!
//! Only the task writes, with plain stores, so keeping it costs next to nothing. A reader gets a
//! consistent view only of a parked task.

use super::job::Site;
use crate::sys::thread::KernelThread;
use crossbeam_utils::atomic::AtomicCell;
use std::ptr;
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};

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
    /// How many arms.
    Select,
    Park,
    Future,
    /// A `Kind`.
    Admission,
}

impl Awaited {
    /// Whether only the tasks that hold its address can end the wait.
    #[inline]
    pub(super) fn depends_on_tasks(self) -> bool {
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
    pub(super) fn needs_monitor(self) -> bool {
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

/// One park, as it was recorded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Parking {
    pub cause: Cause,
    /// No deadline or cancellation can end it.
    pub indefinite: bool,
    pub since: u64,
}

pub(crate) struct Record {
    awaited: AtomicCell<Awaited>,
    indefinite: AtomicCell<bool>,
    detail: AtomicUsize,
    /// When it last parked, resumed or entered a blocking call, by its worker's coarse clock.
    since: AtomicU64,
    thread: AtomicI32,
    /// Where the blocking call that it is in was made.
    pub(super) call: AtomicCell<Option<Site>>,
    /// When it was woken, if that wake was timed, and how many wakes it stands for. Its waker writes.
    woken_at: AtomicU64,
    wake_weight: AtomicU8,
    /// The locks that it holds, and the scope or group that waits for it. Zero is a free slot.
    held: [AtomicUsize; MAX_HELD],
}

impl Record {
    pub(super) fn new() -> Self {
        Self {
            awaited: AtomicCell::new(Awaited::Other),
            indefinite: AtomicCell::new(false),
            detail: 0.into(),
            since: 0.into(),
            thread: 0.into(),
            call: AtomicCell::new(None),
            woken_at: 0.into(),
            wake_weight: 0.into(),
            held: Default::default(),
        }
    }

    #[inline]
    pub(super) fn note_wait(&self, cause: Cause, indefinite: bool) {
        self.awaited.store(cause.awaited);
        self.detail.store(cause.detail, Relaxed);
        self.indefinite.store(indefinite);
    }

    #[inline]
    pub(super) fn note_time(&self, clock: u64) {
        self.since.store(clock, Relaxed);
    }

    #[inline]
    pub(super) fn note_thread(&self, thread: KernelThread) {
        self.thread.store(thread.0, Relaxed);
    }

    pub(super) fn parking(&self) -> Parking {
        let cause = self.awaited.load().with(self.detail.load(Relaxed));
        Parking { cause, indefinite: self.indefinite.load(), since: self.since.load(Relaxed) }
    }

    pub(super) fn thread(&self) -> KernelThread {
        KernelThread(self.thread.load(Relaxed))
    }

    pub(super) fn time_wake(&self, now: u64, weight: u8) {
        self.woken_at.store(now, Relaxed);
        self.wake_weight.store(weight, Relaxed);
    }

    /// The time and the weight of its last wake, if that was timed and has not been counted.
    #[inline]
    pub(super) fn take_timed_wake(&self) -> Option<(u64, u8)> {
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

    /// Each address, and whether others can hold it too.
    pub(super) fn held(&self) -> impl Iterator<Item = (usize, bool)> {
        let held = self.held.iter().map(|slot| slot.load(Relaxed)).filter(|&held| held != 0);
        held.map(|held| (held & !SHARED, held & SHARED != 0))
    }

    /// A guard that was leaked must not count against the fiber's next task.
    #[inline]
    pub(super) fn forget_held(&self) {
        if self.held.iter().fold(0, |any, slot| any | slot.load(Relaxed)) != 0 {
            self.held.iter().for_each(|slot| slot.store(0, Relaxed));
        }
    }
}

/// Something that the calling task holds, and that waits on the same address depend on.
#[derive(Clone, Copy)]
pub(crate) struct Holding(usize);

impl Holding {
    #[inline]
    pub(crate) fn exclusive<T>(object: &T) -> Self {
        const { assert!(align_of::<T>() > SHARED) };
        Self(ptr::from_ref(object).addr())
    }

    #[inline]
    pub(crate) fn shared<T>(object: &T) -> Self {
        Self(Self::exclusive(object).0 | SHARED)
    }

    #[inline]
    pub(crate) fn begin(self) {
        super::Active::with(|active| active.map(|active| active.record().replace_held(0, self.0)));
    }

    #[inline]
    pub(crate) fn end(self) {
        super::Active::with(|active| active.map(|active| active.record().replace_held(self.0, 0)));
    }

    #[inline]
    pub(crate) fn during<R>(self, f: impl FnOnce() -> R) -> R {
        self.begin();
        let _end = crate::sys::Defer(|| self.end());
        f()
    }
}
