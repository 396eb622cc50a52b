//! Counts what each operation shares with the rest of the runtime, at 2, 16 and 128 processors.
//!
//! It sees the locks and atomics that come through `sys::facade`, on every thread but the monitor's.
//! `cargo test --lib contention -- --nocapture` prints the figures.

use super::processor::Processor;
use super::scheduler::Scheduler;
use crate::executor::{CallKind, Config, Executor, Observer};
use crate::net::unix::UnixStream;
use crate::record::TaskRecord;
use crate::sys::facade::{Access, OBSERVER};
use crate::sys::thread::KernelThread;
use crate::{JoinHandle, channel};
use std::any::Any;
use std::io::{Read, Write};
use std::ops::Range;
use std::panic::Location;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::*};
use std::time::{Duration, Instant};

const OPERATIONS: u32 = 2000;
const NAP: Duration = Duration::from_micros(50);

struct Tally {
    monitor: KernelThread,
    /// All that the whole runtime shares is in the `Scheduler` itself. Shards and processors are boxed.
    scheduler: Range<usize>,
    processors: Range<usize>,
    /// Where each processor's view is, in order of address.
    views: Vec<(Range<usize>, usize)>,
    locks: AtomicU32,
    writes: AtomicU32,
    visits: Vec<AtomicU32>,
}

static TALLY: AtomicPtr<Tally> = AtomicPtr::new(ptr::null_mut());

fn span<T: ?Sized>(object: &T) -> Range<usize> {
    let start = ptr::from_ref(object).addr();
    start..start + size_of_val(object)
}

fn observe(access: Access, address: usize) {
    thread_local!(static THREAD: KernelThread = KernelThread::current());
    // SAFETY: each tally is leaked.
    let Some(tally) = (unsafe { TALLY.load(Acquire).as_ref() }) else { return };
    let view = tally.views.get(tally.views.partition_point(|(view, _)| view.end <= address));
    let count = match access {
        Access::Lock if tally.scheduler.contains(&address) => &tally.locks,
        Access::Write if tally.scheduler.contains(&address) => &tally.writes,
        _ if tally.processors.contains(&address) => {
            &tally.visits[(address - tally.processors.start) / size_of::<Processor>()]
        }
        _ => match view.filter(|(view, _)| view.contains(&address)) {
            Some(&(_, processor)) => &tally.visits[processor],
            None => return,
        },
    };
    count.fetch_add(u32::from(THREAD.with(|thread| *thread != tally.monitor)), Relaxed);
}

struct Unobserved;

impl Observer for Unobserved {
    fn look(&mut self, _: &Arc<dyn Executor>, _: Option<u64>, _: Instant) -> Option<Instant> {
        None
    }
}

fn in_task(executor: &dyn Executor, f: impl FnOnce() + Send + 'static) {
    JoinHandle::start(executor, TaskRecord::owning(Location::caller(), None, f)).unwrap().join().unwrap();
}

fn repeat(mut operation: impl FnMut()) {
    (0..OPERATIONS).for_each(|_| operation());
}

type Workload = fn(&dyn Executor);

const WORKLOADS: [(&str, Workload); 7] = [
    ("spawn and join", |executor| in_task(executor, || repeat(|| crate::spawn(|| ()).join().unwrap()))),
    ("wake and park", |executor| {
        in_task(executor, || {
            let (sender, receiver) = channel::bounded(0);
            crate::spawn(move || receiver.iter().count());
            repeat(|| sender.send(()).unwrap());
        })
    }),
    ("timer", |executor| in_task(executor, || repeat(|| crate::sleep(NAP)))),
    ("socket round trip", |executor| {
        in_task(executor, || {
            let (mut near, far) = UnixStream::pair().unwrap();
            crate::spawn(move || std::io::copy(&mut &far, &mut &far));
            repeat(|| near.write_all(b"?").and_then(|()| near.read_exact(&mut [0])).unwrap());
        })
    }),
    ("quick blocking call", |executor| in_task(executor, || repeat(|| crate::blocking(|| ())))),
    ("slow blocking call", |executor| {
        in_task(executor, || repeat(|| crate::blocking(|| std::thread::sleep(NAP))))
    }),
    ("spawn from a plain thread", |executor| repeat(|| in_task(executor, || ()))),
];

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn no_operation_takes_a_runtime_wide_lock_or_visits_every_processor() {
    OBSERVER.get_or_init(|| observe);
    for processors in [2, 16, 128] {
        let config = Config {
            processors,
            cores: processors,
            max_threads: 1000,
            keep_alive: Duration::from_secs(60),
            stack_size: 1 << 20,
            thread_per_task: false,
            call_limits: [usize::MAX; CallKind::COUNT],
            sched_trace: None,
            timeline: None,
            dump_on_sigquit: false,
        };
        let executor = crate::executor::start(config, Box::new(Unobserved)).unwrap();
        let scheduler: &Scheduler = (&*executor as &dyn Any).downcast_ref().unwrap();
        for (name, workload) in WORKLOADS {
            // The first run makes the stacks and the threads.
            workload(&*executor);
            let mut views =
                Vec::from_iter(scheduler.processors.iter().map(|each| span(&*each.view)).zip(0..));
            views.sort_by_key(|(view, _)| view.start);
            let tally = Box::leak(Box::new(Tally {
                monitor: *scheduler.shared.monitor.wait(),
                scheduler: span(scheduler),
                processors: span(&*scheduler.processors),
                views,
                locks: 0.into(),
                writes: 0.into(),
                visits: (0..processors).map(|_| 0.into()).collect(),
            }));
            TALLY.store(tally, Release);
            workload(&*executor);
            TALLY.store(ptr::null_mut(), Release);

            let each = |count: &AtomicU32| f64::from(count.load(Relaxed)) / f64::from(OPERATIONS);
            let (locks, writes) = (each(&tally.locks), each(&tally.writes));
            let visited = tally.visits.iter().filter(|visits| each(visits) >= 0.5).count();
            println!(
                "{name}, {processors} processors: {locks:.3} runtime-wide locks, {writes:.2} runtime-wide atomic \
                 writes, {visited} processors visited"
            );
            // Spare stacks go round the pool ten times a second, so a slow run has more locks for each operation.
            assert!(locks < 0.5 && (1..=32).contains(&visited));
        }
        scheduler.shared.begin_shutdown(Duration::ZERO);
    }
}
