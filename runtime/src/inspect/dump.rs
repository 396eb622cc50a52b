//! A list of every task, and what each is doing.

use super::backtrace::Stacks;
use super::stats::{Stats, stats};
use crate::executor::{CallKind, Executor, Fiber, Listing};
use crate::identity::as_os_thread;
use crate::record::{Awaited, Cause, Site, TaskRecord};
use crate::sys::stack;
use crate::time;
use socket2::{SockAddr, SockRef};
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fmt, fs};

/// How many tasks of a group are shown one by one.
const SHOWN_MEMBERS: usize = 3;

/// Every task of a runtime. Its `Display` groups alike tasks, so 5,000 idle connections take a few
/// lines.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Dump {
    /// The runtime's figures, taken just before.
    pub stats: Stats,
    /// The memory that the tasks' stacks and thread identities really occupy.
    pub resident_stack_bytes: usize,
    /// In order of id. Tasks run on while a dump is taken, so one that is on the move can be missed.
    pub tasks: Vec<TaskSnapshot>,
}

/// One task, as a [`Dump`] or a [`Stall`](super::Stall) found it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskSnapshot {
    /// As its `TaskId` displays.
    pub id: u64,
    /// Its name, if it was given one.
    pub name: Option<String>,
    /// Where it was spawned.
    pub spawn_site: &'static std::panic::Location<'static>,
    /// What it is doing.
    pub state: TaskState,
    /// What it waits for or is held up in, in words: which socket, lock, channel, timer or call.
    pub activity: String,
    /// For how long, to about a millisecond. Zero for a task that only waits for a processor.
    pub duration: Duration,
    /// A parked task's frames, one to a line, innermost first.
    pub backtrace: Option<Arc<str>>,
    /// With the backtrace, what makes tasks alike.
    call_site: Option<Site>,
}

/// What a task is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskState {
    /// Queued, without a stack yet.
    Unstarted,
    /// Woken, and waiting for a processor.
    Runnable,
    /// On a thread that is running, or waiting for a core.
    Running,
    /// Waiting, without a thread.
    Parked,
    /// Holding a thread inside `blocking` or a call built on it.
    Blocking,
    /// Holding a thread that is blocked in the kernel, without having said so.
    Unannounced,
}

pub(crate) fn dump(executor: &dyn Executor) -> Dump {
    if executor.shared().is_inherited() {
        return Dump::default();
    }
    let (stats, fibers) = (stats(executor), executor.registry().fibers());
    let resident_stack_bytes = stack::resident_bytes(fibers.iter().map(|fiber| fiber.memory.clone()));
    let Listing { tasks: unstarted, fibers: queued } = executor.list_queued();
    let mut tasks = snapshots(&fibers, &queued);
    let unstarted = unstarted.iter().filter(|task| !task.is_started());
    tasks.extend(
        unstarted.map(|task| TaskSnapshot::new(task, TaskState::Unstarted, "not started".to_owned())),
    );
    tasks.sort_by_key(|task| task.id);
    tasks.dedup_by_key(|task| task.id);
    Dump { stats, resident_stack_bytes, tasks }
}

/// Of those fibers that have a task. `queued` has the keys of those in a run queue.
pub(super) fn snapshots(fibers: &[Arc<Fiber>], queued: &HashSet<usize>) -> Vec<TaskSnapshot> {
    as_os_thread(|| {
        let tasks = fibers.iter().filter_map(|fiber| fiber.task());
        let ids = tasks.map(|task| (Arc::as_ptr(&task).addr(), task.id())).collect();
        let mut stacks = Stacks::default();
        let found: Vec<_> =
            fibers.iter().filter_map(|fiber| examine(fiber, queued, &ids, &mut stacks)).collect();
        let texts = stacks.symbolise();
        let with_text = |(task, stack): (_, Option<usize>)| TaskSnapshot {
            backtrace: stack.map(|index| Arc::clone(&texts[index])),
            ..task
        };
        found.into_iter().map(with_text).collect()
    })
}

/// `ids` leads from a task's address to its id. Also returns the index of a parked task's stack.
fn examine(
    fiber: &Arc<Fiber>,
    queued: &HashSet<usize>,
    ids: &HashMap<usize, u64>,
    stacks: &mut Stacks,
) -> Option<(TaskSnapshot, Option<usize>)> {
    let detained = fiber.detain();
    let (task, status) =
        (fiber.task().filter(|task| task.is_started() && !task.is_finished())?, &fiber.status);
    let (parking, thread, call_site) = (status.parking(), status.thread(), status.call.load());
    let (state, activity) = match call_site {
        _ if detained.is_some() => (TaskState::Parked, describe(parking.cause, ids, true)),
        _ if fiber.state.is_blocked() => (TaskState::Parked, describe(parking.cause, ids, false)),
        Some(site) => {
            (TaskState::Blocking, format!("in a blocking call made at {site}, on thread {}", thread.0))
        }
        None if queued.contains(&fiber.key) => {
            let activity = if status.made_to_yield.load(Relaxed) {
                "made to yield, perhaps with a lock held, and waiting for a processor"
            } else {
                "waiting for a processor"
            };
            return Some((TaskSnapshot::new(&task, TaskState::Runnable, activity.to_owned()), None));
        }
        None if thread.is_runnable().unwrap_or(true) => {
            (TaskState::Running, format!("running on thread {}", thread.0))
        }
        None => (
            TaskState::Unannounced,
            format!("blocked in the kernel without saying so, on thread {}", thread.0),
        ),
    };
    let duration = Duration::from_nanos(time::now_nanos().saturating_sub(parking.since));
    let mut stack = None;
    if let Some(detained) = &detained {
        detained.fiber().call_above_frames(|| stack = Some(stacks.identify_caller()));
    }
    Some((TaskSnapshot { duration, call_site, ..TaskSnapshot::new(&task, state, activity) }, stack))
}

/// Only if the task is `detained` is a descriptor that it waits on sure to stay open.
fn describe(Cause { awaited, detail }: Cause, ids: &HashMap<usize, u64>, detained: bool) -> String {
    let descriptor = || if detained { describe_descriptor(detail) } else { format!("descriptor {detail}") };
    let object = |what| format!("{what} {detail:#x}");
    match awaited {
        Awaited::Other => "waiting".to_owned(),
        Awaited::Sleep => format!("in a sleep of {:?}", Duration::from_micros(detail as u64)),
        Awaited::Readable => format!("waiting to read {}", descriptor()),
        Awaited::Writable => format!("waiting to write {}", descriptor()),
        Awaited::Mutex => object("waiting for mutex"),
        Awaited::ReadLock => object("waiting to read RwLock"),
        Awaited::WriteLock => object("waiting to write RwLock"),
        Awaited::Once => object("waiting for Once"),
        Awaited::Join => ids
            .get(&detail)
            .map_or("joining a task that has not started, or is in another runtime".to_owned(), |id| {
                format!("joining task {id}")
            }),
        Awaited::Scope => object("waiting for the tasks of scope"),
        Awaited::Group => object("waiting for the tasks of group"),
        Awaited::Semaphore => object("waiting for a permit of"),
        Awaited::Condvar => object("waiting on Condvar"),
        Awaited::Barrier => object("waiting at Barrier"),
        Awaited::WaitGroup => object("waiting for WaitGroup"),
        Awaited::Send => object("waiting to send on channel"),
        Awaited::Receive => object("waiting to receive from channel"),
        Awaited::Futex => object("waiting in a lock or channel of std's or another library's, on futex"),
        Awaited::Select => format!("in a select of {detail}"),
        Awaited::Park => "in task::park".to_owned(),
        Awaited::Future => "waiting for a future".to_owned(),
        Awaited::Admission => {
            format!("waiting for a thread to make a {} call on", CallKind::ALL[detail].name())
        }
    }
}

fn describe_descriptor(number: usize) -> String {
    // SAFETY: the parked task borrows the descriptor, and cannot run while it is detained.
    let fd = unsafe { BorrowedFd::borrow_raw(number as _) };
    let show = |address: SockAddr| {
        let path = || Some(format!("{:?}", address.as_pathname()?));
        address.as_socket().map(|address| address.to_string()).or_else(path)
    };
    let socket = SockRef::from(&fd);
    let what = match [socket.local_addr(), socket.peer_addr()].map(|address| address.ok().and_then(show)) {
        [Some(local), Some(peer)] => format!("{local} to {peer}"),
        [Some(local), None] => local,
        [None, Some(peer)] => format!("to {peer}"),
        [None, None] => format!("{:?}", fs::read_link(format!("/proc/self/fd/{number}")).unwrap_or_default()),
    };
    format!("descriptor {number} ({what})")
}

impl TaskSnapshot {
    fn new(task: &TaskRecord, state: TaskState, activity: String) -> Self {
        let (id, name, spawn_site) = (task.id(), task.name().map(str::to_owned), task.site());
        Self {
            id,
            name,
            spawn_site,
            state,
            activity,
            duration: Duration::ZERO,
            backtrace: None,
            call_site: None,
        }
    }
}

/// One line: the id, the name, what it is doing and for how long.
impl fmt::Display for TaskSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}", self.id)?;
        self.name.iter().try_for_each(|name| write!(f, " {name:?}"))?;
        write!(f, ": {}", self.activity)?;
        if self.duration.is_zero() { Ok(()) } else { write!(f, ", for {:.1?}", self.duration) }
    }
}

/// Writes a paragraph for each group of alike tasks. The rare come first, since they are the news.
pub(super) fn write_grouped(f: &mut fmt::Formatter<'_>, tasks: &[TaskSnapshot]) -> fmt::Result {
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    for task in tasks {
        groups.entry((task.spawn_site, task.state, task.call_site, &task.backtrace)).or_default().push(task);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (group.len(), group[0].id));
    for mut group in groups {
        group.sort_by_key(|task| Reverse(task.duration));
        let (count, TaskSnapshot { state, spawn_site, backtrace, .. }) = (group.len(), group[0]);
        let (state, plural) = (format!("{state:?}").to_lowercase(), if count == 1 { "" } else { "s" });
        write!(f, "\n\n{count} {state} task{plural}, spawned at {spawn_site}")?;
        group.iter().take(SHOWN_MEMBERS).try_for_each(|task| write!(f, "\n  {task}"))?;
        if count > SHOWN_MEMBERS {
            write!(f, "\n  and {} more", count - SHOWN_MEMBERS)?;
        }
        backtrace.iter().flat_map(|text| text.lines()).try_for_each(|frame| write!(f, "\n      {frame}"))?;
    }
    Ok(())
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} tasks, with {} KiB of stack in memory\n{}",
            self.tasks.len(),
            self.resident_stack_bytes / 1024,
            self.stats
        )?;
        write_grouped(f, &self.tasks)?;
        if !self.stats.unannounced.is_empty() {
            write!(f, "\n\nTasks that have held a thread without saying so:")?;
        }
        self.stats.unannounced.iter().try_for_each(|site| write!(f, "\n  {site}"))
    }
}
