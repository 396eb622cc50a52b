//! A machine with a core for each processor, whose kernel shares the cores equally among the busy threads.
//!
//! The run queues and every decision are the shipped ones. The workers' and the monitor's loops are the model's.

use super::super::run_queue::{Queued, RunQueue};
use super::super::steal::Thief;
use crate::policy::retake::{Probe, Run, Stuck};
use crate::policy::steal::{self, Backoff, Load};
use crate::policy::tuning::{MIGRATION_COST, MONITOR_TICK, SHARD_SIZE, TIME_SLICE, TURN, WAKE_COST};
use crate::policy::{ComputeLimit, Freshness, Line};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// What tasks do. `run` is called when one gets a processor, and `stop` when its run is over.
pub(super) trait Program {
    type Task;

    /// Returns the CPU time of this run.
    fn run(&mut self, task: &Self::Task, now: Duration) -> Duration;

    fn stop(&mut self, task: Self::Task, now: Duration) -> Vec<Act<Self::Task>>;
}

pub(super) enum Act<T> {
    Spawn(T),
    Wake(T),
    Yield(T),
    /// A timer or a socket wakes it after this long.
    Arrive(Duration, T),
}

/// A task, and its parent unless it has started.
struct Entry<T>(T, Option<u16>, Freshness);

impl<T> Queued for Entry<T> {
    fn parent(&self) -> Option<u16> {
        self.1
    }
}

struct Slot<T>(RunQueue<Entry<T>>);

impl<T> AsMut<RunQueue<Entry<T>>> for Slot<T> {
    fn as_mut(&mut self) -> &mut RunQueue<Entry<T>> {
        &mut self.0
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    /// Since then.
    Searching(Duration),
    Watching,
    /// The key of its run, and when that began by the wall clock and by the CPU clock.
    Running(Key, Duration, Duration),
}

struct Processor<T> {
    queue: RefCell<Slot<T>>,
    state: State,
    is_watched: bool,
    backoff: Backoff,
    last_victim: usize,
    last_balance: Duration,
}

enum Event<T> {
    Arrival(T),
    /// A searcher's next step, with its first look at a victim.
    Search(usize, Option<(usize, Load)>),
    EndWatch(usize, usize),
    Tick,
}

/// A time, and a serial number.
type Key = (Duration, u64);

pub(super) struct Machine<P: Program> {
    pub program: P,
    /// The most threads that have computed without a processor at once.
    pub most_computing: usize,
    /// Core time that has gone to tasks.
    busy: Duration,
    start: Instant,
    now: Duration,
    /// The CPU time of a thread that has always been busy.
    cpu_clock: Duration,
    serial: u64,
    events: BTreeMap<Key, Event<P::Task>>,
    /// By the CPU clock at their end, with their processor unless it has been taken.
    runs: BTreeMap<Key, (Entry<P::Task>, Option<usize>)>,
    processors: Vec<Processor<P::Task>>,
    inboxes: Vec<Vec<(Line, P::Task)>>,
    thief: Thief<Entry<P::Task>>,
    limit: ComputeLimit,
    hold: bool,
    random: fastrand::Rng,
}

struct Computes;

impl Probe for Computes {
    fn is_runnable(&mut self) -> Option<bool> {
        Some(true)
    }

    fn may_wait_for_preempted(&mut self) -> bool {
        false
    }
}

impl<P: Program> Machine<P> {
    pub(super) fn new(processors: usize, seed: u64, program: P) -> Self {
        let start = crate::time::now();
        let processor = |_| Processor {
            queue: Slot(RunQueue::new(start)).into(),
            state: State::Idle,
            is_watched: false,
            backoff: Backoff::default(),
            last_victim: 0,
            last_balance: Duration::ZERO,
        };
        let (most_computing, busy, now, cpu_clock, serial, runs, hold) = Default::default();
        Self {
            program,
            most_computing,
            busy,
            start,
            now,
            cpu_clock,
            serial,
            events: BTreeMap::from([((MONITOR_TICK, 0), Event::Tick)]),
            runs,
            processors: (0..processors).map(processor).collect(),
            inboxes: (0..processors.div_ceil(SHARD_SIZE)).map(|_| Vec::new()).collect(),
            thief: Thief::new(),
            limit: ComputeLimit::new(processors),
            hold,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub(super) fn arrive(&mut self, delay: Duration, task: P::Task) {
        self.schedule(delay, Event::Arrival(task));
    }

    /// Returns the share of the cores' time that went to tasks meanwhile.
    pub(super) fn run_for(&mut self, time: Duration) -> f64 {
        let (end, busy_before) = (self.now + time, self.busy);
        while self.now < end {
            let slowdown = (self.runs.len() as f64 / self.processors.len() as f64).max(1.0);
            let to_event =
                self.events.first_key_value().expect("the monitor ticks").0.0.saturating_sub(self.now);
            let to_stop = self.runs.first_key_value().map(|(key, _)| key.0.saturating_sub(self.cpu_clock));
            let to_stop = to_stop.filter(|cpu| cpu.as_secs_f64() * slowdown <= to_event.as_secs_f64());
            let step = to_stop.map_or(to_event, |cpu| cpu.mul_f64(slowdown));
            self.now += step;
            self.cpu_clock += to_stop.unwrap_or(step.div_f64(slowdown));
            self.busy += step * self.runs.len().min(self.processors.len()) as u32;
            if to_stop.is_some() {
                let (task, processor) = self.runs.pop_first().expect("it was there").1;
                self.stop(task, processor);
            } else {
                let event = self.events.pop_first().expect("it was there").1;
                self.handle(event);
            }
        }
        (self.busy - busy_before).as_secs_f64() / (time.as_secs_f64() * self.processors.len() as f64)
    }

    fn key(&mut self, time: Duration) -> Key {
        self.serial += 1;
        (time, self.serial)
    }

    fn schedule(&mut self, delay: Duration, event: Event<P::Task>) {
        let key = self.key(self.now + delay);
        self.events.insert(key, event);
    }

    fn queue(&mut self, processor: usize) -> &mut RunQueue<Entry<P::Task>> {
        &mut self.processors[processor].queue.get_mut().0
    }

    fn load(&self, processor: usize) -> Load {
        self.processors[processor].queue.borrow().0.view().load(self.hold)
    }

    fn handle(&mut self, event: Event<P::Task>) {
        match event {
            Event::Arrival(task) => self.inject(Line::Fresh, task),
            Event::Search(processor, look) => self.search(processor, look),
            Event::EndWatch(processor, victim) => {
                self.processors[victim].is_watched = false;
                self.begin_search(processor, Duration::ZERO);
            }
            Event::Tick => self.tick(),
        }
    }

    fn inject(&mut self, line: Line, task: P::Task) {
        let shard = self.random.usize(..self.inboxes.len());
        self.inboxes[shard].push((line, task));
        self.notify();
    }

    fn notify(&mut self) {
        let states = || self.processors.iter().map(|processor| processor.state);
        if let Some(idle) = states().position(|state| state == State::Idle)
            && !states().any(|state| matches!(state, State::Searching(_)))
        {
            self.begin_search(idle, WAKE_COST);
        }
    }

    fn has_work(&self) -> bool {
        let offers_work =
            |processor: usize| !self.processors[processor].is_watched && self.load(processor).queued > 0;
        self.inboxes.iter().any(|inbox| !inbox.is_empty()) || (0..self.processors.len()).any(offers_work)
    }

    fn notify_if_work_waits(&mut self) {
        if self.processors.iter().any(|processor| processor.state == State::Idle) && self.has_work() {
            self.notify();
        }
    }

    fn stop(&mut self, Entry(task, _, mut freshness): Entry<P::Task>, processor: Option<usize>) {
        let (now, hold, mut wants_help, mut yielded) = (self.start + self.now, self.hold, false, None);
        for act in self.program.stop(task, self.now) {
            match (act, processor) {
                (Act::Arrive(delay, task), _) => self.arrive(delay, task),
                (Act::Yield(task), None) => self.inject(Line::Backlog, task),
                (Act::Spawn(task) | Act::Wake(task), None) => self.inject(Line::Fresh, task),
                (Act::Spawn(task), Some(own)) => {
                    let (line, inherited) = self.queue(own).place_spawn(&mut freshness);
                    let parent = Some(self.serial as u16);
                    self.queue(own).push(line, Entry(task, parent, inherited));
                    wants_help = true;
                }
                (Act::Wake(task), Some(own)) => {
                    wants_help |= self.queue(own).push_woken(Entry(task, None, Freshness::default()));
                }
                (Act::Yield(task), Some(_)) => yielded = Some(Entry(task, None, freshness)),
            }
        }
        let Some(own) = processor else { return };
        if wants_help && !self.processors[own].is_watched {
            self.notify();
        }
        let queue = self.queue(own);
        let successor = if queue.turn_is_over(|| now) { None } else { queue.pop(hold) };
        yielded.into_iter().for_each(|task| queue.push(Line::Ready, task));
        match successor {
            Some(task) => self.begin_run(own, task),
            None => self.between_turns(own),
        }
    }

    fn begin_run(&mut self, own: usize, task: Entry<P::Task>) {
        self.queue(own).note_run();
        let cpu_time = self.program.run(&task.0, self.now);
        let key = self.key(self.cpu_clock + cpu_time);
        self.runs.insert(key, (task, Some(own)));
        self.processors[own].state = State::Running(key, self.now, self.cpu_clock);
    }

    fn between_turns(&mut self, own: usize) {
        let now = self.start + self.now;
        self.queue(own).end_turn(now);
        self.empty_inbox(own, own / SHARD_SIZE);
        if self.load(own).waiting() > 0 && self.now >= self.processors[own].last_balance + TIME_SLICE {
            self.processors[own].last_balance = self.now;
            let (other, view) =
                (self.random.usize(..self.processors.len()), Arc::clone(self.queue(own).view()));
            self.take_from(other, |line, theirs| steal::to_balance(line, view.len(line), theirs));
            self.processors[own].queue.get_mut().0.accept(&mut self.thief.stolen);
        }
        if !self.begin_turn(own) {
            match self.processors[own].backoff.pause(now) {
                Some(pause) if self.watch(own, self.processors[own].last_victim, pause) => {}
                _ => self.begin_search(own, Duration::ZERO),
            }
        }
    }

    fn empty_inbox(&mut self, own: usize, shard: usize) {
        for (line, task) in std::mem::take(&mut self.inboxes[shard]) {
            self.queue(own).push(line, Entry(task, None, Freshness::ARRIVAL));
        }
    }

    fn take_from(&mut self, victim: usize, share: impl Fn(Line, usize) -> usize) {
        let queue = &self.processors[victim].queue;
        let view = Arc::clone(queue.borrow().0.view());
        self.thief.take(&view, self.hold, share, || queue.borrow_mut());
    }

    fn begin_turn(&mut self, own: usize) -> bool {
        let (queue, mut oldest) = (&mut self.processors[own].queue.get_mut().0, None);
        queue.begin_turn(self.start + self.now, self.hold);
        if queue.oldest_is_due(self.hold) {
            self.thief.take_oldest(queue.view());
            oldest = queue.pop_oldest(&mut self.thief.stolen);
        }
        let Some(task) = oldest.or_else(|| queue.pop(self.hold)) else { return false };
        self.begin_run(own, task);
        self.notify_if_work_waits();
        true
    }

    fn begin_search(&mut self, own: usize, delay: Duration) {
        self.processors[own].state = State::Searching(self.now + delay);
        self.schedule(delay, Event::Search(own, None));
    }

    fn search(&mut self, own: usize, look: Option<(usize, Load)>) {
        let stolen_from =
            look.filter(|&(victim, before)| steal::is_worth_stealing(before, self.load(victim)));
        if let Some((victim, _)) = stolen_from {
            self.take_from(victim, |_, theirs| steal::half(theirs));
            if self.thief.stolen.is_empty() {
                self.processors[victim].queue.get_mut().0.give_next(&mut self.thief.stolen);
            }
            let thief = &mut self.processors[own];
            thief.backoff.note_theft(self.thief.stolen.len(), self.start + self.now);
            thief.last_victim = victim;
            thief.queue.get_mut().0.accept(&mut self.thief.stolen);
        }
        (0..self.inboxes.len()).for_each(|shard| self.empty_inbox(own, shard));
        if self.begin_turn(own) {
            return;
        }
        if matches!(self.processors[own].state, State::Searching(since) if self.now < since + WAKE_COST) {
            let (first, count) = (self.random.usize(..self.processors.len()), self.processors.len());
            let mut looks = (first..count).chain(0..first).map(|victim| (victim, self.load(victim)));
            let look = looks.find(|(_, load)| load.waiting() > 0);
            // Looking at nothing again and again would only slow the simulation.
            self.schedule(if look.is_some() { MIGRATION_COST } else { WAKE_COST }, Event::Search(own, look));
        } else if !look.is_some_and(|(victim, load)| load.queued > 0 && self.watch(own, victim, TURN)) {
            self.processors[own].state = State::Idle;
            self.notify_if_work_waits();
        }
    }

    fn watch(&mut self, own: usize, victim: usize, pause: Duration) -> bool {
        let is_first = !std::mem::replace(&mut self.processors[victim].is_watched, true);
        if is_first {
            self.processors[own].state = State::Watching;
            self.schedule(pause, Event::EndWatch(own, victim));
        }
        is_first
    }

    fn tick(&mut self) {
        self.schedule(MONITOR_TICK, Event::Tick);
        let mut computing = self.runs.values().filter(|(_, processor)| processor.is_none()).count();
        self.hold = self.limit.update(computing, self.start + self.now);
        let mut has_work = None;
        for own in 0..self.processors.len() {
            self.queue(own).tick();
            let State::Running(key, began, cpu_began) = self.processors[own].state else { continue };
            let any_idle = self.processors.iter().any(|processor| processor.state == State::Idle);
            let run = Run {
                age: self.now - began,
                // The monitor starts to count at its second look.
                has_used_slice: self.cpu_clock - cpu_began >= MONITOR_TICK + self.limit.time_slice(|| false),
                is_in_the_way: !any_idle && *has_work.get_or_insert_with(|| self.has_work()),
                follows_a_block: false,
            };
            if run.deserves_a_look()
                && run.diagnose(&mut Computes).is_some()
                && run.loses_processor(Stuck::Computing)
            {
                self.runs.get_mut(&key).expect("it is running").1 = None;
                computing += 1;
                let now = self.start + self.now;
                self.hold = self.limit.update(computing, now);
                self.queue(own).end_turn(now);
                self.begin_search(own, WAKE_COST);
            }
        }
        self.most_computing = self.most_computing.max(computing);
        self.notify_if_work_waits();
    }
}
