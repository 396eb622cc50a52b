//! A worker's own loop: chores, looking for work, and resting when there is none.

use super::diagnostics::timeline::{self, Event};
use super::fiber::Exit;
use super::idle::{Order, Post};
use super::job::contain_panic;
use super::processor::{Core, Loot, Runnable};
use super::recruit::CHILD_INTERVAL;
use super::worker::Worker;
use super::{Phase, Scheduler, take_injected};
use crate::sys::clock::{self, earlier};
use crate::sys::thread;
use std::hint;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;
use std::time::{Duration, Instant};

/// How often a busy worker looks at sockets and at other processors' timers.
const POLL_INTERVAL: Duration = Duration::from_micros(100);
/// Each look at a victim slows it, so a searcher pauses between rounds. What the victim gets done
/// meanwhile shows whether it needs help.
const SEARCH_PAUSE: Duration = Duration::from_micros(4);
const SEARCH_ROUNDS: usize = 6;
/// A queue this long is stolen from at first sight.
const LONG_QUEUE: usize = 32;
/// How long a searcher sleeps when there is work, but none worth stealing.
const NAP: Duration = Duration::from_micros(100);
/// After this many thefts in a row that were over within a pause, a searcher naps too.
const MAX_FUTILE_THEFTS: u8 = 4;
/// In place of the pause, for a task that waited for a lock. Contending for it slows the victim too.
const WORTHWHILE_AT_LOCK: Duration = Duration::from_micros(10);
/// The most that one round of chores takes from each injector.
const INJECTED_BATCH: usize = 64;

pub(super) struct Loop {
    worker: Rc<Worker>,
    searching: bool,
    last_poll: Instant,
    woken: Vec<Waker>,
    loot: Loot,
    /// For each processor, as of the last round.
    sightings: Vec<Option<Progress>>,
    /// This search has left a queue to its own processor.
    declined: bool,
    /// If it searches again before this, its last theft was futile.
    futile_until: Option<Instant>,
    futile_thefts: u8,
}

#[derive(Clone, Copy)]
struct Progress {
    slices: u64,
    finishes: u64,
}

impl Progress {
    fn of(core: &Core) -> Self {
        Self { slices: core.slices, finishes: core.counts.finishes }
    }
}

/// Moving a task to another core costs more than a short one takes. So a lone next task moves only if
/// it is stuck behind a running one, and a queue only if it holds more than ended during the pause.
fn is_worth_stealing(victim: &Core, before: Option<Progress>) -> bool {
    match before {
        _ if victim.owner.is_none() || victim.waiting() > LONG_QUEUE => victim.waiting() > 0,
        None => false,
        Some(before) if victim.queued() == 0 => victim.waiting() > 0 && victim.slices == before.slices,
        Some(before) => victim.waiting() as u64 > victim.counts.finishes - before.finishes,
    }
}

/// The body of a worker thread. It starts out searching if it has a processor, and else as a spare.
pub(super) fn run(worker: &Rc<Worker>, processor: Option<usize>) {
    let mut this = Loop::new(Rc::clone(worker), processor);
    if processor.is_none() && !this.rest(Arrival::New) {
        return;
    }
    while let Some(runnable) = this.next_task() {
        worker.execute(runnable);
        if worker.step_aside_if_altered() {
            while worker.stays_for_children() {
                std::thread::sleep(CHILD_INTERVAL);
            }
            return;
        }
    }
}

#[derive(PartialEq, Eq)]
enum Arrival {
    New,
    FromWork,
}

impl Worker {
    /// A child process with a parent-death signal would die with the thread.
    fn stays_for_children(&self) -> bool {
        self.scheduler.phase() < Phase::Stopped && thread::has_children()
    }
}

impl Loop {
    /// A worker that takes a processor already counts as searching.
    pub(super) fn new(worker: Rc<Worker>, processor: Option<usize>) -> Self {
        drop(processor.map(|processor| worker.adopt(processor)));
        Self {
            sightings: vec![None; worker.scheduler.processors.len()],
            worker,
            searching: processor.is_some(),
            declined: false,
            futile_until: None,
            futile_thefts: 0,
            last_poll: Instant::now(),
            woken: Vec::new(),
            loot: Loot::default(),
        }
    }

    /// Rests until there is one. `None` if the thread should exit.
    #[inline]
    pub(super) fn next_task(&mut self) -> Option<Runnable> {
        loop {
            if let Some(runnable) = self.find_work() {
                self.end_search();
                return Some(runnable);
            }
            if !self.rest(Arrival::FromWork) {
                return None;
            }
        }
    }

    fn scheduler(&self) -> &Arc<Scheduler> {
        &self.worker.scheduler
    }

    fn find_work(&mut self) -> Option<Runnable> {
        if let Some(job) = self.worker.deferred.take() {
            return Some(Runnable::Start(job));
        }
        let chores_due = self.worker.core()?.chores_due();
        if !chores_due && let Some(runnable) = self.pick() {
            return Some(runnable);
        }
        self.do_chores(Instant::now());
        self.pick().or_else(|| self.search())
    }

    fn pick(&self) -> Option<Runnable> {
        self.worker.core()?.pick(Exit::Parked)
    }

    fn do_chores(&mut self, now: Instant) {
        self.worker.set_clock(clock::nanos(now));
        self.worker.last_processor().timers.expire(now, &mut self.woken);
        if now - self.last_poll >= POLL_INTERVAL {
            self.poll(now);
        }
        self.dispatch();

        let scheduler = self.scheduler();
        let Some(mut core) = self.worker.core() else { return };
        let before = core.queued();
        let share = |len: usize| (len / scheduler.processors.len() + 1).min(INJECTED_BATCH);
        take_injected(&scheduler.woken, share).for_each(|fiber| core.push_event(fiber));
        take_injected(&scheduler.spawned, share).for_each(|job| core.push(Runnable::Start(job)));
        for gate in [&scheduler.throttle.gate, &scheduler.stackless] {
            gate.release_one().into_iter().for_each(|runnable| core.push(runnable));
        }
        core.chores_done();
        // On their way here the tasks were in no queue, so a worker that went to rest missed them.
        let wants_help = core.queued() > before && core.waiting() > 1;
        drop(core);
        if wants_help {
            scheduler.notify();
        }
    }

    fn poll(&mut self, now: Instant) {
        self.last_poll = now;
        if self.worker.poller.has_sources() {
            self.worker.poller.poll(&mut self.woken);
        }
        self.expire_all_timers(now);
    }

    fn expire_all_timers(&mut self, now: Instant) {
        for processor in &self.worker.scheduler.processors {
            processor.timers.expire(now, &mut self.woken);
        }
    }

    /// Wakes what timers and sockets have yielded.
    fn dispatch(&mut self) {
        if self.woken.is_empty() {
            return;
        }
        self.worker.dispatching.set(true);
        self.woken.drain(..).for_each(|waker| contain_panic(|| waker.wake()));
        self.worker.dispatching.set(false);
        if self.worker.core().is_some_and(|mut core| core.waiting() > 1 || core.spend_eagerness()) {
            self.scheduler().notify();
        }
    }

    fn search(&mut self) -> Option<Runnable> {
        self.worker.core()?;
        self.searching = self.searching || self.scheduler().idle.try_begin_search();
        if !self.searching {
            return None;
        }
        let was_futile = self.futile_until.take().is_some_and(|time| Instant::now() < time);
        self.futile_thefts = if was_futile { self.futile_thefts.saturating_add(1) } else { 0 };
        if self.futile_thefts >= MAX_FUTILE_THEFTS {
            self.nap()?;
        }
        loop {
            let found = self.search_rounds();
            if found.is_some() || !self.declined {
                return found;
            }
            self.nap()?;
        }
    }

    /// Resting would only have the next spawn or wake summon it back. It still counts as searching.
    fn nap(&self) -> Option<()> {
        let until = earlier(Some(Instant::now() + NAP), self.scheduler().earliest_timer());
        self.worker.seat.parker.park(until);
        self.worker.core().map(drop)
    }

    fn search_rounds(&mut self) -> Option<Runnable> {
        self.sightings.fill(None);
        self.declined = false;
        for round in 0..SEARCH_ROUNDS {
            let now = Instant::now();
            if round == 0 {
                self.poll(now);
            }
            self.do_chores(now);
            if let Some(runnable) = self.pick().or_else(|| self.steal()) {
                return Some(runnable);
            }
            let alone = self.scheduler().idle.processors() + 1 >= self.sightings.len();
            if alone {
                break;
            }
            while now.elapsed() < SEARCH_PAUSE {
                hint::spin_loop();
            }
        }
        None
    }

    fn steal(&mut self) -> Option<Runnable> {
        let (own, count) = (self.worker.processor.get(), self.sightings.len());
        for index in (own + 1..count).chain(0..own) {
            let mut victim = self.worker.scheduler.processors[index].core.lock();
            let seen = Progress::of(&victim);
            if !is_worth_stealing(&victim, self.sightings[index].replace(seen)) {
                self.declined |= victim.queued() > 0;
            } else {
                victim.give_half(&mut self.loot);
                drop(victim);
                timeline::note(|| Event::Steal { from: index });
                self.worker.last_processor().core.lock().take_loot(&mut self.loot);
                if let Some(runnable) = self.pick() {
                    let worthwhile =
                        if runnable.waited_for_lock() { WORTHWHILE_AT_LOCK } else { SEARCH_PAUSE };
                    self.futile_until = Some(Instant::now() + worthwhile);
                    return Some(runnable);
                }
            }
        }
        None
    }

    /// Whoever queued a task during the search left it to us to call the next searcher.
    fn end_search(&mut self) {
        if std::mem::take(&mut self.searching) {
            self.scheduler().idle.end_search();
            self.scheduler().notify_if_work_waits();
        }
    }

    /// Gives up the processor and waits for another. Returns false if the thread should exit.
    fn rest(&mut self, mut arrival: Arrival) -> bool {
        let worker = Rc::clone(&self.worker);
        let Worker { scheduler, poller, seat, .. } = &*worker;
        let had_processor = worker.core().map(|mut core| core.disown());
        let mut roster = scheduler.idle.roster();
        if had_processor.is_some() {
            roster.put_processor(worker.processor.get());
        } else {
            // Its last task may have left a spare fiber, a held task, or a timer that nobody polls for.
            roster.rouse_monitor();
        }
        if std::mem::take(&mut self.searching) {
            scheduler.idle.end_search();
        }
        let mut extra_stay = Duration::ZERO;
        let order = loop {
            let post = roster.enlist(seat, extra_stay);
            drop(roster);
            if std::mem::replace(&mut arrival, Arrival::FromWork) == Arrival::New {
                scheduler.recruits.arriving.fetch_sub(1, SeqCst);
                scheduler.idle.monitor.unpark();
            }
            let Some(post) = post else { return false };
            scheduler.notify_if_work_waits();
            scheduler.earliest_timer().into_iter().for_each(|deadline| poller.wake_by(deadline));
            if post == Post::Asleep {
                match self.sleep() {
                    Order::Leave if worker.stays_for_children() => {
                        (roster, extra_stay) = (scheduler.idle.roster(), CHILD_INTERVAL);
                        continue;
                    }
                    order => break order,
                }
            }

            poller.wait(&mut self.woken);
            self.last_poll = Instant::now();
            worker.set_clock(clock::nanos(self.last_poll));
            self.expire_all_timers(self.last_poll);
            roster = scheduler.idle.roster();
            roster.leave_poller();
            if let Some(order) = seat.take_order() {
                drop(roster);
                break order;
            }
            if !self.woken.is_empty() {
                let processor = roster.take_processor();
                drop(roster);
                drop(processor.map(|processor| worker.adopt(processor)));
                self.dispatch();
                return true;
            }
        };
        let Order::Search(processor) = order else { return false };
        drop(worker.adopt(processor));
        worker.set_clock(clock::now());
        self.searching = true;
        self.dispatch();
        true
    }

    fn sleep(&self) -> Order {
        loop {
            if let Some(order) = self.worker.seat.take_order() {
                return order;
            }
            self.worker.seat.parker.park(None);
        }
    }
}
