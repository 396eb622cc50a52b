//! The record of a task: its closure, then its result, in one allocation. It holds no stack.

use crate::sys::Lock;
use crate::sys::facade::{AtomicU8, AtomicU64};
use std::any::Any;
use std::cell::{Cell, UnsafeCell};
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::panic::{self, AssertUnwindSafe, Location};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{self, AtomicBool, AtomicU16, Ordering::*};
use std::task::Waker;
use std::{error, fmt, thread};

/// Where in the source a task was spawned or a call was made.
pub(crate) type Site = &'static Location<'static>;

/// The file and the module of the frames that call a task's closure.
pub(crate) const TASK_CALLER: (&str, &str) = (file!(), module_path!());

/// The result is there. It is the `Outcome`'s, or the finisher's if `DETACHED` came first.
const FINISHED: u8 = 1 << 1;
const DETACHED: u8 = 1 << 2;
/// A waker has been stored, so the finisher must look.
const WATCHED: u8 = 1 << 3;
/// Its runtime stopped while it was parked, so it will never finish.
const ABANDONED: u8 = 1 << 4;

/// Something that a task is told from outside, and finds at its next wait.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Signal {
    Cancelled = 1 << 5,
    Unparked = 1 << 6,
    /// A wait has already failed because its runtime is shutting down.
    WarnedOfShutdown = 1 << 7,
}

/// What `join` returns, as the panic payload, for a task that its runtime's shutdown ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShutDown;

impl fmt::Display for ShutDown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the task's runtime shut down")
    }
}

impl error::Error for ShutDown {}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub name: Option<String>,
    pub stack_size: Option<usize>,
}

pub(crate) struct TaskRecord<B: ?Sized = dyn Body> {
    state: AtomicU8,
    is_started: AtomicBool,
    /// For its executor: what tells its parent from others, and how many of its spawns go ahead of other work.
    pub parent: AtomicU16,
    pub freshness: atomic::AtomicU8,
    /// Zero until someone asks, so that spawning shares no counter.
    id: AtomicU64,
    site: Site,
    options: Option<Box<Options>>,
    wakers: Lock<Wakers>,
    body: B,
}

#[derive(Default)]
struct Wakers {
    joiner: Option<Waker>,
    /// Woken by a signal.
    listener: Option<Waker>,
}

/// What becomes of a task's closure.
#[derive(Clone, Copy)]
pub(crate) enum Fate {
    Run,
    /// Its runtime is shutting down.
    Drop,
    /// Its runtime has no worker left to run a destructor on.
    Leak,
}

pub(crate) trait Body: Send + Sync {
    /// # Safety
    /// This must be the body of `task`, and the caller must give up its `Claim`.
    unsafe fn complete(&self, task: &TaskRecord, fate: Fate, clean_up: &CleanUp);
}

/// Has no destructor, so the record may outlive what the closure and the result borrow.
#[repr(C)]
union Stage<F, E, T> {
    closures: ManuallyDrop<(F, E)>,
    result: ManuallyDrop<thread::Result<T>>,
}

struct Slot<F, E, T>(UnsafeCell<Stage<F, E, T>>);

// SAFETY: `TaskRecord::state` gives the contents to one thread at a time.
unsafe impl<F: Send, E: Send, T: Send> Sync for Slot<F, E, T> {}

impl<F: FnOnce() -> T + Send, E: FnOnce(bool) + Send, T: Send> Body for Slot<F, E, T> {
    unsafe fn complete(&self, task: &TaskRecord, fate: Fate, clean_up: &CleanUp) {
        let stage = self.0.get();
        // SAFETY: the claim makes the closures ours.
        let (main, epilogue) = unsafe { ManuallyDrop::take(&mut (*stage).closures) };
        let result = panic::catch_unwind(AssertUnwindSafe(|| {
            match fate {
                Fate::Run => return Ok(main()),
                Fate::Drop => drop(main),
                Fate::Leak => mem::forget(main),
            }
            Err(Box::new(ShutDown) as Box<dyn Any + Send>)
        }));
        let result = result.unwrap_or_else(Err);
        let failed = result.is_err();
        run_clean_up(clean_up);
        // SAFETY: nobody else looks at the stage before `FINISHED`.
        unsafe { (*stage).result = ManuallyDrop::new(result) };
        let state = task.state.fetch_add(FINISHED, AcqRel);
        if state & DETACHED != 0 {
            // SAFETY: the outcome was dropped first, so the result is ours.
            contain_panic(|| unsafe { ManuallyDrop::drop(&mut (*stage).result) });
        }
        if state & WATCHED != 0 {
            contain_panic(|| task.wake_joiner());
        }
        // The result's destructor was user code too.
        run_clean_up(clean_up);
        epilogue(failed);
        // Around a tail call here LLVM leaves the unwind table wrong for two instructions, where a profiler may stop.
        std::hint::black_box(());
    }
}

/// What the task's code has asked to have run when it ends.
pub(crate) type CleanUp = Cell<Option<fn()>>;

#[inline]
fn run_clean_up(clean_up: &CleanUp) {
    clean_up.take().into_iter().for_each(|clean_up| clean_up());
}

/// Runs user code whose panic has nobody to go to. The panic hook has already reported it.
pub(crate) fn contain_panic(f: impl FnOnce()) {
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(f)) {
        // A payload's own destructor may panic too.
        mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(payload))));
    }
}

impl TaskRecord {
    #[inline]
    pub(crate) fn owning<F, T>(site: Site, options: Option<Box<Options>>, main: F) -> (Claim, Outcome<T>)
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: nothing is borrowed.
        unsafe { Self::borrowing(site, options, main, |_| ()) }
    }

    /// `epilogue` runs last, after a detached result has been dropped, and learns whether the task
    /// failed. It must not panic.
    ///
    /// # Safety
    /// What `main` and its result borrow must last until `epilogue` runs or the outcome is taken.
    #[inline]
    pub(crate) unsafe fn borrowing<'a, F, E, T>(
        site: Site,
        options: Option<Box<Options>>,
        main: F,
        epilogue: E,
    ) -> (Claim, Outcome<T>)
    where
        F: FnOnce() -> T + Send + 'a,
        E: FnOnce(bool) + Send + 'static,
        T: Send + 'a,
    {
        let body = Slot::<F, E, T>(UnsafeCell::new(Stage { closures: ManuallyDrop::new((main, epilogue)) }));
        let task = Arc::new(TaskRecord {
            state: 0.into(),
            is_started: false.into(),
            parent: 0.into(),
            freshness: 0.into(),
            id: 0.into(),
            site,
            options,
            wakers: Lock::default(),
            body,
        });
        let result = NonNull::from(&task.body.0).cast();
        let task: Arc<TaskRecord<dyn Body + 'a>> = task;
        // SAFETY: only the lifetime changes, and the caller answers for that.
        let task = unsafe { mem::transmute::<Arc<TaskRecord<dyn Body + 'a>>, Arc<TaskRecord>>(task) };
        (Claim(Arc::clone(&task)), Outcome { task, result: Some(result) })
    }

    pub(crate) fn id(&self) -> u64 {
        static LAST_ID: atomic::AtomicU64 = atomic::AtomicU64::new(0);
        if self.id.load(Relaxed) == 0 {
            _ = self.id.compare_exchange(0, LAST_ID.fetch_add(1, Relaxed) + 1, Relaxed, Relaxed);
        }
        self.id.load(Relaxed)
    }

    #[inline]
    pub(crate) fn site(&self) -> Site {
        self.site
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.options.as_ref()?.name.as_deref()
    }

    /// `None` for the runtime's default.
    #[inline]
    pub(crate) fn stack_size(&self) -> Option<usize> {
        self.options.as_ref()?.stack_size
    }

    #[inline]
    pub(crate) fn is_started(&self) -> bool {
        self.is_started.load(Relaxed)
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.state.load(Acquire) & FINISHED != 0
    }

    /// False if nobody can be waiting for it to end.
    pub(crate) fn is_watched(&self) -> bool {
        self.state.load(Relaxed) & WATCHED != 0
    }

    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        self.state.load(Acquire) & (FINISHED | ABANDONED) != 0
    }

    /// Has `waker` woken when the task is over, in place of any earlier one. Look again afterwards.
    pub(crate) fn watch(&self, waker: Waker) {
        let _earlier = self.wakers.lock().joiner.replace(waker);
        if self.state.fetch_or(WATCHED, AcqRel) & FINISHED != 0 {
            let _unneeded = self.wakers.lock().joiner.take();
        }
    }

    pub(crate) fn abandon(&self) {
        self.state.fetch_or(ABANDONED, AcqRel);
        contain_panic(|| self.wake_joiner());
    }

    fn wake_joiner(&self) {
        let Wakers { joiner, listener: _listener } = mem::take(&mut *self.wakers.lock());
        joiner.into_iter().for_each(Waker::wake);
    }

    /// Sets who is woken by signals, and returns who was. Only the task itself calls this.
    pub(crate) fn listen(&self, waker: Option<Waker>) -> Option<Waker> {
        self.state.fetch_or(WATCHED, Relaxed);
        mem::replace(&mut self.wakers.lock().listener, waker)
    }

    pub(crate) fn listener(&self) -> Option<Waker> {
        self.wakers.lock().listener.clone()
    }

    /// Has signals wake `waker`, unless they wake someone already. Look for them afterwards.
    #[inline]
    pub(crate) fn ensure_listener(&self, waker: impl FnOnce() -> Waker) {
        if self.wakers.lock().listener.is_none() {
            self.listen(Some(waker()));
        }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        if !self.raise(signal) {
            self.listener().into_iter().for_each(Waker::wake);
        }
    }

    /// Returns whether it was raised before.
    pub(crate) fn raise(&self, signal: Signal) -> bool {
        self.state.fetch_or(signal as u8, AcqRel) & signal as u8 != 0
    }

    /// Returns whether it was raised.
    pub(crate) fn clear(&self, signal: Signal) -> bool {
        self.state.fetch_and(!(signal as u8), AcqRel) & signal as u8 != 0
    }

    #[inline]
    pub(crate) fn has(&self, signal: Signal) -> bool {
        self.state.load(Acquire) & signal as u8 != 0
    }
}

impl fmt::Display for TaskRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}", self.id())?;
        self.name().map_or(Ok(()), |name| write!(f, " {name:?}"))?;
        write!(f, " (spawned at {})", self.site)
    }
}

/// The sole right to a task's closure. Dropping it leaks that, and the task never ends.
#[must_use]
pub(crate) struct Claim(Arc<TaskRecord>);

impl Deref for Claim {
    type Target = Arc<TaskRecord>;

    #[inline]
    fn deref(&self) -> &Arc<TaskRecord> {
        &self.0
    }
}

impl Claim {
    /// Ends the task. `keep` is given its record first.
    ///
    /// # Safety
    /// `keep` must keep the record alive until this returns.
    #[inline(always)]
    pub(crate) unsafe fn complete(self, keep: impl FnOnce(Arc<TaskRecord>), fate: Fate, clean_up: &CleanUp) {
        let task = Arc::as_ptr(&self.0);
        self.is_started.store(true, Relaxed);
        keep(self.0);
        // SAFETY: the caller's promise; and a task has one claim, which this consumes.
        unsafe { (*task).body.complete(&*task, fate, clean_up) }
    }

    /// Ends the task on the caller's own stack.
    pub(crate) fn discard(self, fate: Fate) {
        let mut _kept = None;
        // SAFETY: it is kept.
        unsafe { self.complete(|task| _kept = Some(task), fate, &CleanUp::default()) }
    }
}

/// The right to a task's result. Dropping it detaches the task.
pub(crate) struct Outcome<T> {
    task: Arc<TaskRecord>,
    /// Points into `task`. `None` once taken.
    result: Option<NonNull<thread::Result<T>>>,
}

// SAFETY: an outcome is only made for a `T` that is `Send`, and a shared one gives no access to it.
unsafe impl<T> Send for Outcome<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Outcome<T> {}

impl<T> Outcome<T> {
    #[inline]
    pub(crate) fn task(&self) -> &Arc<TaskRecord> {
        &self.task
    }

    /// The result, the first time that it is asked for after the task is over.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<thread::Result<T>> {
        let state = self.task.state.load(Acquire);
        if state & FINISHED == 0 {
            return (state & ABANDONED != 0).then(|| Err(Box::new(ShutDown) as _));
        }
        // SAFETY: the task finished without seeing `DETACHED`, so the result is ours.
        Some(unsafe { self.result.take()?.read() })
    }
}

impl<T> Drop for Outcome<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(result) = self.result
            && self.task.state.fetch_add(DETACHED, AcqRel) & FINISHED != 0
        {
            // SAFETY: as in `take`.
            unsafe { result.drop_in_place() };
        }
    }
}
