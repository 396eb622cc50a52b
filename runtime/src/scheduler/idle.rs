//! Idle processors, resting workers, and the protocol that brings them together when work arrives.
//!
//! The promise: no task stays queued while a processor is idle and nobody is looking. A worker that
//! looks through other processors' queues is **searching**. Two sides race:
//!
//! | Whoever queues a task | A worker that stops searching, or gives up its processor |
//! |---|---|
//! | 1. pushes it | 1. lowers `searching`, or raises `idle_processors` |
//! | 2. reads both counts, and summons a worker if one is wanted | 2. looks at every queue, and summons one (often itself) if any has work |
//!
//! One of them must see the other's first step. For a processor's queue, its lock decides: if the
//! look comes after the push it finds the task, and if before, the pusher's reads come after the
//! counts changed. For the injectors, the fence in `Scheduler::notify_globally` pairs with the one
//! in `Scheduler::has_work`.
//!
//! Two things are left to the monitor, which is awake whenever a processor is busy: a task in a
//! next-task slot behind one that runs long, and an empty seat at the netpoller.

use crate::sys::facade::AtomicUsize;
use crate::sys::futex::Parker;
use crate::sys::thread::KernelThread;
use crate::sys::{Lock, LockGuard};
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::time::{Duration, Instant};

/// A worker as other threads see it.
pub(super) struct Seat {
    pub thread: KernelThread,
    pub parker: Parker,
    /// Set by the monitor when it takes the worker's processor from unannounced code.
    pub stray: AtomicCell<Option<Stray>>,
    /// Written only under `Idle::state`.
    order: Lock<Option<Order>>,
}

/// What a worker that lost its processor unawares is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stray {
    Blocked,
    Computing,
}

#[derive(Clone, Copy)]
pub(super) enum Order {
    /// Take this processor. The worker already counts as searching.
    Search(usize),
    Leave,
}

/// Where a resting worker waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Post {
    Asleep,
    /// In the netpoller. One worker at a time has this post.
    Polling,
}

/// Whom to rouse for a processor that has been taken off the idle list.
pub(super) enum Summons {
    Sleeper(Arc<Seat>),
    Poller,
    NewThread(usize),
}

impl Seat {
    pub(super) fn for_this_thread() -> Arc<Self> {
        let thread = KernelThread::current();
        Arc::new(Self {
            thread,
            parker: Parker::default(),
            stray: AtomicCell::new(None),
            order: Lock::new(None),
        })
    }

    pub(super) fn take_order(&self) -> Option<Order> {
        self.order.lock().take()
    }
}

pub(super) struct Idle {
    /// Mirrors `State::processors`.
    idle_processors: AtomicUsize,
    searching: AtomicUsize,
    total: usize,
    state: CachePadded<Lock<State>>,
    pub monitor: Parker,
}

#[derive(Default)]
struct State {
    processors: Vec<usize>,
    /// Newest last, so that the oldest stay unused and can leave.
    sleepers: VecDeque<(Arc<Seat>, Instant)>,
    /// Keeps its post until it is back from the kernel, even with an order: a successor could take
    /// the interrupt that was meant for it.
    poller: Option<Arc<Seat>>,
    monitor_dormant: bool,
    /// Something has happened since the monitor began its current look.
    has_news: bool,
    stopped: bool,
}

/// Holds the lock, so that a worker is never between posts when someone counts who is free.
pub(super) struct Roster<'a> {
    idle: &'a Idle,
    state: LockGuard<'a, State>,
    /// Declared last, so that it acts after the lock is released.
    alarm: MonitorAlarm<'a>,
}

struct MonitorAlarm<'a>(Option<&'a Parker>);

impl Drop for MonitorAlarm<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Parker::unpark);
    }
}

impl Idle {
    /// Each processor starts with a searching worker.
    pub(super) fn new(processors: usize) -> Self {
        Self {
            idle_processors: 0.into(),
            searching: processors.into(),
            total: processors,
            state: CachePadded::default(),
            monitor: Parker::default(),
        }
    }

    pub(super) fn roster(&self) -> Roster<'_> {
        Roster { idle: self, state: self.state.lock(), alarm: MonitorAlarm(None) }
    }

    #[inline]
    pub(super) fn processors(&self) -> usize {
        self.idle_processors.load(SeqCst)
    }

    #[inline]
    pub(super) fn wants_searcher(&self) -> bool {
        self.processors() > 0 && self.searching.load(SeqCst) == 0
    }

    /// Refuses once half the busy processors search, or if there is no other to steal from.
    pub(super) fn try_begin_search(&self) -> bool {
        let busy = self.total - self.processors();
        let allowed = busy > 1 && 2 * self.searching.load(SeqCst) < busy;
        if allowed {
            self.searching.fetch_add(1, SeqCst);
        }
        allowed
    }

    pub(super) fn end_search(&self) {
        self.searching.fetch_sub(1, SeqCst);
    }
}

impl Roster<'_> {
    pub(super) fn put_processor(&mut self, processor: usize) {
        self.state.has_news = true;
        self.state.processors.push(processor);
        self.idle.idle_processors.store(self.state.processors.len(), SeqCst);
    }

    pub(super) fn take_processor(&mut self) -> Option<usize> {
        if self.state.stopped {
            return None;
        }
        let processor = self.state.processors.pop()?;
        self.idle.idle_processors.store(self.state.processors.len(), SeqCst);
        self.rouse_monitor();
        Some(processor)
    }

    /// Assigns an idle processor to a worker, which then counts as searching.
    pub(super) fn summon(&mut self) -> Option<Summons> {
        let processor = self.take_processor()?;
        self.idle.searching.fetch_add(1, SeqCst);
        let order = Some(Order::Search(processor));
        if let Some((sleeper, _)) = self.state.sleepers.pop_back() {
            *sleeper.order.lock() = order;
            return Some(Summons::Sleeper(sleeper));
        }
        match self.state.poller.as_ref().map(|poller| poller.order.lock()) {
            Some(mut pending) if pending.is_none() => {
                *pending = order;
                Some(Summons::Poller)
            }
            _ => Some(Summons::NewThread(processor)),
        }
    }

    /// Gives a worker without a processor its post, or none if the runtime has stopped. `extra_stay` is
    /// added to its keep-alive.
    pub(super) fn enlist(&mut self, seat: &Arc<Seat>, extra_stay: Duration) -> Option<Post> {
        if self.state.stopped {
            return None;
        }
        // While every processor is busy they poll for themselves, which saves a wake for each event.
        let post = if self.state.poller.is_none() && !self.state.processors.is_empty() {
            self.state.poller = Some(Arc::clone(seat));
            Post::Polling
        } else {
            self.state.sleepers.push_back((Arc::clone(seat), Instant::now() + extra_stay));
            Post::Asleep
        };
        if self.has_spare_worker() {
            self.rouse_monitor();
        }
        Some(post)
    }

    pub(super) fn leave_poller(&mut self) {
        self.state.poller = None;
    }

    pub(super) fn poller(&self) -> Option<Arc<Seat>> {
        self.state.poller.clone()
    }

    pub(super) fn has_poller(&self) -> bool {
        self.state.poller.is_some()
    }

    pub(super) fn resting(&self) -> usize {
        self.state.sleepers.len() + usize::from(self.has_poller())
    }

    pub(super) fn has_spare_worker(&self) -> bool {
        self.resting() > self.state.processors.len()
    }

    /// When the longest-resting spare worker's keep-alive ends.
    pub(super) fn next_dismissal(&self, keep_alive: Duration) -> Option<Instant> {
        let (_, since) = self.state.sleepers.front().filter(|_| self.has_spare_worker())?;
        since.checked_add(keep_alive)
    }

    /// Orders the longest-resting sleeper to leave. The caller unparks it.
    pub(super) fn dismiss(&mut self) -> Option<Arc<Seat>> {
        let (sleeper, _) = self.state.sleepers.pop_front()?;
        *sleeper.order.lock() = Some(Order::Leave);
        Some(sleeper)
    }

    /// From now on no processor is given out and no worker rests.
    pub(super) fn stop(&mut self) {
        self.state.stopped = true;
    }

    pub(super) fn monitor_begins_look(&mut self) {
        (self.state.monitor_dormant, self.state.has_news) = (false, false);
    }

    /// Lets the monitor stop ticking if no processor is busy and what it has just seen still holds.
    pub(super) fn let_monitor_sleep(&mut self) -> bool {
        self.state.monitor_dormant = !self.state.has_news && self.state.processors.len() == self.idle.total;
        self.state.monitor_dormant
    }

    /// Makes sure that the monitor looks again, at its usual pace.
    pub(super) fn rouse_monitor(&mut self) {
        self.state.has_news = true;
        if std::mem::take(&mut self.state.monitor_dormant) {
            self.alarm.0 = Some(&self.idle.monitor);
        }
    }
}
