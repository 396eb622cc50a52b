//! Owning a runtime, and sharing it.

use crate::executor::{Executor, current_executor};
use crate::inspect::{self, Dump, Stats};
use crate::launch::{self, Settings};
use crate::record::{Options, TaskRecord};
use crate::task::{self, JoinHandle, Task};
use crate::time;
use crate::wait::cancel::shield;
use std::panic::{self, Location};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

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
    executor: Arc<dyn Executor>,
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
        Self::start(Settings::default())
    }

    pub(super) fn start(settings: Settings) -> io::Result<Self> {
        Ok(Self { handle: Handle { executor: launch::start(settings)? } })
    }

    /// Runs `f` as a task with an 8 MiB stack, and waits for it. A panic in `f` goes on from here.
    #[track_caller]
    pub fn block_on<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        let options = Options { name: Some("main".to_owned()), stack_size: Some(MAIN_STACK_SIZE) };
        // SAFETY: the shield keeps the join from unwinding, and the runtime cannot shut down and
        // abandon the task while it is borrowed. So the result is taken before this returns.
        let main = unsafe { TaskRecord::borrowing(Location::caller(), Some(Box::new(options)), f, |_| ()) };
        let main = task::expect_spawned(JoinHandle::start(&*self.handle.executor, main));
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
        let shared = self.handle.executor.shared();
        if shared.is_inherited()
            || !shared.begin_shutdown(timeout)
            || current_executor().is_some_and(|current| Arc::ptr_eq(&current, &self.handle.executor))
        {
            return ShutdownReport::default();
        }
        // The monitor cannot announce that it has gone, so it is polled.
        let began = time::now();
        let pause =
            || shield(|| task::sleep((time::since(began) / 16).clamp(TEARDOWN_POLL, 50 * TEARDOWN_POLL)));
        let leftovers = loop {
            let leftovers = shared.leftovers.lock().take();
            match leftovers {
                Some(leftovers) => break leftovers,
                None => pause(),
            }
        };
        // A task that is left may keep its thread, and with it the monitor, for any time.
        let deadline =
            time::now() + if leftovers.holding_threads { TEARDOWN_WAIT / 100 } else { TEARDOWN_WAIT };
        while !shared.is_gone() && time::now() < deadline {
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
        launch::with_executor(|executor| Self { executor: executor.share() })
    }

    /// As [`spawn`](crate::spawn), in this runtime.
    #[track_caller]
    pub fn spawn<F, T>(&self, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        task::expect_spawned(JoinHandle::start(
            &*self.executor,
            TaskRecord::owning(Location::caller(), None, f),
        ))
    }

    /// What this runtime is doing.
    pub fn stats(&self) -> Stats {
        inspect::stats(&*self.executor)
    }

    /// As [`dump`](crate::dump), for this runtime.
    pub fn dump(&self) -> Dump {
        inspect::dump(&*self.executor)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(&self.handle.executor.shared().config).finish()
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.executor.shared().config).finish()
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
    launch::running().map(|executor| inspect::stats(&*executor)).unwrap_or_default()
}
