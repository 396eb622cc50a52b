//! Idle processors, resting workers, and the protocol that brings them together when work arrives.
//!
//! The promise: no task stays queued while a processor is idle and nobody is looking. A worker that
//! looks through other processors' queues is **searching**. Two sides race:
//!
//! | Whoever queues a task | A worker that stops searching, or gives up its processor |
//! |---|---|
//! | 1. pushes it | 1. lowers `searching`, or raises `idle` |
//! | 2. reads both counts, and summons a worker if one is wanted | 2. looks at the queues, and summons one (often itself) if any has work |
//!
//! One of them must see the other's first step: the fences in `Scheduler::notify` and `notify_from` pair with the
//! one in `notify_if_work_waits`. Both pass over a processor that is **watched**. A searcher has found its tasks not
//! worth moving, and sleeps for a moment; then it searches again, and so takes the second side.
//!
//! Three things are left to the monitor, which is awake whenever a processor is busy: a woken task in the slot
//! behind one that runs long, a poller that nobody waits in, and a busy processor's tasks while no core is free.

use crate::policy::retake::Stuck;
use crate::policy::tuning::SHARD_SIZE;
use crate::sys::facade::AtomicUsize;
use crate::sys::thread::KernelThread;
use crate::sys::{Lock, LockGuard};
use crate::time::{self, Parker};
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

/// A worker as other threads see it.
pub(super) struct WorkerHandle {
    pub thread: KernelThread,
    pub parker: Parker,
    /// Set by the monitor when it takes the worker's processor from a task that has not announced a call.
    pub stuck: AtomicCell<Option<Stuck>>,
    /// Written only under the lock of the list that the worker rests in.
    assignment: Lock<Option<Assignment>>,
}

#[derive(Clone, Copy)]
pub(super) enum Assignment {
    /// Take this processor. The worker already counts as searching.
    Search(usize),
    Exit,
}

/// Where a worker without a processor waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rest {
    Asleep,
    /// In its shard's poller, which one worker at a time may be.
    Polling,
}

impl WorkerHandle {
    pub(super) fn new(thread: KernelThread) -> Arc<Self> {
        let (parker, stuck, assignment) = Default::default();
        Arc::new(Self { thread, parker, stuck, assignment })
    }

    pub(super) fn take_assignment(&self) -> Option<Assignment> {
        self.assignment.lock().take()
    }
}

pub(super) fn shard_of(processor: usize) -> usize {
    processor / SHARD_SIZE
}

fn bit(processor: usize) -> usize {
    1 << (processor % SHARD_SIZE)
}

pub(super) struct Idle {
    /// The sum over the shards.
    idle: AtomicUsize,
    searching: AtomicUsize,
    /// Workers that sleep with a processor.
    watching: AtomicUsize,
    total: usize,
    shards: Box<[CachePadded<Shard>]>,
}

#[derive(Default)]
struct Shard {
    /// A bit for each of `List::processors`.
    idle: AtomicUsize,
    /// A bit for each processor that may have tasks: it is in use, or was left with some.
    occupied: AtomicUsize,
    list: Lock<List>,
}

#[derive(Default)]
struct List {
    processors: Vec<usize>,
    /// With the start of their keep-alive. Newest last, so that the oldest stay unused and can exit.
    sleepers: VecDeque<(Arc<WorkerHandle>, Instant)>,
    /// It stays here until it is back from the kernel, even with an assignment: a successor could take the
    /// interrupt that was meant for it.
    polling: Option<Arc<WorkerHandle>>,
    stopped: bool,
}

/// A shard's idle processors and resting workers, locked.
pub(super) struct IdleList<'a> {
    idle: &'a Idle,
    shard: &'a Shard,
    list: LockGuard<'a, List>,
}

impl Idle {
    /// Each processor starts with a searching worker.
    pub(super) fn new(processors: usize) -> Self {
        let shard = |index: usize| {
            let members = (processors - index * SHARD_SIZE).min(SHARD_SIZE);
            Shard { occupied: ((1_usize << members) - 1).into(), ..Shard::default() }.into()
        };
        let shards = (0..processors.div_ceil(SHARD_SIZE)).map(shard).collect();
        Self { idle: 0.into(), searching: processors.into(), watching: 0.into(), total: processors, shards }
    }

    pub(super) fn list(&self, shard: usize) -> IdleList<'_> {
        let shard = &self.shards[shard];
        IdleList { idle: self, shard, list: shard.list.lock() }
    }

    pub(super) fn shards(&self) -> Range<usize> {
        0..self.shards.len()
    }

    /// Every shard, beginning with `first`.
    pub(super) fn shards_from(&self, first: usize) -> impl Iterator<Item = usize> + use<> {
        (first..self.shards.len()).chain(0..first)
    }

    pub(super) fn members(&self, shard: usize) -> Range<usize> {
        shard * SHARD_SIZE..self.total.min((shard + 1) * SHARD_SIZE)
    }

    #[inline]
    pub(super) fn processors(&self) -> usize {
        self.idle.load(SeqCst)
    }

    /// How many processors have a worker that wants a core.
    pub(super) fn awake(&self) -> usize {
        self.total.saturating_sub(self.processors() + self.watching.load(Relaxed))
    }

    pub(super) fn during_watch(&self, sleep: impl FnOnce()) {
        self.watching.fetch_add(1, Relaxed);
        sleep();
        self.watching.fetch_sub(1, Relaxed);
    }

    pub(super) fn has_processor_in(&self, shard: usize) -> bool {
        self.shards[shard].idle.load(SeqCst) != 0
    }

    pub(super) fn is_idle(&self, processor: usize) -> bool {
        self.shards[shard_of(processor)].idle.load(SeqCst) & bit(processor) != 0
    }

    /// The processors that may have tasks, in an order that follows from `seed`.
    pub(super) fn occupied(&self, seed: usize) -> impl Iterator<Item = usize> {
        self.shards_from(seed / SHARD_SIZE % self.shards.len()).flat_map(move |shard| {
            let bits = self.shards[shard].occupied.load(SeqCst);
            let members =
                (0..if bits == 0 { 0 } else { SHARD_SIZE }).map(move |step| (seed + step) % SHARD_SIZE);
            members
                .filter(move |member| bits >> member & 1 != 0)
                .map(move |member| shard * SHARD_SIZE + member)
        })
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
            self.begin_search();
        }
        allowed
    }

    pub(super) fn begin_search(&self) {
        self.searching.fetch_add(1, SeqCst);
    }

    pub(super) fn end_search(&self) {
        self.searching.fetch_sub(1, SeqCst);
    }

    /// Every list at once, so that no worker is counted twice or missed. For the monitor and diagnostics.
    pub(super) fn all_lists(&self) -> Vec<IdleList<'_>> {
        self.shards().map(|shard| self.list(shard)).collect()
    }
}

impl IdleList<'_> {
    pub(super) fn put_processor(&mut self, processor: usize, has_tasks: bool) {
        if !has_tasks {
            self.shard.occupied.fetch_and(!bit(processor), SeqCst);
        }
        self.list.processors.push(processor);
        self.shard.idle.fetch_or(bit(processor), SeqCst);
        self.idle.idle.fetch_add(1, SeqCst);
    }

    pub(super) fn take_processor(&mut self) -> Option<usize> {
        let processor = if self.list.stopped { None } else { self.list.processors.pop() }?;
        self.shard.occupied.fetch_or(bit(processor), SeqCst);
        self.shard.idle.fetch_and(!bit(processor), SeqCst);
        self.idle.idle.fetch_sub(1, SeqCst);
        Some(processor)
    }

    /// Gives the newest sleeper a processor. The caller unparks it.
    pub(super) fn assign_sleeper(&mut self, processor: usize) -> Option<Arc<WorkerHandle>> {
        let (sleeper, _) = self.list.sleepers.pop_back()?;
        *sleeper.assignment.lock() = Some(Assignment::Search(processor));
        Some(sleeper)
    }

    /// Gives the polling worker a processor, if it has none yet. The caller interrupts it.
    pub(super) fn assign_polling(&mut self, processor: usize) -> bool {
        let assignment = self.list.polling.as_ref().map(|polling| polling.assignment.lock());
        let unassigned = assignment.filter(|assignment| assignment.is_none());
        unassigned.map(|mut assignment| *assignment = Some(Assignment::Search(processor))).is_some()
    }

    /// Lists a worker as resting, unless the runtime has stopped. `extra_stay` is added to its keep-alive.
    pub(super) fn add_worker(&mut self, worker: &Arc<WorkerHandle>, extra_stay: Duration) -> Option<Rest> {
        if self.list.stopped {
            return None;
        }
        // While every processor is busy they poll for themselves, which saves a wake for each event.
        if self.list.polling.is_none() && !self.list.processors.is_empty() {
            self.list.polling = Some(Arc::clone(worker));
            return Some(Rest::Polling);
        }
        self.list.sleepers.push_back((Arc::clone(worker), time::now() + extra_stay));
        Some(Rest::Asleep)
    }

    pub(super) fn end_polling(&mut self) {
        self.list.polling = None;
    }

    pub(super) fn polling(&self) -> Option<&Arc<WorkerHandle>> {
        self.list.polling.as_ref()
    }

    pub(super) fn resting(&self) -> usize {
        self.list.sleepers.len() + usize::from(self.list.polling.is_some())
    }

    /// When the keep-alive of its longest sleeper began.
    pub(super) fn oldest_sleep(&self) -> Option<Instant> {
        self.list.sleepers.front().map(|(_, since)| *since)
    }

    /// Tells the longest sleeper to exit. The caller unparks it.
    pub(super) fn dismiss(&mut self) -> Option<Arc<WorkerHandle>> {
        let (sleeper, _) = self.list.sleepers.pop_front()?;
        *sleeper.assignment.lock() = Some(Assignment::Exit);
        Some(sleeper)
    }

    /// From now on no processor is given out and no worker rests.
    pub(super) fn stop(&mut self) {
        self.list.stopped = true;
    }
}

/// Whether more workers rest than the idle processors need.
pub(super) fn has_spare_worker(lists: &[IdleList<'_>]) -> bool {
    lists.iter().map(IdleList::resting).sum::<usize>()
        > lists.iter().map(|list| list.list.processors.len()).sum()
}
