//! A runtime, and the default one.

mod builder;
mod settings;

pub use builder::Builder;
pub(crate) use settings::check_stack_size;

use crate::scheduler::diagnostics::{Dump, Stats};
use crate::scheduler::{self, Active, Config, Job, Options, Scheduler};
use crate::sys::PerProcess;
use crate::sys::thread_state::MainThreadState;
use crate::task::{self, JoinHandle, Task};
use crate::wait::cancel::shield;
use std::panic::{self, Location};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

/// As a main thread's, on Linux.
const MAIN_STACK_SIZE: usize = 8 << 20;
/// How long a shutdown waits for threads and memory to go. What takes longer goes on behind it.
const TEARDOWN_WAIT: Duration = Duration::from_secs(2);
const TEARDOWN_POLL: Duration = Duration::from_micros(100);

/// A scheduler with its threads and its netpoller.
///
/// ```
/// let runtime = greenroom::Runtime::builder().processors(2).build()?;
/// let words = ["plain", "blocking", "code"];
/// let letters = runtime.block_on(|| words.iter().map(|word| word.len()).sum::<usize>());
/// assert_eq!(letters, 17);
/// # std::io::Result::Ok(())
/// ```
///
/// Dropping it is [`shutdown_timeout`](Self::shutdown_timeout) with a timeout of zero.
pub struct Runtime {
    handle: Handle,
}

/// Spawns on a [`Runtime`] without owning it. After the runtime has shut down, a task that is
/// spawned never starts, and joining it returns [`ShutDown`](task::ShutDown).
#[derive(Clone)]
pub struct Handle {
    scheduler: Arc<Scheduler>,
}

/// How a shutdown went.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// How many tasks were still alive when the timeout passed, and so were unwound or are left.
    pub timed_out: usize,
    /// Tasks that had not ended when the runtime stopped. One that holds a thread, in a system call
    /// or a computation, runs on there and is cleaned up when it ends. One that is parked is leaked.
    pub left: Vec<Task>,
}

impl Runtime {
    /// A runtime with the default settings.
    pub fn new() -> io::Result<Self> {
        Self::builder().build()
    }

    fn start(config: Config) -> io::Result<Self> {
        let scheduler =
            crate::as_os_thread(|| crate::capture::prepare().and_then(|()| Scheduler::start(config)))?;
        Ok(Self { handle: Handle { scheduler } })
    }

    /// Settings for a new runtime.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Runs `f` as a task with an 8 MiB stack, and waits for it. A panic in `f` goes on from here.
    #[track_caller]
    pub fn block_on<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        let options = Options { name: Some("main".to_owned()), stack_size: Some(MAIN_STACK_SIZE) };
        // SAFETY: the shield keeps the join from unwinding, and the runtime cannot shut down and
        // abandon the task while it is borrowed. So the result is taken before this returns.
        let outcome = unsafe { Job::borrowing(Location::caller(), Some(Box::new(options)), f, |_| ()) };
        let main = task::expect_spawned(JoinHandle::start(&self.handle.scheduler, outcome));
        let result = shield(|| main.join());
        result.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    /// As [`spawn`](crate::spawn), in this runtime.
    #[track_caller]
    pub fn spawn<F, T>(&self, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.handle.spawn(f)
    }

    /// What this runtime is doing.
    pub fn stats(&self) -> Stats {
        self.handle.stats()
    }

    /// As [`dump`](crate::dump), for this runtime.
    pub fn dump(&self) -> Dump {
        self.handle.dump()
    }

    /// A handle that can be cloned and kept.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Cancels every task, and gives them `timeout` to return. Then it unwinds those that are
    /// parked, so that their destructors run, and gives back the threads, descriptors and memory.
    ///
    /// Tasks that have not started by the timeout are dropped. Unwinding goes on while tasks keep
    /// ending, and is given up after a second in which none did, or a tenth of that if all that are
    /// left are blocked in the kernel. Called from one of the runtime's own tasks, this starts the
    /// shutdown and returns an empty report at once.
    pub fn shutdown_timeout(self, timeout: Duration) -> ShutdownReport {
        self.shut_down(timeout)
    }

    fn shut_down(&self, timeout: Duration) -> ShutdownReport {
        let scheduler = &self.handle.scheduler;
        if scheduler.is_inherited()
            || !scheduler.begin_shutdown(timeout)
            || Scheduler::current().is_some_and(|current| Arc::ptr_eq(&current, scheduler))
        {
            return ShutdownReport::default();
        }
        // The monitor cannot announce that it has gone, so it is polled.
        let began = Instant::now();
        let pause =
            || shield(|| task::sleep((began.elapsed() / 16).clamp(TEARDOWN_POLL, 50 * TEARDOWN_POLL)));
        let leftovers = loop {
            match scheduler.take_leftovers() {
                Some(leftovers) => break leftovers,
                None => pause(),
            }
        };
        // A task that is left may keep its thread, and with it the monitor, for any time.
        let deadline =
            Instant::now() + if leftovers.holding_threads { TEARDOWN_WAIT / 100 } else { TEARDOWN_WAIT };
        while !scheduler.is_gone() && Instant::now() < deadline {
            pause();
        }
        ShutdownReport {
            timed_out: leftovers.outlived_cancel,
            left: leftovers.left.into_iter().map(Task::new).collect(),
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.shut_down(Duration::ZERO);
    }
}

impl Handle {
    /// The runtime that [`spawn`](crate::spawn) would use here. Fails only if that is the default
    /// one, and it cannot start.
    pub fn current() -> io::Result<Self> {
        with_current(|scheduler| Self { scheduler: Arc::clone(scheduler) })
    }

    /// As [`spawn`](crate::spawn), in this runtime.
    #[track_caller]
    pub fn spawn<F, T>(&self, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        task::expect_spawned(JoinHandle::start(&self.scheduler, Job::owning(Location::caller(), None, f)))
    }

    /// What this runtime is doing.
    pub fn stats(&self) -> Stats {
        self.scheduler.stats()
    }

    /// As [`dump`](crate::dump), for this runtime.
    pub fn dump(&self) -> Dump {
        self.scheduler.dump()
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(self.handle.scheduler.config()).finish()
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(self.scheduler.config()).finish()
    }
}

impl panic::UnwindSafe for Handle {}
impl panic::RefUnwindSafe for Handle {}

/// What the caller's runtime is doing, or else the default one.
///
/// Asking starts nothing: if there is neither, [`Stats::runtime`] is `None` and every figure is zero. On a
/// thread outside a [`Runtime`] of your own, ask [that](Runtime::stats) or its [`Handle`].
///
/// ```
/// greenroom::spawn(|| {
///     let stats = greenroom::stats();
///     println!("{} tasks on {} threads", stats.tasks.alive, stats.threads.total);
/// }).join().unwrap();
/// ```
pub fn stats() -> Stats {
    running().map(|scheduler| scheduler.stats()).unwrap_or_default()
}

/// The caller's runtime, or else the default one if it has started.
pub(crate) fn running() -> Option<Arc<Scheduler>> {
    Scheduler::current().or_else(|| Some(Arc::clone(&DEFAULT.existing()?.0.get()?.handle.scheduler)))
}

/// Calls `f` with the caller's runtime, or else the default one.
#[inline]
pub(crate) fn with_current<R>(f: impl FnOnce(&Arc<Scheduler>) -> R) -> io::Result<R> {
    Active::with(|active| {
        let other;
        let scheduler = match active {
            Some(active) => active.scheduler(),
            None => {
                other = Scheduler::current();
                other.as_ref().map_or_else(|| default_scheduler(), Ok)?
            }
        };
        Ok(f(scheduler))
    })
}

/// With the lock that it is started under.
static DEFAULT: PerProcess<(OnceLock<Runtime>, Mutex<()>)> = PerProcess::new();

/// A start that fails is tried again by the next caller.
fn default_scheduler() -> io::Result<&'static Arc<Scheduler>> {
    let (default, starting) = DEFAULT.get();
    if default.get().is_none() {
        let _starting = starting.lock();
        if default.get().is_none() {
            _ = default.set(start_default()?);
            scheduler::end_process_with_main_thread();
        }
    }
    Ok(&default.wait().handle.scheduler)
}

/// It belongs to the whole process, so it must not take after the thread that happens to need it first.
fn start_default() -> io::Result<Runtime> {
    let Some(state) = MainThreadState::if_different() else { return Runtime::new() };
    let starter = thread::Builder::new().spawn(move || {
        state.apply();
        Runtime::new()
    });
    starter?.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}
