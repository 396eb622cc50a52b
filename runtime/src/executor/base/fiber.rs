//! A fiber is what a started task runs on: a stack and its identity, which serve one task after another, or a
//! thread of its own. This file holds the rights to it.

use super::shared::{Phase, Shared};
use crate::identity::{Carrier, Identity, Retirement, as_os_thread};
use crate::record::trace::{self, TraceEvent};
use crate::record::{Claim, ParkState, Site, Stamp, Status, TaskRecord, Woken, contain_panic};
use crate::sys::Lock;
use crate::sys::stack::{self, GUARD_BYTES};
use crate::sys::thread::KernelThread;
use crate::time::{self, Parker};
use crossbeam_utils::atomic::AtomicCell;
use std::any::Any;
use std::cell::{Cell, UnsafeCell};
use std::io;
use std::ops::{Deref, Range};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::task::Wake;

/// An executor, as its fibers see it.
pub(crate) trait Home: Any + Send + Sync {
    fn shared(&self) -> &Shared;
}

/// What is known of the pages that deep calls have left on a stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    Unknown,
    /// It has not run since they were given back.
    Trimmed,
    /// It is to give them back when it next runs.
    ToTrim,
}

pub(crate) struct Fiber {
    pub(crate) state: ParkState,
    /// Queues it when it has been woken. It is not a method of `home`, which the fiber may outlive by then.
    schedule: fn(Ready),
    /// For a task that keeps its thread while it is parked.
    pub(crate) parker: Parker,
    pub(crate) depth: AtomicCell<Depth>,
    /// It has been woken from outside since its task last spawned.
    pub(crate) has_arrived: AtomicBool,
    /// While the task stands in a line that others share, this points to a `&mut dyn FnMut()` on its
    /// stack that takes it out.
    pub(crate) withdrawal: AtomicPtr<()>,
    /// Only for the holder of the `Ready`.
    identity: UnsafeCell<Option<Identity>>,
    /// The handle that its last `Ready` held, which its next waker takes over. That saves counting a
    /// reference down and up again. Only for the holder of the `Ready`, or the task that it runs.
    kept_handle: Cell<Option<Arc<Fiber>>>,
    pub(crate) site: AtomicCell<Site>,
    pub(crate) task: Lock<Option<Arc<TaskRecord>>>,
    pub(crate) status: Status,
    pub(crate) memory: Range<usize>,
    pub(crate) home: Arc<dyn Home>,
    /// `None` for the runtime's default.
    pub(crate) stack_size: Option<usize>,
    /// Its place in the registry.
    pub(crate) key: usize,
}

// SAFETY: the code on its stack runs only under its own identity, which moves with it, so that code
// cannot tell that the kernel thread has changed.
unsafe impl Send for Fiber {}
// SAFETY: there is at most one `Ready`, and only it reaches `identity` and `kept_handle`.
unsafe impl Sync for Fiber {}

/// Why a fiber gave up its thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Parked,
    Yielded,
    /// It has no task any more.
    Finished,
    /// Its task is never to run again.
    Leaked,
}

impl Fiber {
    /// One without an identity, for a task that has a thread of its own.
    pub(crate) fn new(home: Arc<dyn Home>, stack_size: Option<usize>, key: usize) -> Self {
        Self {
            state: ParkState::default(),
            schedule: |_| unreachable!("a task that keeps its thread is never queued"),
            parker: Parker::default(),
            depth: AtomicCell::new(Depth::Unknown),
            has_arrived: false.into(),
            withdrawal: AtomicPtr::default(),
            memory: 0..0,
            identity: UnsafeCell::new(None),
            kept_handle: Cell::new(None),
            site: AtomicCell::new(Location::caller()),
            task: Lock::new(None),
            status: Status::new(),
            home,
            stack_size,
            key,
        }
    }

    pub(crate) fn task(&self) -> Option<Arc<TaskRecord>> {
        self.task.lock().clone()
    }

    /// # Safety
    /// The caller must be the task that runs on it.
    #[inline(always)]
    pub(crate) unsafe fn take_kept_handle(&self) -> Option<Arc<Self>> {
        self.kept_handle.take()
    }

    /// The spawn site of its latest task.
    #[inline]
    pub(crate) fn site(&self) -> Site {
        self.site.load()
    }

    pub(crate) fn is_parked(&self) -> bool {
        self.state.is_parked()
    }

    /// Whether nothing in its runtime can end the wait that it is in.
    pub(crate) fn waits_for_foreign_wake(&self) -> bool {
        self.status.is_in_foreign_wait() && self.status.parking().indefinite
    }

    #[inline(always)]
    pub(crate) fn has_identity(&self) -> bool {
        !self.memory.is_empty()
    }

    /// Where an overflow of its stack faults.
    pub(crate) fn guard(&self) -> Range<usize> {
        self.memory.start.saturating_sub(GUARD_BYTES)..self.memory.start
    }

    /// For the fiber itself, before it runs task code.
    #[inline(always)]
    pub(crate) fn note_use(&self) {
        #[cold]
        fn note_first_use(fiber: &Fiber) {
            if fiber.depth.swap(Depth::Unknown) == Depth::ToTrim {
                stack::release_below_caller(&fiber.memory);
            }
        }
        if self.depth.load() != Depth::Unknown {
            note_first_use(self);
        }
    }

    /// Parks or yields the running task without giving up `thread`, which is the caller's.
    #[cold]
    pub(crate) fn block(&self, thread: KernelThread, exit: Exit) {
        if exit != Exit::Parked {
            return std::thread::yield_now();
        }
        let shared = self.home.shared();
        self.status.note_stamp(Stamp::new(thread, time::now()));
        // Counted first, so that the wake is never counted before it.
        shared.counts(self.key).parks.fetch_add(1, SeqCst);
        if !self.state.try_block() {
            shared.counts(self.key).wakes.fetch_add(1, SeqCst);
            return;
        }
        if self.status.parking().cause.awaited.needs_monitor() || self.status.deadline().is_some() {
            shared.bell.note_change();
        }
        trace::note(|| (thread, TraceEvent::Run(None)));
        while self.state.is_blocked() {
            self.parker.park(None);
        }
        self.status.note_stamp(Stamp::new(thread, time::now()));
    }

    #[inline(never)]
    fn unblock(&self) {
        self.home.shared().counts(self.key).wakes.fetch_add(1, SeqCst);
        self.parker.unpark();
    }

    /// Keeps a parked task from running until the result is dropped. A wake meanwhile takes effect then.
    pub(crate) fn detain(self: &Arc<Self>) -> Option<Detained> {
        self.state.try_detain().then(|| Detained(Some(Ready(Arc::clone(self)))))
    }
}

/// A parked fiber that is being looked at.
pub(crate) struct Detained(Option<Ready>);

impl Detained {
    pub(crate) fn fiber(&self) -> &Ready {
        self.0.as_ref().expect("present until dropped")
    }
}

impl Drop for Detained {
    fn drop(&mut self) {
        let fiber = self.0.take().expect("present until dropped");
        // A search for deadlocks, or a shutdown, may have passed it by.
        fiber.home.shared().note_dependency();
        if !fiber.state.try_park() {
            (fiber.schedule)(fiber);
        } else if fiber.home.shared().phase() == Phase::Stopped && !fiber.waits_for_foreign_wake() {
            fiber.0.wake();
        }
    }
}

impl Wake for Fiber {
    #[inline]
    fn wake(self: Arc<Self>) {
        match self.state.wake() {
            Woken::Ready => (self.schedule)(Ready(self)),
            Woken::OnItsThread => self.unblock(),
            Woken::AlreadyAwake => {}
        }
    }
}

/// A task that waits for nothing but a thread to run on.
pub(crate) enum Runnable {
    Start(Claim),
    Resume(Ready),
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
    /// Gives `fiber` a stack. `schedule` is how its executor queues it.
    pub(crate) fn new(fiber: Fiber, identity: Identity, schedule: fn(Self)) -> Self {
        let (memory, identity) = (identity.memory(), UnsafeCell::new(Some(identity)));
        Self(Arc::new(Fiber { schedule, memory, identity, ..fiber }))
    }

    #[inline(always)]
    fn slot(&mut self) -> &mut Option<Identity> {
        // SAFETY: this is the fiber's only `Ready`.
        unsafe { &mut *self.0.identity.get() }
    }

    #[inline(always)]
    pub(crate) fn identity(&self) -> &Identity {
        // SAFETY: this is the fiber's only `Ready`, which one thread at a time has.
        unsafe { &*self.0.identity.get() }.as_ref().expect("a retired fiber has no `Ready`")
    }

    /// Takes the warmest of `spares` that has this stack size, and starts to fetch the two that come after it:
    /// first a fiber's record, and next time the stack that it leads to.
    #[inline]
    pub(crate) fn take_spare(spares: &mut Vec<Self>, stack_size: Option<usize>) -> Option<Self> {
        if let [.., after_next, next, _] = &mut spares[..] {
            let record = Arc::as_ptr(&after_next.0).addr();
            (record & !63..record + size_of::<Fiber>()).step_by(64).for_each(crate::sys::prefetch);
            next.identity().prefetch();
        }
        Some(spares.swap_remove(spares.iter().rposition(|spare| spare.stack_size == stack_size)?))
    }

    /// Gives up the right to run it, unless a wake came first.
    #[inline(always)]
    pub(crate) fn park(self) -> Result<(), Self> {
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
    pub(crate) fn call_above_frames(&self, mut f: impl FnMut()) {
        // SAFETY: the `Ready` keeps it suspended.
        unsafe { self.identity().call_above_frames(&mut || contain_panic(&mut f)) }
    }

    /// Gives back the pages below its frames.
    pub(crate) fn trim(&self) {
        if self.depth.swap(Depth::Trimmed) != Depth::Trimmed {
            // SAFETY: the `Ready` keeps it suspended.
            unsafe { self.identity().release_unused_stack() }
        }
    }

    /// Gives up on a task for good, and leaks its stack. It first leaves the line that it stands in,
    /// where it would swallow a turn that others need.
    pub(crate) fn abandon(self) {
        let withdrawal = AtomicPtr::new(self.withdrawal.load(Relaxed).cast::<&mut dyn FnMut()>());
        if !withdrawal.load(Relaxed).is_null() {
            // SAFETY: the task lent the closure for as long as it is suspended, which is now for good.
            let withdraw = || contain_panic(|| unsafe { (*withdrawal.load(Relaxed))() });
            // SAFETY: the `Ready` keeps other threads out. Under the task's identity this is the task's own
            // thread as far as Rust can tell.
            as_os_thread(|| unsafe { self.identity().call(&Carrier::current(), &mut { withdraw }) });
        }
        self.task().into_iter().for_each(|task| task.abandon());
    }

    /// Starts retiring a fiber that has no task. `trim_heap` also returns free heap to the kernel.
    pub(crate) fn retire(mut self, trim_heap: bool) -> Result<Retirement, (Self, io::Error)> {
        assert!(self.task().is_none(), "a fiber with a task cannot be retired");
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
