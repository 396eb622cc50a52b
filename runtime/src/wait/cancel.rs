//! The deadline and the cancellation that a task carries, and that every cancellable wait obeys.
//!
//! They live in a thread-local, which a task has to itself. So they work on plain threads too.

use super::token::{CancelToken, Subscription};
use super::{Waiter, earlier};
use crate::executor::{Current, Phase};
use crate::record::{ShutDown, Signal, TaskRecord};
use crate::sys::Defer;
use crate::time;
use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};
use std::{error, fmt, io, panic, thread};

thread_local! {
    static CARRIED: Cell<Carried> = const { Cell::new(Carried::NOTHING) };
    /// Always empty between tasks, so it needs no destructor. Counts only while `has_token` is set.
    static TOKEN: RefCell<ManuallyDrop<Option<Attached>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

#[derive(Clone, Copy)]
struct Carried {
    deadline: Option<Instant>,
    has_token: bool,
    shield: Shield,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shield {
    None,
    /// What a task inherits from a `Full` one. Its own `JoinHandle::cancel` still reaches it.
    FromShutdown,
    /// Hides `JoinHandle::cancel` and the runtime's shutdown.
    Full,
    /// The same, inside a blocking call. Tasks do not inherit it.
    BlockingCall,
}

impl Shield {
    #[inline]
    fn hides_cancel(self) -> bool {
        matches!(self, Self::Full | Self::BlockingCall)
    }
}

impl Carried {
    const NOTHING: Self = Self { deadline: None, has_token: false, shield: Shield::None };

    #[inline]
    fn during<R>(self, f: impl FnOnce() -> R) -> R {
        let outer = self.take_on();
        let _restore = Defer(|| _ = outer.take_on());
        f()
    }

    /// Returns what was carried before.
    #[inline]
    fn take_on(self) -> Self {
        let before = CARRIED.replace(self);
        if before.deadline != self.deadline {
            Current::with(|current| current.map(|current| current.note_deadline(self.deadline)));
        }
        before
    }
}

struct Attached {
    token: CancelToken,
    /// Made at the first park, so that code which never waits does not touch a shared token.
    subscription: Option<Subscription>,
}

/// Why a wait ended early.
///
/// An I/O call returns it inside an [`io::Error`], of kind [`TimedOut`](io::ErrorKind::TimedOut)
/// for a deadline and [`Other`](io::ErrorKind::Other) otherwise. [`Cancelled::of`] finds it there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cancelled {
    /// The deadline of [`with_timeout`] or [`with_deadline`] passed.
    Deadline,
    /// The task, or a [`CancelToken`] that it runs under, was cancelled.
    Requested,
    /// The runtime is shutting down.
    Shutdown,
}

impl Cancelled {
    /// The cancellation that caused `error`, if one did.
    pub fn of(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deadline => "the task's deadline passed",
            Self::Requested => "the task was cancelled",
            Self::Shutdown => "the runtime is shutting down",
        })
    }
}

impl error::Error for Cancelled {}

impl From<Cancelled> for io::Error {
    fn from(cancelled: Cancelled) -> Self {
        // Never `Interrupted`, which `read_exact` and `write_all` would retry.
        let kind =
            if cancelled == Cancelled::Deadline { io::ErrorKind::TimedOut } else { io::ErrorKind::Other };
        Self::new(kind, cancelled)
    }
}

/// Runs `f` with a deadline `timeout` from now. See [`with_deadline`].
///
/// ```
/// use greenroom::net::TcpListener;
/// use std::{io::ErrorKind, time::Duration};
///
/// let listener = TcpListener::bind("127.0.0.1:0")?;
/// let accepted = greenroom::with_timeout(Duration::from_millis(10), || listener.accept());
/// assert_eq!(accepted.unwrap_err().kind(), ErrorKind::TimedOut);
/// # std::io::Result::Ok(())
/// ```
#[inline]
pub fn with_timeout<R>(timeout: Duration, f: impl FnOnce() -> R) -> R {
    with_optional_deadline(time::now().checked_add(timeout), f)
}

/// Runs `f` with a deadline, after which every cancellable wait inside it fails with
/// [`Cancelled::Deadline`], however deep in a library it is. Of nested deadlines the earliest holds.
///
/// Waits on sockets, pipes, terminals, standard input, name look-ups and child processes, and the functions
/// named `…_cancellable`, are cancellable. A task that is a second past its deadline in any other wait is
/// [reported](crate::diagnostics::StallKind::PastDeadline).
///
/// Tasks that [`scope`] starts inherit the deadline; those that [`spawn`] starts do not.
///
/// [`scope`]: crate::scope
/// [`spawn`]: crate::spawn
#[inline]
pub fn with_deadline<R>(deadline: Instant, f: impl FnOnce() -> R) -> R {
    with_optional_deadline(Some(deadline), f)
}

#[inline]
fn with_optional_deadline<R>(deadline: Option<Instant>, f: impl FnOnce() -> R) -> R {
    let outer = CARRIED.get();
    Carried { deadline: earlier(outer.deadline, deadline), ..outer }.during(f)
}

/// Runs `f` out of reach of every deadline and cancellation outside it, so that clean-up can wait.
///
/// A runtime's shutdown does not unwind it either, but only waits for it for a short grace. A
/// deadline or token set inside `f` works as usual.
#[inline]
pub fn shield<R>(f: impl FnOnce() -> R) -> R {
    Carried { shield: Shield::Full, ..Carried::NOTHING }.during(f)
}

#[inline]
pub(crate) fn shield_blocking_call<R>(f: impl FnOnce() -> R) -> R {
    Carried { shield: Shield::BlockingCall, ..Carried::NOTHING }.during(f)
}

/// The deadline that the task carries, for code that has to pass it on.
pub fn current_deadline() -> Option<Instant> {
    CARRIED.get().deadline
}

/// Fails if the task has been cancelled or its deadline has passed. For loops that never wait.
#[inline]
pub fn check_cancelled() -> Result<(), Cancelled> {
    check().map(drop)
}

impl CancelToken {
    /// Runs `f` so that, once this token is cancelled, every cancellable wait inside it fails with
    /// [`Cancelled::Requested`]. Tokens and deadlines from further out still apply.
    ///
    /// ```
    /// use greenroom::{CancelToken, Cancelled, task};
    /// use std::time::Duration;
    ///
    /// let token = CancelToken::new();
    /// let sleeper = greenroom::spawn({
    ///     let token = token.clone();
    ///     move || token.run(|| task::sleep_cancellable(Duration::MAX))
    /// });
    /// token.cancel();
    /// assert_eq!(sleeper.join().unwrap(), Err(Cancelled::Requested));
    /// ```
    pub fn run<R>(&self, f: impl FnOnce() -> R) -> R {
        let token = current_token().map_or_else(|| self.clone(), |outer| Self::below([outer, self.clone()]));
        let swap = |attached| TOKEN.with_borrow_mut(|slot| mem::replace(&mut **slot, attached));
        let mut outer = swap(Some(Attached { token, subscription: None }));
        let _restore = Defer(|| drop(swap(outer.take())));
        Carried { has_token: true, ..CARRIED.get() }.during(f)
    }
}

/// A task's deadline and cancellation, for tasks that work on its behalf.
#[derive(Clone)]
pub(crate) struct Inheritance {
    carried: Carried,
    /// Below the task's own token. Cancelling it reaches the heirs alone.
    pub token: CancelToken,
}

impl Inheritance {
    pub(crate) fn from_caller() -> Self {
        Self { carried: CARRIED.get(), token: CancelToken::below(current_token()) }
    }

    /// Runs an heir, at the start of its task.
    pub(crate) fn run<R>(&self, f: impl FnOnce() -> R) -> R {
        let shield = if matches!(self.carried.shield, Shield::Full | Shield::FromShutdown) {
            Shield::FromShutdown
        } else {
            Shield::None
        };
        Carried { has_token: false, shield, ..self.carried }.during(|| self.token.run(f))
    }

    /// Runs `f` in the task that is inherited from, and meanwhile passes on its `JoinHandle::cancel`.
    pub(crate) fn passing_on_cancel<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Relay {
            task: Arc<TaskRecord>,
            token: CancelToken,
            next: Waker,
        }
        impl Wake for Relay {
            fn wake(self: Arc<Self>) {
                if self.task.has(Signal::Cancelled) {
                    self.token.cancel();
                }
                self.next.wake_by_ref();
            }
        }

        Current::with(|current| {
            let Some(current) = current.filter(|_| !CARRIED.get().shield.hides_cancel()) else { return f() };
            let task = current.task();
            let mut outer = task.listener();
            let next = outer.clone().unwrap_or_else(|| current.waker());
            task.listen(Some(
                Arc::new(Relay { task: current.shared_task(), token: self.token.clone(), next }).into(),
            ));
            let _restore = Defer(|| drop(task.listen(outer.take())));
            if task.has(Signal::Cancelled) {
                self.token.cancel();
            }
            f()
        })
    }
}

fn with_attached<R>(f: impl FnOnce(&mut Attached) -> R) -> Option<R> {
    CARRIED.get().has_token.then(|| TOKEN.with_borrow_mut(|attached| attached.as_mut().map(f)))?
}

pub(crate) fn current_token() -> Option<CancelToken> {
    with_attached(|attached| attached.token.clone())
}

/// Fails, after letting others run, if the caller is cancelled. Otherwise returns its deadline.
#[inline]
pub(crate) fn check() -> Result<Option<Instant>, Cancelled> {
    let carried = CARRIED.get();
    let from_outside = |current: &Current<'_>| {
        if carried.shield == Shield::None && current.phase() != Phase::Running {
            return Some(Cancelled::Shutdown);
        }
        current.task().has(Signal::Cancelled).then_some(Cancelled::Requested)
    };
    let cause =
        Current::with(|current| current.filter(|_| !carried.shield.hides_cancel()).and_then(from_outside))
            .or_else(|| {
                with_attached(|attached| attached.token.is_cancelled())?.then_some(Cancelled::Requested)
            })
            .or_else(|| (carried.deadline? <= time::now()).then_some(Cancelled::Deadline));
    cause.map_or(Ok(carried.deadline), |cause| Err(deliver(cause)))
}

#[cold]
fn deliver(cause: Cancelled) -> Cancelled {
    let ignored_before = |current: &Current<'_>| current.task().raise(Signal::WarnedOfShutdown);
    if cause == Cancelled::Shutdown && Current::with(|current| current.is_some_and(ignored_before)) {
        unwind_if_shutting_down();
    }
    // A loop that ignores the error must not keep its processor.
    super::make_way();
    cause
}

/// Has cancellation wake `waiter`. Check for it afterwards.
#[inline]
pub(super) fn subscribe(waiter: &Waiter) {
    if !CARRIED.get().shield.hides_cancel() {
        Current::with(|current| {
            current.inspect(|current| current.task().ensure_listener(|| current.waker())).map(drop)
        });
    }
    with_attached(|Attached { token, subscription }| {
        subscription.get_or_insert_with(|| token.subscribe(waiter.waker()));
    });
}

/// Ends the task with an ordinary unwind if its runtime has stopped waiting for it to return.
#[inline(always)]
pub(crate) fn unwind_if_shutting_down() {
    #[cold]
    fn unwind() {
        if cfg!(panic = "unwind") && CARRIED.get().shield == Shield::None && !thread::panicking() {
            Current::with(|current| current.map(Current::begin_unwind));
            panic::resume_unwind(Box::new(ShutDown));
        }
    }
    if Current::with(|current| current.is_some_and(|current| current.phase() >= Phase::Unwinding)) {
        unwind();
    }
}
