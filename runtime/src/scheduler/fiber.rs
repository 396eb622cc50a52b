//! A fiber is a stack and its identity, on which one task after another runs. This file holds the rights
//! to it; `switch.rs` moves a thread from one to the next, and `active.rs` is the task's side.

use super::job::{Job, Site, contain_panic};
use super::park_state::{ParkState, Woken};
use super::record::Record;
use super::trim::Depth;
use super::{Phase, Scheduler, switch};
use crate::identity::{Carrier, Identity, Retirement, as_os_thread};
use crate::sys::Lock;
use crate::sys::futex::Parker;
use crate::sys::stack::GUARD_BYTES;
use crossbeam_utils::atomic::AtomicCell;
use std::cell::{Cell, UnsafeCell};
use std::io;
use std::ops::{Deref, Range};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::task::Wake;

pub(crate) struct Fiber {
    pub(super) state: ParkState,
    /// For a task that keeps its thread while it is parked: one without an identity, or see `altered.rs`.
    pub(super) parker: Parker,
    pub(super) depth: Depth,
    /// While the task stands in a line that others share, this points to a `&mut dyn FnMut()` on its
    /// stack that takes it out.
    pub(super) withdrawal: AtomicPtr<()>,
    /// Only for the holder of the `Ready`.
    identity: UnsafeCell<Option<Identity>>,
    /// The handle that its last `Ready` held, which its next waker takes over. That saves counting a
    /// reference down and up again. Only for the holder of the `Ready`, or the task that it runs.
    kept_handle: Cell<Option<Arc<Fiber>>>,
    pub(super) site: AtomicCell<Site>,
    pub(super) job: Lock<Option<Arc<Job>>>,
    pub(super) record: Record,
    pub(super) memory: Range<usize>,
    pub(super) home: Arc<Scheduler>,
    /// `None` for the runtime's default.
    pub(super) stack_size: Option<usize>,
    /// Its place in the pool's register.
    pub(super) key: usize,
}

// SAFETY: the code on its stack runs only under its own identity, which moves with it, so that code
// cannot tell that the kernel thread has changed.
unsafe impl Send for Fiber {}
// SAFETY: there is at most one `Ready`, and only it reaches `identity` and `kept_handle`.
unsafe impl Sync for Fiber {}

/// Why a fiber gave up its thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    Parked,
    Yielded,
    /// It has no task any more.
    Finished,
    /// Its task is never to run again.
    Leaked,
}

impl Fiber {
    fn new(home: Arc<Scheduler>, identity: Option<Identity>, stack_size: Option<usize>, key: usize) -> Self {
        Self {
            state: ParkState::default(),
            parker: Parker::default(),
            depth: Depth::default(),
            withdrawal: AtomicPtr::default(),
            memory: identity.as_ref().map_or(0..0, Identity::memory),
            identity: UnsafeCell::new(identity),
            kept_handle: Cell::new(None),
            site: AtomicCell::new(Location::caller()),
            job: Lock::new(None),
            record: Record::new(),
            home,
            stack_size,
            key,
        }
    }

    pub(super) fn dedicated(home: Arc<Scheduler>, stack_size: Option<usize>, key: usize) -> Arc<Self> {
        Arc::new(Self::new(home, None, stack_size, key))
    }

    pub(super) fn job(&self) -> Option<Arc<Job>> {
        self.job.lock().clone()
    }

    /// # Safety
    /// The caller must be the task that runs on it.
    #[inline(always)]
    pub(super) unsafe fn take_kept_handle(&self) -> Option<Arc<Self>> {
        self.kept_handle.take()
    }

    /// The spawn site of its latest task.
    #[inline]
    pub(super) fn site(&self) -> Site {
        self.site.load()
    }

    pub(super) fn is_parked(&self) -> bool {
        self.state.is_parked()
    }

    /// Whether nothing in its runtime can end the wait that it is in.
    pub(super) fn waits_for_foreign_wake(&self) -> bool {
        self.record.is_in_foreign_wait() && self.record.parking().indefinite
    }

    #[inline(always)]
    pub(super) fn has_identity(&self) -> bool {
        !self.memory.is_empty()
    }

    /// Where an overflow of its stack faults.
    pub(super) fn guard(&self) -> Range<usize> {
        self.memory.start.saturating_sub(GUARD_BYTES)..self.memory.start
    }

    /// Keeps a parked task from running until the result is dropped. A wake meanwhile takes effect then.
    pub(super) fn detain(self: &Arc<Self>) -> Option<Detained> {
        self.state.try_detain().then(|| Detained(Some(Ready(Arc::clone(self)))))
    }
}

/// A parked fiber that is being looked at.
pub(super) struct Detained(Option<Ready>);

impl Detained {
    pub(super) fn fiber(&self) -> &Ready {
        self.0.as_ref().expect("present until dropped")
    }
}

impl Drop for Detained {
    fn drop(&mut self) {
        let fiber = self.0.take().expect("present until dropped");
        // A search for deadlocks, or a shutdown, may have passed it by.
        fiber.home.notes.note_dependency();
        if !fiber.state.try_park() {
            super::schedule_woken(fiber);
        } else if fiber.home.phase() == Phase::Stopped && !fiber.waits_for_foreign_wake() {
            fiber.0.wake();
        }
    }
}

impl Wake for Fiber {
    #[inline]
    fn wake(self: Arc<Self>) {
        match self.state.wake() {
            Woken::Ready => super::schedule_woken(Ready(self)),
            Woken::OnItsThread => self.home.wake_dedicated(&self),
            Woken::AlreadyAwake => {}
        }
    }
}

/// The sole right to run a suspended fiber.
pub(crate) struct Ready(Arc<Fiber>);

impl Deref for Ready {
    type Target = Arc<Fiber>;

    #[inline]
    fn deref(&self) -> &Arc<Fiber> {
        &self.0
    }
}

impl Ready {
    pub(super) fn new(
        home: Arc<Scheduler>,
        mut identity: Identity,
        stack_size: Option<usize>,
        key: usize,
    ) -> Self {
        identity.start_with(switch::first_arrival);
        Self(Arc::new(Fiber::new(home, Some(identity), stack_size, key)))
    }

    #[inline(always)]
    fn slot(&mut self) -> &mut Option<Identity> {
        // SAFETY: this is the fiber's only `Ready`.
        unsafe { &mut *self.0.identity.get() }
    }

    #[inline(always)]
    pub(super) fn identity(&self) -> &Identity {
        // SAFETY: this is the fiber's only `Ready`, which one thread at a time has.
        unsafe { &*self.0.identity.get() }.as_ref().expect("a retired fiber has no `Ready`")
    }

    /// Takes the warmest of `spares`, and starts to fetch the two that come after it: first a fiber's
    /// record, and next time the stack that it leads to.
    #[inline]
    pub(super) fn pop_spare(spares: &mut Vec<Self>) -> Option<Self> {
        if let [.., after_next, next, _] = &mut spares[..] {
            let record = Arc::as_ptr(&after_next.0).addr();
            (record & !63..record + size_of::<Fiber>()).step_by(64).for_each(crate::sys::prefetch);
            next.identity().prefetch();
        }
        spares.pop()
    }

    /// Gives up the right to run it, unless a wake came first.
    #[inline(always)]
    pub(super) fn park(self) -> Result<(), Self> {
        let fiber = Arc::as_ptr(&self.0);
        // SAFETY: the kept handle holds the fiber until `try_park` succeeds, which is our last use of it.
        unsafe {
            (*fiber).kept_handle.set(Some(self.0));
            if (*fiber).state.try_park() {
                Ok(())
            } else {
                Err(Self((*fiber).kept_handle.take().expect("it was just kept")))
            }
        }
    }

    /// Calls `f` so that a backtrace goes on through the task's frames.
    pub(super) fn call_above_frames(&self, mut f: impl FnMut()) {
        // SAFETY: the `Ready` keeps it suspended.
        unsafe { self.identity().call_above_frames(&mut || contain_panic(&mut f)) }
    }

    pub(super) fn release_unused_stack(&self) {
        // SAFETY: the `Ready` keeps it suspended.
        unsafe { self.identity().release_unused_stack() }
    }

    /// Gives up on a task for good, and leaks its stack. It first leaves the line that it stands in,
    /// where it would swallow a turn that others need.
    pub(super) fn abandon(self) {
        let withdrawal = AtomicPtr::new(self.withdrawal.load(Relaxed).cast::<&mut dyn FnMut()>());
        if !withdrawal.load(Relaxed).is_null() {
            // SAFETY: the task lent the closure for as long as it is suspended, which is now for good.
            let withdraw = || contain_panic(|| unsafe { (*withdrawal.load(Relaxed))() });
            // SAFETY: the `Ready` keeps other threads out. Under the task's identity this is the task's own
            // thread as far as Rust can tell.
            as_os_thread(|| unsafe { self.identity().call(&Carrier::current(), &mut { withdraw }) });
        }
        self.job().into_iter().for_each(|job| job.abandon());
    }

    /// Starts retiring a fiber that has no task. `trim_heap` also returns free heap to the kernel.
    pub(super) fn retire(mut self, trim_heap: bool) -> Result<Retirement, (Self, io::Error)> {
        assert!(self.job().is_none(), "a fiber with a task cannot be retired");
        let identity = self.slot().take().expect("a retired fiber has no `Ready`");
        self.kept_handle.set(None);
        if trim_heap {
            identity.trim_heap_on_retirement();
        }
        // SAFETY: between tasks its frames own nothing, and it is never resumed if the thread starts.
        unsafe { identity.retire() }.map_err(|(identity, error)| {
            *self.slot() = Some(identity);
            (self, error)
        })
    }
}
