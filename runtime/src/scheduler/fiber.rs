//! A fiber is a stack, its identity, and a coroutine on it that runs one task after another.
//! This file holds the switch as the worker sees it; `active.rs` is the task's side.
//!
//! A task that stops picks its successor while still on its own stack. The worker's stack is only a
//! trampoline: it swaps the thread pointer straight to the successor's, then publishes the fiber
//! that it left, then resumes the successor.

use super::active::Active;
use super::job::{Job, Site, contain_panic};
use super::park_state::ParkState;
use super::record::Record;
use super::worker::Worker;
use super::{Phase, Scheduler};
use crate::identity::{Carrier, Identity, Retirement, as_os_thread};
use crate::sys::Lock;
use crate::sys::futex::Parker;
use corosensei::Coroutine;
use corosensei::stack::{Stack, StackPointer};
use crossbeam_utils::atomic::AtomicCell;
use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::ops::{Deref, Range};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::task::Wake;
use std::{io, ptr};

/// Tags a resume that only asks a suspended task to call an `Inspection`, and to suspend again.
pub(super) const INSPECTION: usize = 1;
pub(super) type Inspection<'a> = &'a mut (dyn FnMut() + Send);

pub(crate) struct Fiber {
    pub(super) state: ParkState,
    /// In place of a body, for a task that has a thread of its own. Such a fiber has no `Ready`.
    pub(super) own_thread: Option<Parker>,
    /// While the task stands in a line that others share, this points to a `&mut dyn FnMut()` on its
    /// stack that takes it out.
    pub(super) withdrawal: AtomicPtr<()>,
    /// Only for the holder of the `Ready`. Never dropped while suspended, which would unwind it.
    body: UnsafeCell<ManuallyDrop<Option<Body>>>,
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

struct Body {
    /// Resumed with the worker that runs it, or with a tagged pointer to an `Inspection`.
    coroutine: Coroutine<*const Worker, Exit, (), FreeStack>,
    identity: Identity,
}

// SAFETY: the coroutine runs only under its own identity, which moves with it, so nothing on its
// stack can tell that the kernel thread has changed.
unsafe impl Send for Fiber {}
// SAFETY: there is at most one `Ready`, and only it reaches `body` and `kept_handle`.
unsafe impl Sync for Fiber {}

struct FreeStack(Range<usize>);

// SAFETY: the range comes from `Identity::free_stack`: aligned, guarded, and unused by anything else.
unsafe impl Stack for FreeStack {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.0.end).expect("a stack is not at address zero")
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.0.start).expect("a stack is not at address zero")
    }
}

/// Why a fiber gave up its thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    Parked,
    Yielded,
    /// It has no task any more.
    Finished,
}

impl Fiber {
    fn new(home: Arc<Scheduler>, body: Option<Body>, stack_size: Option<usize>, key: usize) -> Self {
        Self {
            state: ParkState::default(),
            own_thread: body.is_none().then(Parker::default),
            withdrawal: AtomicPtr::default(),
            memory: body.as_ref().map_or(0..0, |body| body.identity.memory()),
            body: UnsafeCell::new(ManuallyDrop::new(body)),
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

    pub(super) fn resident_bytes(&self) -> usize {
        crate::sys::stack::resident_bytes(self.memory.clone())
    }

    /// Keeps a parked task from running until the result is dropped. A wake meanwhile takes effect then.
    pub(super) fn detain(self: &Arc<Self>) -> Option<Detained> {
        (self.own_thread.is_none() && self.state.try_detain())
            .then(|| Detained(Some(Ready(Arc::clone(self)))))
    }
}

/// A parked fiber that is being looked at.
pub(super) struct Detained(Option<Ready>);

impl Detained {
    /// As `Ready::call_above_stack`.
    pub(super) fn call_above_stack(&mut self, f: Inspection<'_>) {
        self.0.as_mut().expect("present until dropped").call_above_stack(f);
    }
}

impl Drop for Detained {
    fn drop(&mut self) {
        let fiber = self.0.take().expect("present until dropped");
        // A search for deadlocks, or a shutdown, may have passed it by.
        fiber.home.notes.note_dependency();
        if !fiber.state.try_park() {
            super::schedule_woken(fiber);
        } else if fiber.home.phase() == Phase::Stopped {
            fiber.0.wake();
        }
    }
}

impl Wake for Fiber {
    #[inline]
    fn wake(self: Arc<Self>) {
        if self.state.wake() {
            match &self.own_thread {
                None => super::schedule_woken(Ready(self)),
                Some(parker) => self.home.wake_dedicated(parker),
            }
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
        identity: Identity,
        stack_size: Option<usize>,
        key: usize,
    ) -> Self {
        Self(Arc::new_cyclic(|fiber| {
            let (fiber, guard) = (fiber.as_ptr(), identity.guard());
            let coroutine =
                Coroutine::with_stack(FreeStack(identity.free_stack()), move |yielder, worker| {
                    // SAFETY: the fiber is alive whenever it runs, and this handle is never dropped.
                    let fiber = ManuallyDrop::new(unsafe { Arc::from_raw(fiber) });
                    Active::serve(&fiber, yielder, guard, worker)
                });
            Fiber::new(home, Some(Body { coroutine, identity }), stack_size, key)
        }))
    }

    #[inline(always)]
    fn slot(&mut self) -> &mut Option<Body> {
        // SAFETY: this is the fiber's only `Ready`.
        unsafe { &mut *self.0.body.get() }
    }

    #[inline(always)]
    fn body(&mut self) -> &mut Body {
        self.slot().as_mut().expect("a retired fiber has no `Ready`")
    }

    /// Takes the warmest of `spares`, and starts to fetch the two that come after it: first a fiber's
    /// record, and next time the stack that it leads to.
    #[inline]
    pub(super) fn pop_spare(spares: &mut Vec<Self>) -> Option<Self> {
        if let [.., after_next, next, _] = &mut spares[..] {
            let record = Arc::as_ptr(&after_next.0).addr();
            (record & !63..record + size_of::<Fiber>()).step_by(64).for_each(crate::sys::prefetch);
            next.body().identity.prefetch();
        }
        spares.pop()
    }

    /// Runs this fiber and its successors, until one names none. Call it as the OS thread.
    #[inline(never)]
    pub(super) fn run(mut self, worker: &Worker) {
        let carrier = Carrier::current();
        // SAFETY: the `Ready` keeps other threads out, and this frame uses no thread-local.
        unsafe { self.body().identity.enter(carrier) };
        loop {
            let exit = self.body().coroutine.resume(worker).as_yield().expect("a fiber never returns");
            let mut successor = worker.successor.take();
            // SAFETY: as above.
            unsafe {
                match &mut successor {
                    Some(successor) => successor.body().identity.enter(carrier),
                    None => carrier.enter(),
                }
            }
            // Only now that both the stack and the thread pointer have left it may another thread have it.
            // The worker's calls may use thread-locals, so they must never be inlined here.
            match exit {
                Exit::Parked => self.park().unwrap_or_else(|woken| worker.requeue_woken(woken)),
                Exit::Yielded => worker.requeue_yielded(self),
                Exit::Finished => worker.keep_spare(self),
            }
            let Some(successor) = successor else { return };
            self = successor;
        }
    }

    /// Gives up the right to run it, unless a wake came first.
    #[inline(always)]
    fn park(self) -> Result<(), Self> {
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

    /// Calls `f` on this thread's stack, but so that a backtrace goes on through the task's frames.
    /// The fiber must have a task. Call it as the OS thread; `f` runs under the task's identity.
    fn call_above_stack(&mut self, f: Inspection<'_>) {
        #[inline(never)]
        fn resume(body: &mut Body, message: *const Worker) {
            let carrier = Carrier::current();
            // SAFETY: the `Ready` keeps other threads out, and this frame uses no thread-local.
            unsafe { body.identity.enter(carrier) };
            body.coroutine.resume(message);
            // SAFETY: as above.
            unsafe { carrier.enter() };
        }
        let mut contained: Inspection<'_> = &mut || contain_panic(&mut *f);
        let message = ptr::from_mut(&mut contained).map_addr(|address| address | INSPECTION);
        resume(self.body(), message.cast());
    }

    /// Gives up on a task for good, and leaks its stack. It first leaves the line that it stands in,
    /// where it would swallow a turn that others need.
    pub(super) fn abandon(mut self) {
        let withdrawal = AtomicPtr::new(self.withdrawal.load(Relaxed).cast::<&mut dyn FnMut()>());
        if !withdrawal.load(Relaxed).is_null() {
            // SAFETY: the task lent the closure for as long as it is suspended, which is now for good.
            // It runs under the task's identity, and so on the task's own thread as far as Rust can tell.
            as_os_thread(|| self.call_above_stack(&mut || unsafe { (*withdrawal.load(Relaxed))() }));
        }
        self.job().into_iter().for_each(|job| job.abandon());
    }

    /// Starts retiring a fiber that has no task. `trim_heap` also returns free heap to the kernel.
    pub(super) fn retire(mut self, trim_heap: bool) -> Result<Retirement, (Self, io::Error)> {
        assert!(self.job().is_none(), "a fiber with a task cannot be retired");
        let Body { coroutine, identity } = self.slot().take().expect("a retired fiber has no `Ready`");
        self.kept_handle.set(None);
        // Between tasks its frames own nothing.
        let coroutine = ManuallyDrop::new(coroutine);
        if trim_heap {
            identity.trim_heap_on_retirement();
        }
        // SAFETY: the fiber has no task, and is never resumed if the thread starts.
        unsafe { identity.retire() }.map_err(|(identity, error)| {
            *self.slot() = Some(Body { coroutine: ManuallyDrop::into_inner(coroutine), identity });
            (self, error)
        })
    }
}
