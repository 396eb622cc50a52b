//! Reports of a runtime that cannot go on: a deadlock, a thread cap that is full, or a wait that has
//! outlasted its deadline.
//!
//! The monitor detects them. The report is made on a thread of its own, for which the cap keeps
//! room, because naming frames takes std's locks and the hook is user code.

use super::deadlock::{Dependent, find_cycles};
use super::dump::{self, TaskSnapshot};
use crate::executor::{CallKind, Executor, Fiber, Role, Sweep};
use crate::record::{Awaited, Site, contain_panic};
use crate::sys;
use crate::time::{self, earlier};
use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fmt, mem};

/// How long no task may run, how far past its deadline one may wait, and how long after a wait on a lock
/// deadlocks are looked for.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long calls may queue at the cap with none of their kind admitted.
const QUEUE_PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(20);

/// Tasks that cannot go on. Its `Display` names them, and the cure.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stall {
    /// What is wrong.
    pub kind: StallKind,
    /// For a deadlock, the cycle: each waits for the next, and the last for the first. For a
    /// deadline, the tasks that are past theirs. Otherwise the tasks that hold the threads, those that wait
    /// for one, and those that were made to yield.
    pub tasks: Vec<TaskSnapshot>,
    /// The runtime's `max_threads`.
    pub max_threads: usize,
}

/// Why tasks cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StallKind {
    /// Tasks wait for each other's locks, joins, scopes or groups in a cycle.
    Deadlock,
    /// Tasks that block or compute without saying so hold every thread, so no task has run for a second.
    NoThreadToRunOn,
    /// Blocking calls hold all the threads that they may, and for five seconds none has made room
    /// for those that wait.
    BlockingCallsStuck,
    /// Tasks are a second or more past their deadline, in a wait that no deadline ends. Each spawn site
    /// is reported once.
    PastDeadline,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, tasks, max_threads } = self;
        match kind {
            StallKind::Deadlock => {
                write!(f, "deadlock: each of these tasks waits for the next:")?;
                tasks.iter().chain(tasks.first()).enumerate().try_for_each(|(position, task)| {
                    write!(f, "{}{}", if position == 0 { " " } else { " -> " }, task.id)
                })?;
                write!(
                    f,
                    ".\nTake locks in one order everywhere, and release a lock before waiting for a task that needs it."
                )
            }
            StallKind::NoThreadToRunOn => write!(
                f,
                "no task can run: tasks that block or compute without saying so have filled max_threads ({max_threads}).\n\
                 Wrap those calls in greenroom::blocking, use greenroom's sleep, locks and sockets, or raise max_threads."
            ),
            StallKind::BlockingCallsStuck => write!(
                f,
                "blocking calls have filled their share of max_threads ({max_threads}), and none has ended for {QUEUE_PATIENCE:?}.\n\
                 If they wait for the calls that are queued, they never will. Use calls that park, or raise max_threads."
            ),
            StallKind::PastDeadline => write!(
                f,
                "these tasks are past their deadline, in a wait that a deadline cannot end.\n\
                 Use the wait's _cancellable or _timeout form, or wrap it in greenroom::shield if it is meant to go on."
            ),
        }?;
        dump::write_grouped(f, tasks)
    }
}

/// What is done with a report. By default it goes to standard error.
#[derive(Clone)]
pub(crate) struct StallHook(pub Arc<dyn Fn(&Stall) + Send + Sync>);

impl Default for StallHook {
    fn default() -> Self {
        Self(Arc::new(|stall| sys::write_all_to_stderr(&format!("greenroom: {stall}\n"))))
    }
}

impl fmt::Debug for StallHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("StallHook")
    }
}

/// With the fibers of a deadlock, or those past their deadline.
type Finding = (StallKind, Vec<Arc<Fiber>>);

#[derive(Default)]
pub(super) struct Detector {
    hook: StallHook,
    /// Since when no task has been able to run, and whether that has been reported.
    starved: Option<(Instant, bool)>,
    starved_at: Option<u64>,
    /// By kind, the start of the standstill that was last reported.
    reported_queues: [Option<Instant>; CallKind::COUNT],
    scan: Option<Scan>,
    scan_due: Option<Instant>,
    /// When the last scan's rest is over.
    rested: Option<Instant>,
    /// The spawn sites that have been reported as past their deadline.
    overdue: HashSet<Site>,
    /// The tasks of the cycles that have been reported.
    deadlocked: HashSet<u64>,
    unreported: VecDeque<Finding>,
}

/// A look at every fiber, and what it has found so far.
#[derive(Default)]
struct Scan {
    sweep: Sweep,
    dependents: Vec<Dependent>,
    overdue: Vec<Arc<Fiber>>,
    /// When the next task could be overdue.
    next_deadline: Option<Instant>,
}

impl Detector {
    pub(super) fn new(hook: StallHook) -> Self {
        Self { hook, ..Self::default() }
    }

    /// Returns when to look again.
    pub(super) fn look(
        &mut self,
        executor: &Arc<dyn Executor>,
        starved_at: Option<u64>,
        now: Instant,
    ) -> Option<Instant> {
        self.watch_processors(starved_at, now);
        let next = earlier(self.watch_queues(&**executor, now), self.watch_waits(&**executor, now));
        if self
            .unreported
            .front()
            .is_some_and(|finding| start_report(executor, self.hook.clone(), finding.clone()))
        {
            self.unreported.pop_front();
        }
        earlier(next, self.unreported.front().map(|_| now + RETRY))
    }

    fn watch_processors(&mut self, starved_at: Option<u64>, now: Instant) {
        // A task that ran between two looks is progress, though it may have blocked at once.
        if mem::replace(&mut self.starved_at, starved_at) != starved_at || starved_at.is_none() {
            self.starved = None;
            return;
        }
        let (since, reported) = self.starved.get_or_insert((now, false));
        if now - *since >= PATIENCE && !mem::replace(reported, true) {
            self.unreported.push_back((StallKind::NoThreadToRunOn, Vec::new()));
        }
    }

    fn watch_queues(&mut self, executor: &dyn Executor, now: Instant) -> Option<Instant> {
        let mut next = None;
        for (kind, reported) in CallKind::ALL.into_iter().zip(&mut self.reported_queues) {
            match executor
                .shared()
                .admission
                .stuck_at_cap_since(kind)
                .filter(|&since| Some(since) != *reported)
            {
                Some(since) if since + QUEUE_PATIENCE <= now => {
                    *reported = Some(since);
                    self.unreported.push_back((StallKind::BlockingCallsStuck, Vec::new()));
                }
                since => next = earlier(next, since.map(|since| since + QUEUE_PATIENCE)),
            }
        }
        next
    }

    fn watch_waits(&mut self, executor: &dyn Executor, now: Instant) -> Option<Instant> {
        if let Some(mut scan) = self.scan.take() {
            if self.continue_scan(&mut scan, executor, now) {
                self.scan = Some(scan);
                return Some(now);
            }
            self.conclude(scan, now);
        }
        let changed = &executor.shared().dependencies_changed;
        self.scan_due = earlier(self.scan_due, changed.load(Relaxed).then(|| now + PATIENCE));
        let due = self.scan_due?.max(self.rested.unwrap_or(now));
        if due <= now {
            changed.store(false, Relaxed);
            (self.scan_due, self.scan) = (None, Some(Scan::default()));
        }
        Some(due)
    }

    /// Returns false at its end.
    fn continue_scan(&self, scan: &mut Scan, executor: &dyn Executor, now: Instant) -> bool {
        let Scan { sweep, dependents, overdue, next_deadline } = scan;
        let examine = |fiber: &Arc<Fiber>| {
            let deadline = fiber.status.deadline().filter(|_| !self.overdue.contains(fiber.site()));
            match deadline.map(|deadline| deadline + PATIENCE) {
                // A wait that the deadline ends has been woken long since.
                Some(due) if due <= now && fiber.is_parked() => overdue.push(Arc::clone(fiber)),
                due => *next_deadline = earlier(*next_deadline, due),
            }
            Dependent::of(fiber)
        };
        sweep.step(executor.registry(), examine).map(|found| dependents.extend(found)).is_some()
    }

    fn conclude(&mut self, Scan { mut sweep, dependents, overdue, next_deadline }: Scan, now: Instant) {
        let settled = sweep.timed(|| self.judge(&{ dependents }));
        self.scan_due = (!settled).then_some(now).or(next_deadline).map(|due| due.max(now + PATIENCE));
        self.rested = Some(sweep.rested());
        if !overdue.is_empty() {
            self.overdue.extend(overdue.iter().map(|fiber| fiber.site()));
            self.unreported.push_back((StallKind::PastDeadline, overdue));
        }
    }

    /// Returns false if a cycle is not sure yet: it may pass through a writer that gives up, or be too
    /// young for the coarse clock that tells one park from the next.
    fn judge(&mut self, tasks: &[Dependent]) -> bool {
        let old_enough = time::now_nanos().saturating_sub(PATIENCE.as_nanos() as u64 / 2);
        let passing: HashSet<_> = tasks.iter().filter_map(Dependent::passing_writer_of).collect();
        let mut settled = true;
        for cycle in find_cycles(tasks) {
            let members = || cycle.iter().map(|&index| &tasks[index]);
            let may_go_on = |task: &Dependent| task.reader_of().is_some_and(|lock| passing.contains(&lock));
            if members()
                .any(|task| may_go_on(task) || task.parked_since() > old_enough || !task.is_unchanged())
            {
                settled = false;
                continue;
            }
            let known = self.deadlocked.len();
            self.deadlocked.extend(members().filter_map(|task| Some(task.fiber.task()?.id())));
            if self.deadlocked.len() == known + cycle.len() {
                self.unreported.push_back((
                    StallKind::Deadlock,
                    members().map(|task| Arc::clone(&task.fiber)).collect(),
                ));
            }
        }
        settled
    }
}

/// Returns false if there is no thread for it just now.
fn start_report(executor: &Arc<dyn Executor>, hook: StallHook, (kind, fibers): Finding) -> bool {
    let threads = &executor.shared().threads;
    if !threads.reserve(Role::Helper) {
        return false;
    }
    let executor = Arc::clone(executor);
    let started = sys::thread::spawn(c"greenroom-stall", move || {
        let tasks = if fibers.is_empty() {
            tasks_at_the_cap(&*executor)
        } else {
            dump::snapshots(&fibers, &HashSet::new())
        };
        let stall = Stall { kind, tasks, max_threads: executor.shared().config.max_threads };
        contain_panic(|| hook.0(&stall));
        executor.shared().announce_leaving(Role::Helper);
    });
    started.inspect_err(|_| threads.release(Role::Helper)).is_ok()
}

fn tasks_at_the_cap(executor: &dyn Executor) -> Vec<TaskSnapshot> {
    let mut fibers = executor.registry().fibers();
    fibers.retain(|fiber| !fiber.is_parked() || fiber.status.parking().cause.awaited == Awaited::Admission);
    let queued = executor.list_queued().fibers;
    fibers.retain(|fiber| !queued.contains(&fiber.key) || fiber.status.made_to_yield.load(Relaxed));
    dump::snapshots(&fibers, &queued)
}
