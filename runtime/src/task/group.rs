//! Tasks that succeed or fail together.

use super::{JoinHandle, Task};
use crate::executor::Holding;
use crate::record::{Awaited, TaskRecord};
use crate::sys::Lock;
use crate::wait::Limit;
use crate::wait::cancel::{self, Inheritance};
use crate::wait::event::Event;
use crate::wait::permits::Permits;
use crate::{CancelToken, launch};
use slab::Slab;
use std::any::Any;
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Arc;
use std::time::Duration;
use std::{error, fmt};

/// Tasks that work towards one result, in the manner of Go's errgroup. The first error or panic
/// cancels the rest.
///
/// The tasks inherit the deadline and token of the code that made the group. Dropping the group
/// cancels them, and does not wait.
///
/// ```
/// use greenroom::task::{self, Group};
/// use std::{io, time::Duration};
///
/// let group = Group::with_limit(4);
/// group.spawn(|| Ok(task::sleep_cancellable(Duration::MAX)?));
/// group.spawn(|| Err(io::Error::other("the first error")));
/// assert_eq!(group.wait().unwrap_err().to_string(), "the first error");
/// ```
pub struct Group<E> {
    shared: Arc<Shared<E>>,
}

struct Shared<E> {
    inheritance: Inheritance,
    slots: Permits,
    state: Lock<State<E>>,
    emptied: Event,
}

struct State<E> {
    /// `None` only while a task is being made.
    members: Slab<Option<Task>>,
    error: Option<E>,
    panic: Option<Box<dyn Any + Send>>,
}

/// A task's place in its group, given up when the task ends or is dropped unstarted.
struct Member<E> {
    shared: Arc<Shared<E>>,
    key: usize,
    ran: bool,
}

/// The tasks that were still running when [`Group::wait_timeout`] gave up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unfinished {
    /// Each has a name, an id and a spawn site.
    pub tasks: Vec<Task>,
}

impl<E: Send + 'static> Group<E> {
    /// A group that runs any number of tasks at once.
    pub fn new() -> Self {
        Self::with_limit(usize::MAX)
    }

    /// A group that runs at most `limit` tasks at once.
    ///
    /// # Panics
    /// If `limit` is zero.
    pub fn with_limit(limit: usize) -> Self {
        assert!(limit > 0, "a group's limit must be at least 1");
        let state = Lock::new(State { members: Slab::new(), error: None, panic: None });
        let slots = Permits::new(limit.min(Permits::MAX));
        Self {
            shared: Arc::new(Shared {
                inheritance: Inheritance::from_caller(),
                slots,
                state,
                emptied: Event::new(),
            }),
        }
    }

    /// Spawns a task, after parking until the limit has room. After a failure it still runs, already
    /// cancelled; [`token`](Self::token) tells a loop when to stop spawning.
    #[track_caller]
    pub fn spawn(&self, f: impl FnOnce() -> Result<(), E> + Send + 'static) {
        self.start(super::Builder::new(), f);
    }

    /// As [`spawn`](Self::spawn), with a name for [`Unfinished`] to show.
    #[track_caller]
    pub fn spawn_named(&self, name: impl Into<String>, f: impl FnOnce() -> Result<(), E> + Send + 'static) {
        self.start(super::Builder::new().name(name.into()), f);
    }

    #[track_caller]
    fn start(&self, builder: super::Builder, f: impl FnOnce() -> Result<(), E> + Send + 'static) {
        let (site, shared) = (Location::caller(), &self.shared);
        // A runtime that is stopping may drop each member at once, so a loop of spawns would never wait.
        cancel::unwind_if_shutting_down();
        if !shared.slots.try_acquire(1) {
            shared.inheritance.passing_on_cancel(|| shared.slots.acquire(1, Awaited::Semaphore));
        }
        let key = shared.state.lock().members.insert(None);
        let member = Member { shared: Arc::clone(shared), key, ran: false };
        let started = builder.into_options().and_then(|options| {
            launch::with_executor(|executor| {
                let (task, outcome) = TaskRecord::owning(site, options, move || member.run(f));
                shared.state.lock().members[key] = Some(Task::new(Arc::clone(&task)));
                JoinHandle::start_owned(executor, (task, outcome))
            })?
        });
        super::expect_spawned(started);
    }

    /// Parks until every task has ended, and returns the first error. If the caller is cancelled
    /// meanwhile, so are the tasks.
    ///
    /// # Panics
    /// With the payload of the first task that panicked.
    pub fn wait(self) -> Result<(), E> {
        self.wait_within(Limit::NONE).unwrap_or_else(|_| unreachable!("the wait had no limit"))
    }

    /// As [`wait`](Self::wait), for at most `timeout`. Tasks that are left run on, and can be
    /// cancelled or waited for again. The first error is returned only once.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<Result<(), E>, Unfinished> {
        self.wait_within(Limit::after(timeout))
    }

    fn wait_within(&self, limit: Limit) -> Result<Result<(), E>, Unfinished> {
        let Shared { inheritance, state, emptied, .. } = &*self.shared;
        let (limit, mut timed_out) = (limit.on(Awaited::Group.at(&*self.shared)), false);
        let mut state = loop {
            let locked = state.lock();
            if locked.members.is_empty() {
                break locked;
            }
            if timed_out {
                return Err(Unfinished {
                    tasks: locked.members.iter().filter_map(|(_, task)| task.clone()).collect(),
                });
            }
            drop(locked);
            timed_out = inheritance
                .passing_on_cancel(|| emptied.wait_until(limit, || state.lock().members.is_empty()))
                .is_err();
        };
        let (error, panic) = (state.error.take(), state.panic.take());
        drop(state);
        if let Some(payload) = panic {
            cancel::unwind_if_shutting_down();
            panic::resume_unwind(payload);
        }
        Ok(error.map_or(Ok(()), Err))
    }
}

impl<E> Group<E> {
    /// Cancels every task, those spawned later too.
    pub fn cancel(&self) {
        self.token().cancel();
    }

    /// The token that the tasks run under.
    pub fn token(&self) -> &CancelToken {
        &self.shared.inheritance.token
    }
}

impl<E> Member<E> {
    fn run(mut self, f: impl FnOnce() -> Result<(), E>) {
        self.ran = true;
        match panic::catch_unwind(AssertUnwindSafe(|| {
            Holding::shared(&*self.shared).during(|| self.shared.inheritance.run(f))
        })) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.fail(error, |state| &mut state.error),
            Err(payload) => self.fail(payload, |state| &mut state.panic),
        }
    }

    /// Keeps `failure` if it is the first of its kind.
    fn fail<T>(&self, failure: T, slot: fn(&mut State<E>) -> &mut Option<T>) {
        let mut failure = Some(failure);
        let mut state = self.shared.state.lock();
        if slot(&mut state).is_none() {
            *slot(&mut state) = failure.take();
        }
        drop(state);
        self.shared.inheritance.token.cancel();
    }
}

impl<E> Drop for Member<E> {
    fn drop(&mut self) {
        if !self.ran {
            self.fail(Box::new(super::ShutDown) as _, |state| &mut state.panic);
        }
        let mut state = self.shared.state.lock();
        let (_task, emptied) = (state.members.remove(self.key), state.members.is_empty());
        drop(state);
        self.shared.slots.release(1);
        if emptied {
            self.shared.emptied.notify_all();
        }
    }
}

impl<E> Drop for Group<E> {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl<E: Send + 'static> Default for Group<E> {
    fn default() -> Self {
        Self::new()
    }
}

impl<E> fmt::Debug for Group<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let running = self.shared.state.lock().members.len();
        f.debug_struct("Group").field("running", &running).finish_non_exhaustive()
    }
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 10;
        write!(f, "{} unfinished:", self.tasks.len())?;
        self.tasks.iter().take(SHOWN).try_for_each(|task| write!(f, " {task};"))?;
        if self.tasks.len() > SHOWN { write!(f, " and {} more", self.tasks.len() - SHOWN) } else { Ok(()) }
    }
}

impl error::Error for Unfinished {}
