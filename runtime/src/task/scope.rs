//! Tasks that borrow.

use super::{Builder, JoinHandle, Task};
use crate::executor::Holding;
use crate::record::{Awaited, TaskRecord};
use crate::sys::Lock;
use crate::wait::Limit;
use crate::wait::cancel::{self, Inheritance, shield};
use crate::wait::event::Event;
use crate::{Cancelled, launch};
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

/// Spawns tasks that may borrow from outside [`scope`], as [`std::thread::Scope`].
pub struct Scope<'scope, 'env: 'scope> {
    shared: Arc<Shared>,
    inheritance: Inheritance,
    /// Both are invariant, so that neither can be shortened to let in a shorter borrow.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

struct Shared {
    children: Lock<Children>,
    changed: Event,
}

#[derive(Default)]
struct Children {
    running: usize,
    /// Failures, less those that `join` has returned. A join can be counted before its failure is.
    unseen_failures: isize,
}

/// The right to wait for a scoped task and take its result.
pub struct ScopedJoinHandle<'scope, T> {
    handle: JoinHandle<T>,
    shared: &'scope Shared,
}

/// Runs `f`, which can spawn tasks that borrow local variables, and waits until all have ended.
///
/// The tasks inherit the caller's deadline, and are cancelled when it is. Neither that nor a panic
/// nor a shutdown makes `scope` return before they have ended.
///
/// ```
/// let mut halves = [vec![3, 1, 2], vec![9, 8, 7]];
/// greenroom::scope(|scope| {
///     for half in &mut halves {
///         scope.spawn(|| half.sort());
///     }
/// });
/// assert_eq!(halves, [[1, 2, 3], [7, 8, 9]]);
/// ```
///
/// A borrow must outlive the scope:
///
/// ```compile_fail,E0373
/// greenroom::scope(|scope| {
///     let local = 1;
///     scope.spawn(|| local + 1);
/// });
/// ```
///
/// # Panics
/// If `f` panics, or a task does and was not joined.
#[track_caller]
pub fn scope<'env, F, T>(f: F) -> T
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
{
    let shared = Arc::new(Shared { children: Lock::default(), changed: Event::new() });
    let scope = Scope { shared, inheritance: Inheritance::from_caller(), lifetimes: PhantomData };
    let result = scope.inheritance.passing_on_cancel(|| {
        let result = panic::catch_unwind(AssertUnwindSafe(|| f(&scope)));
        shield(|| scope.shared.wait_for_children());
        result
    });
    let value = result.unwrap_or_else(|payload| panic::resume_unwind(payload));
    if scope.shared.children.lock().unseen_failures > 0 {
        cancel::unwind_if_shutting_down();
        panic!("a scoped task panicked");
    }
    value
}

impl Shared {
    fn wait_for_children(&self) {
        _ = self
            .changed
            .wait_until(Limit::NONE.on(Awaited::Scope.at(self)), || self.children.lock().running == 0);
    }

    fn child_ended(&self, failed: bool) {
        let mut children = self.children.lock();
        children.running -= 1;
        children.unseen_failures += isize::from(failed);
        let last = children.running == 0;
        drop(children);
        if last {
            self.changed.notify_one();
        }
    }
}

impl<'scope> Scope<'scope, '_> {
    /// As [`spawn`](super::spawn), for a task that may borrow whatever outlives the scope.
    #[track_caller]
    pub fn spawn<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        super::expect_spawned(Builder::new().spawn_scoped(self, f))
    }

    /// Cancels every task of this scope, those spawned later too. The scope's own code runs on.
    pub fn cancel(&self) {
        self.inheritance.token.cancel();
    }
}

impl Builder {
    /// As [`Scope::spawn`], with these settings and the errors of [`spawn`](Self::spawn).
    #[track_caller]
    pub fn spawn_scoped<'scope, F, T>(
        self,
        scope: &'scope Scope<'scope, '_>,
        f: F,
    ) -> io::Result<ScopedJoinHandle<'scope, T>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let (site, options) = (Location::caller(), self.into_options()?);
        launch::with_executor(|executor| {
            let shared = Arc::clone(&scope.shared);
            let main = move || Holding::shared(&*scope.shared).during(|| scope.inheritance.run(f));
            // SAFETY: `scope` returns only after the epilogue of each child that it has counted. The
            // outcome borrows `'scope`, so it is dropped before that or never.
            let task = unsafe {
                TaskRecord::borrowing(site, options, main, move |failed| shared.child_ended(failed))
            };
            scope.shared.children.lock().running += 1;
            // The caller is told of a task that could not start, so it does not also fail the scope.
            let handle = JoinHandle::start_owned(executor, task)
                .inspect_err(|_| scope.shared.children.lock().unseen_failures -= 1)?;
            Ok(ScopedJoinHandle { handle, shared: &scope.shared })
        })?
    }
}

impl<T> ScopedJoinHandle<'_, T> {
    /// As [`JoinHandle::join`]. A panic that this returns does not also fail the scope.
    pub fn join(self) -> thread::Result<T> {
        self.handle.join().inspect_err(|_| self.shared.children.lock().unseen_failures -= 1)
    }

    /// As [`JoinHandle::wait_timeout`].
    #[must_use]
    pub fn wait_timeout(&mut self, timeout: Duration) -> bool {
        self.handle.wait_timeout(timeout)
    }

    /// As [`JoinHandle::wait_cancellable`].
    pub fn wait_cancellable(&mut self) -> Result<(), Cancelled> {
        self.handle.wait_cancellable()
    }

    /// As [`JoinHandle::cancel`].
    pub fn cancel(&self) {
        self.handle.cancel();
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.handle.is_finished()
    }

    /// The task.
    pub fn task(&self) -> &Task {
        self.handle.task()
    }

    /// The same as [`task`](Self::task), under std's name.
    pub fn thread(&self) -> &Task {
        self.task()
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let running = self.shared.children.lock().running;
        f.debug_struct("Scope").field("running", &running).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScopedJoinHandle").field(self.task()).finish()
    }
}
