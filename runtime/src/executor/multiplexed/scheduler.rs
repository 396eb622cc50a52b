//! What the workers and the monitor share, and how work reaches a worker from any thread.

use super::idle::{Idle, shard_of};
use super::pool::Pool;
use super::processor::{Processor, State};
use super::stackless::Stackless;
use crate::executor::base::{Config, Home, Phase, Ready, Registry, Role, Runnable, Shared};
use crate::policy::Line;
use crate::record::trace::{self, TraceEvent};
use crate::record::{Fate, Site};
use crate::sys::facade::{Injector, fence};
use crate::sys::thread::KernelThread;
use crate::sys::{Lock, LockGuard};
use crate::time;
use crossbeam_deque::Steal;
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use greenroom_netpoll::Poller;
use std::collections::HashMap;
use std::iter;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::{Arc, Weak};
use std::time::Instant;

/// One for each shard. The threads own them, so that a stray waker does not keep their descriptors open.
pub(super) type Pollers = Arc<[Arc<Poller>]>;

pub(super) struct Scheduler {
    pub this: Weak<Self>,
    pub shared: Shared,
    pub processors: Box<[Processor]>,
    /// One for each shard: work from threads that have no processor.
    inboxes: Box<[Injector<(Line, Runnable)>]>,
    pub pollers: Box<[Weak<Poller>]>,
    pub idle: CachePadded<Idle>,
    pub registry: CachePadded<Registry>,
    pub pool: CachePadded<Pool>,
    pub stackless: Stackless,

    // Set by the monitor.
    /// See `ComputeLimit`.
    pub hold: AtomicBool,
    pub preemption: AtomicCell<Preemption>,
    /// How many workers it last saw stuck without a processor.
    pub stuck: AtomicUsize,
    /// How often it has caught the tasks from each spawn site blocked, and computing. Only for the diagnostics.
    pub caught: Lock<HashMap<Site, [u64; 2]>>,

    // For the monitor.
    /// A call of unknown speed has begun, so it should look again soon.
    pub hurry: AtomicBool,
    /// A task has been made to yield.
    pub has_preempted: AtomicBool,
    /// Processors that wait for a thread, for which the cap has been charged.
    pub wanted_threads: Lock<Vec<usize>>,
    /// Spare workers that have been started, and do not rest yet.
    pub arriving_workers: AtomicUsize,

    // Once it has stopped.
    /// Requests to empty the inboxes. Only the first acts, for all: abandoning a task wakes its joiner into an
    /// inbox, and a chain of those must not recurse.
    abandon_requests: AtomicUsize,
    /// Stragglers that have been woken: see `shutdown.rs`.
    pub stragglers: Lock<Vec<Ready>>,
}

/// Which tasks may be made to yield: see `convoy.rs`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Preemption {
    #[default]
    All,
    OnlyComputing,
    None,
}

impl Home for Scheduler {
    fn shared(&self) -> &Shared {
        &self.shared
    }
}

impl Scheduler {
    pub(super) fn new(config: Config, pollers: &Pollers) -> Arc<Self> {
        let (hold, preemption, stuck, caught, hurry, has_preempted, arriving_workers) = Default::default();
        Arc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            processors: iter::repeat_with(Processor::new).take(config.processors).collect(),
            inboxes: pollers.iter().map(|_| Injector::new()).collect(),
            pollers: pollers.iter().map(Arc::downgrade).collect(),
            idle: Idle::new(config.processors).into(),
            registry: CachePadded::default(),
            pool: Pool::new(config.stack_size).into(),
            stackless: Stackless::default(),
            hold,
            preemption,
            stuck,
            caught,
            hurry,
            has_preempted,
            // Asking for one must not allocate: a signal handler's wake can lead to it.
            wanted_threads: Lock::new(Vec::with_capacity(config.processors)),
            arriving_workers,
            abandon_requests: 0.into(),
            stragglers: Lock::default(),
            shared: Shared::new(config),
        })
    }

    #[inline(always)]
    pub(super) fn hold(&self) -> bool {
        self.hold.load(Relaxed)
    }

    /// Queues a task from a thread that has no processor. Any `key` will do, and the same one keeps the order.
    pub(super) fn inject(&self, key: usize, line: Line, runnable: Runnable) {
        let shard = key % self.inboxes.len();
        self.inboxes[shard].push((line, runnable));
        self.notify(shard);
        // After the fence in `notify`, which pairs with the one in `take_all_queued`.
        if self.shared.phase() == Phase::Stopped {
            self.abandon_injected();
        }
    }

    #[inline(never)]
    pub(super) fn inject_woken(&self, fiber: Ready) {
        self.shared.counts(fiber.key).wakes.fetch_add(1, SeqCst);
        fiber.status.note_wake_from_outside(time::now_nanos());
        fiber.has_arrived.store(true, Relaxed);
        self.inject(fiber.key, Line::Fresh, Runnable::Resume(fiber));
    }

    pub(super) fn injected(&self, shard: usize) -> usize {
        if self.inboxes[shard].is_empty() { 0 } else { self.inboxes[shard].len() }
    }

    /// Takes no more than are there now.
    pub(super) fn take_injected(&self, shard: usize) -> impl Iterator<Item = (Line, Runnable)> {
        let steal = move || iter::repeat_with(|| self.inboxes[shard].steal()).find(|steal| !steal.is_retry());
        iter::from_fn(move || steal().and_then(Steal::success)).take(self.injected(shard))
    }

    pub(super) fn take_all_injected(&self) -> Vec<(Line, Runnable)> {
        self.idle.shards().flat_map(|shard| self.take_injected(shard)).collect()
    }

    /// Call it after queueing a task. It summons a worker, from shard `near` if it can, unless one is searching or
    /// no processor is idle.
    #[inline]
    pub(super) fn notify(&self, near: usize) {
        // Pairs with the fences in `notify_if_work_waits` and `has_work`.
        fence(SeqCst);
        if self.idle.wants_searcher() {
            self.summon(near, Idle::wants_searcher);
        }
    }

    /// As `notify`, for a task that has been queued on `processor`.
    #[inline]
    pub(super) fn notify_from(&self, processor: usize) {
        // Pairs with the fences in `notify_if_work_waits` and `has_work`.
        fence(SeqCst);
        if !self.processors[processor].is_watched.load(Relaxed)
            && self.idle.wants_searcher()
            && self.has_free_core()
        {
            self.summon(shard_of(processor), Idle::wants_searcher);
        }
    }

    /// Without one, a thief would only take turns with its victim. The monitor still calls one for tasks that have
    /// to wait for longer than a tick.
    #[inline]
    fn has_free_core(&self) -> bool {
        self.idle.awake() < self.shared.config.cores
    }

    /// Returns whether there was work for a searcher, and none was searching.
    pub(super) fn notify_if_work_waits(&self, near: usize) -> bool {
        // Pairs with the fence in `notify`, whose caller may have relied on a count that has since changed.
        fence(SeqCst);
        let is_needed = self.idle.wants_searcher()
            && self.has_work_on(|index| self.has_free_core() || self.idle.is_idle(index));
        if is_needed {
            self.summon(near, Idle::wants_searcher);
        }
        is_needed
    }

    /// Whether a task waits that needs a searcher.
    pub(super) fn has_work(&self) -> bool {
        // Pairs with the fence in `notify`.
        fence(SeqCst);
        self.has_work_on(|_| true)
    }

    /// It looks only at processors that are in use or were left with tasks, and that `matter`.
    fn has_work_on(&self, matters: impl Fn(usize) -> bool) -> bool {
        let offers_work = |processor: &Processor| {
            !processor.is_watched.load(Relaxed) && processor.view.load(self.hold()).queued > 0
        };
        self.inboxes.iter().any(|inbox| !inbox.is_empty())
            || self.stackless.has_work()
            || self.idle.occupied(0).any(|index| matters(index) && offers_work(&self.processors[index]))
    }

    /// Has a worker search with an idle processor, if `wanted` still holds under the lock. If there is no thread
    /// for it, the monitor tries again.
    #[inline(never)]
    pub(super) fn summon(&self, near: usize, wanted: fn(&Idle) -> bool) {
        let take = |shard| {
            let mut list = self.idle.has_processor_in(shard).then(|| self.idle.list(shard))?;
            let processor = wanted(&self.idle).then(|| list.take_processor())??;
            self.idle.begin_search();
            Some(processor)
        };
        let Some(processor) = self.idle.shards_from(near).find_map(take) else { return };
        let (own, everywhere) = (shard_of(processor), || self.idle.shards_from(shard_of(processor)));
        let found = self.wake_sleeper(own, processor)
            || self.wake_polling(own, processor)
            || everywhere().skip(1).any(|shard| self.wake_sleeper(shard, processor))
            || self.ask_for_thread(processor)
            || everywhere().skip(1).any(|shard| self.wake_polling(shard, processor));
        if found {
            self.shared.bell.note_change();
        } else {
            self.call_off_search(processor);
        }
    }

    fn wake_sleeper(&self, shard: usize, processor: usize) -> bool {
        let sleeper = self.idle.list(shard).assign_sleeper(processor);
        sleeper.inspect(|sleeper| sleeper.parker.unpark()).is_some()
    }

    fn wake_polling(&self, shard: usize, processor: usize) -> bool {
        let assigned = self.idle.list(shard).assign_polling(processor);
        assigned && self.pollers[shard].upgrade().inspect(|poller| poller.interrupt()).is_some()
    }

    /// A new thread takes after its creator, so only the monitor, which runs no task's code, starts one.
    fn ask_for_thread(&self, processor: usize) -> bool {
        // One that is arriving looks for work as it does.
        let granted = self.arriving_workers.load(SeqCst) == 0 && self.shared.threads.reserve(Role::Worker);
        if granted {
            self.wanted_threads.lock().push(processor);
            self.shared.bell.ring();
        }
        granted
    }

    /// A worker may have come to rest meanwhile, and relied on this search. The monitor tries again.
    pub(super) fn call_off_search(&self, processor: usize) {
        self.idle.list(shard_of(processor)).put_processor(processor, true);
        self.idle.end_search();
        self.shared.bell.note_change();
    }

    pub(super) fn earliest_timer(&self, shard: usize) -> Option<Instant> {
        self.processors[self.idle.members(shard)]
            .iter()
            .filter_map(|processor| processor.timers.earliest())
            .min()
    }

    /// Whether a socket or a timer of the shard could come due with nobody in its `poller`.
    pub(super) fn lacks_polling(&self, shard: usize, poller: &Poller) -> bool {
        (poller.has_sources() || self.earliest_timer(shard).is_some())
            && self.idle.list(shard).polling().is_none()
    }

    /// Takes a processor from its owner and lists it as idle, or finds it another worker if it needs one.
    pub(super) fn hand_off(
        &self,
        processor: usize,
        mut state: LockGuard<'_, State>,
        poller: &Poller,
        by: KernelThread,
    ) {
        state.handoffs += 1;
        let (has_tasks, shard) = (state.disown(time::now()), shard_of(processor));
        drop(state);
        trace::note(|| (by, TraceEvent::Handoff { processor }));
        self.idle.list(shard).put_processor(processor, has_tasks);
        self.shared.bell.note_change();
        if self.has_work() || self.lacks_polling(shard, poller) {
            self.summon(shard, |_| true);
        }
        // The owner was to fire its own timers, and may not have told the poller of them.
        self.earliest_timer(shard).into_iter().for_each(|deadline| poller.wake_by(deadline));
    }

    /// Once it has stopped.
    pub(super) fn take_all_queued(&self) -> Vec<Runnable> {
        // Pairs with the fence that `inject` makes: a later push sees the phase, and abandons itself.
        fence(SeqCst);
        let mut queued = Vec::from_iter(self.take_all_injected().into_iter().map(|(_, runnable)| runnable));
        queued.extend(
            self.processors.iter().flat_map(|processor| processor.state.lock().queue.extract(|_| true)),
        );
        self.stackless.change(|tasks| queued.extend(tasks.drain(..).map(Runnable::Start)));
        queued
    }

    fn abandon_injected(&self) {
        let mut pending = usize::from(self.abandon_requests.fetch_add(1, AcqRel) == 0);
        while pending > 0 {
            self.take_all_injected().into_iter().for_each(|(_, runnable)| self.abandon(runnable));
            pending = self.abandon_requests.fetch_sub(pending, AcqRel) - pending;
        }
    }

    /// Tells the joiner of a task that can no longer run.
    pub(super) fn abandon(&self, runnable: Runnable) {
        match runnable {
            Runnable::Start(task) => task.discard(Fate::Leak),
            Runnable::Resume(fiber) if fiber.status.is_in_foreign_wait() => {
                self.stragglers.lock().push(fiber);
                self.shared.bell.ring();
            }
            Runnable::Resume(fiber) => fiber.abandon(),
        }
    }
}
