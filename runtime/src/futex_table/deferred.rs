//! Wakes that cannot be made on the spot, because the caller may have interrupted the holder of a lock
//! that they need. It leaves a note, without locking or allocating, and a courier acts on that.

use super::Table;
use crate::identity::is_outside_handlers;
use crate::sys::Lock;
use crate::sys::thread_state::SignalMask;
use crate::time::Parker;
use greenroom_netpoll::Critical;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*};

const NOTES: usize = 256;
/// Added to an address, which is aligned: wake every waiter, and not just the first.
const ALL: usize = 1;

pub(super) struct Deferred {
    /// Zero is free.
    notes: [AtomicUsize; NOTES],
    /// A note did not fit, so every task is to be woken.
    overflowed: AtomicBool,
    pending: AtomicBool,
    /// The addresses of the couriers' parkers.
    couriers: Lock<Vec<usize>>,
    /// The last of them, and how many callers are using it.
    on_duty: AtomicPtr<Parker>,
    callers: AtomicUsize,
    /// The signals that the couriers, and so their workers, block all the time.
    usually_blocked: AtomicU64,
}

impl Deferred {
    pub(super) fn new() -> Self {
        Self {
            notes: [const { AtomicUsize::new(0) }; NOTES],
            overflowed: false.into(),
            pending: false.into(),
            couriers: Lock::default(),
            on_duty: AtomicPtr::default(),
            callers: 0.into(),
            usually_blocked: 0.into(),
        }
    }

    fn change_couriers(&self, change: impl FnOnce(&mut Vec<usize>)) {
        let mut couriers = self.couriers.lock();
        change(&mut couriers);
        self.on_duty.store(couriers.last().map_or(ptr::null_mut(), |&parker| parker as _), SeqCst);
    }

    fn call_courier(&self) {
        self.callers.fetch_add(1, SeqCst);
        // SAFETY: a courier that leaves waits for the callers who may have seen it.
        unsafe { self.on_duty.load(SeqCst).as_ref() }.into_iter().for_each(Parker::unpark);
        self.callers.fetch_sub(1, Release);
    }
}

impl Table {
    /// Has `count` tasks that wait for `address` woken soon, or more.
    #[cold]
    pub(crate) fn wake_later(&self, address: usize, count: usize) {
        let Deferred { notes, overflowed, pending, .. } = &self.deferred;
        let note = if count > 1 { address | ALL } else { address };
        if !notes.iter().any(|slot| slot.compare_exchange(0, note, AcqRel, Relaxed).is_ok()) {
            overflowed.store(true, Release);
        }
        pending.store(true, SeqCst);
        self.deferred.call_courier();
    }

    /// Whether the caller may have interrupted something that a park or a wake needs: it is the runtime's
    /// own code, through an allocator, or it is a signal handler, which runs with its signal blocked.
    #[inline]
    pub(crate) fn caller_may_interrupt(&self) -> bool {
        let has_usual_mask = || SignalMask::current().0 & !self.deferred.usually_blocked.load(Relaxed) == 0;
        Critical::is_entered() || !is_outside_handlers(has_usual_mask)
    }
}

/// A thread that makes the deferred wakes, whenever its parker is unparked.
pub(crate) struct Courier<'a> {
    table: &'static Table,
    parker: usize,
    borrow: PhantomData<&'a Parker>,
}

impl<'a> Courier<'a> {
    /// Runs `f` with the caller as one, if there is a table. `f` gets the function that makes the wakes.
    pub(crate) fn during<R>(parker: &'a Parker, f: impl FnOnce(&dyn Fn()) -> R) -> R {
        let courier = Table::get().map(|table| {
            let parker = ptr::from_ref(parker) as usize;
            table.deferred.usually_blocked.fetch_or(SignalMask::current().0, Relaxed);
            table.deferred.change_couriers(|couriers| couriers.push(parker));
            Self { table, parker, borrow: PhantomData }
        });
        f(&|| courier.iter().for_each(Self::deliver))
    }

    fn deliver(&self) {
        let Deferred { notes, overflowed, pending, .. } = &self.table.deferred;
        if !(pending.load(SeqCst) && pending.swap(false, SeqCst)) {
            return;
        }
        for note in notes.iter().map(|slot| slot.swap(0, AcqRel)).filter(|&note| note != 0) {
            let (address, count) = (note & !ALL, if note & ALL == 0 { 1 } else { usize::MAX });
            self.table.bucket(address).wake_tasks(address, count);
        }
        if overflowed.swap(false, AcqRel) {
            self.table.buckets().iter().for_each(|bucket| bucket.wake_all_tasks());
        }
    }
}

impl Drop for Courier<'_> {
    fn drop(&mut self) {
        let deferred = &self.table.deferred;
        deferred.change_couriers(|couriers| couriers.retain(|&other| other != self.parker));
        while deferred.callers.load(SeqCst) > 0 {
            std::thread::yield_now();
        }
        // The last call may have been for this one.
        deferred.call_courier();
    }
}
