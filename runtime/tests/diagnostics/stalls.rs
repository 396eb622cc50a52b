//! Stall reports: each real stall gives one, and nothing else gives any.

use crate::support;

use greenroom::diagnostics::{Stall, StallKind, TaskState};
use greenroom::sync::{Arc, Barrier, Mutex, Once, RwLock};
use greenroom::{Runtime, channel, runtime, task};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;
use support::*;

/// Longer than two searches for deadlocks.
const QUIET: Duration = Duration::from_millis(2500);

fn watched(builder: runtime::Builder) -> (Runtime, mpsc::Receiver<Stall>) {
    let (sender, stalls) = mpsc::channel();
    (builder.on_stall(move |stall| _ = sender.send(stall.clone())).build().unwrap(), stalls)
}

fn named(name: &str, f: impl FnOnce() + Send + 'static) -> task::JoinHandle<()> {
    task::Builder::new().name(name.to_owned()).spawn(f).unwrap()
}

fn lock_in_opposite_orders() {
    let shared = Arc::new(([Mutex::new(()), Mutex::new(())], Barrier::new(2)));
    for (name, first) in [("left", 0), ("right", 1)] {
        let shared = Arc::clone(&shared);
        named(name, move || {
            let _first = shared.0[first].lock();
            shared.1.wait();
            let _second = shared.0[1 - first].lock();
        });
    }
    named("bystander", move || {
        greenroom::sleep(millis(100));
        eventually("the lock is taken", || shared.0[0].try_lock().is_err());
        drop(shared.0[0].lock());
    });
}

#[test]
fn each_kind_of_cycle_is_reported_once_with_exactly_its_tasks() {
    static JOINED: Mutex<()> = Mutex::new(());
    static SCOPED: Mutex<()> = Mutex::new(());
    static GROUPED: Mutex<()> = Mutex::new(());
    static TWICE: Mutex<()> = Mutex::new(());
    static READ: RwLock<()> = RwLock::new(());
    static ONCE: Once = Once::new();
    let (runtime, stalls) = watched(Runtime::builder().processors(2));
    runtime.block_on(|| {
        lock_in_opposite_orders();
        named("joiner", || drop((JOINED.lock(), named("joined", || drop(JOINED.lock())).join())));
        named("scope", || {
            let _held = SCOPED.lock();
            let child = task::Builder::new().name("scoped".to_owned());
            greenroom::scope(|scope| drop(child.spawn_scoped(scope, || drop(SCOPED.lock()))));
        });
        named("group", || {
            let (_held, group) = (GROUPED.lock(), task::Group::new());
            group.spawn_named("grouped", || GROUPED.lock().map(drop).map_err(drop));
            _ = group.wait();
        });
        named("twice", || drop((TWICE.lock(), TWICE.lock())));
        named("once", || ONCE.call_once(|| ONCE.call_once(|| ())));
        named("reader", || {
            let _first = READ.read();
            named("writer", || drop(READ.write()));
            eventually("the writer waits", || READ.try_read().is_err());
            drop(READ.read());
        });
    });

    let cycle = |_| {
        let stall = stalls.recv_timeout(TIME_LIMIT).unwrap();
        assert_eq!(stall.kind, StallKind::Deadlock);
        assert!(stall.tasks.iter().all(|task| task.state == TaskState::Parked
            && task.backtrace.is_some() != platform::has_thread_per_task()));
        let mut names: Vec<_> = stall.tasks.into_iter().map(|task| task.name.unwrap()).collect();
        names.sort();
        names.join(" ")
    };
    let mut cycles: Vec<_> = (0..7).map(cycle).collect();
    cycles.sort();
    assert_eq!(
        cycles,
        ["group grouped", "joined joiner", "left right", "once", "reader", "scope scoped", "twice"]
    );

    runtime.spawn(|| drop(TWICE.lock()));
    assert!(stalls.recv_timeout(QUIET).is_err());
}

#[test]
fn by_default_a_deadlock_goes_to_standard_error_with_its_cure() {
    isolated(|| {
        let (reader, writer) = std::io::pipe().unwrap();
        // SAFETY: both descriptors are open. The test reads its own standard error.
        unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&writer), libc::STDERR_FILENO) };
        lock_in_opposite_orders();
        let mut lines = std::io::BufRead::lines(std::io::BufReader::new(reader)).map(Result::unwrap);
        for words in ["greenroom: deadlock", "Take locks in one order", "waiting for mutex"] {
            assert!(lines.any(|line| line.contains(words)));
        }
    });
}

#[test]
fn waits_that_can_still_end_are_never_reported() {
    static HELD_BY_THREAD: Mutex<()> = Mutex::new(());
    static HELD_BY_RECEIVER: Mutex<()> = Mutex::new(());
    static WITH_DEADLINE: Mutex<()> = Mutex::new(());
    static BUSY: Mutex<()> = Mutex::new(());
    let (runtime, stalls) = watched(Runtime::builder().processors(2));
    let (held, (sender, receiver)) = (HELD_BY_THREAD.lock(), channel::bounded::<()>(0));
    let waiter = runtime.spawn(|| drop(HELD_BY_THREAD.lock()));
    let mut tasks = vec![
        runtime.spawn(|| waiter.join().unwrap()),
        runtime.spawn(move || {
            let held = HELD_BY_RECEIVER.lock();
            let second = greenroom::spawn(|| drop(HELD_BY_RECEIVER.lock()));
            _ = receiver.recv();
            drop(held);
            second.join().unwrap();
        }),
        runtime.spawn(|| {
            let _held = WITH_DEADLINE.lock();
            let child = greenroom::spawn(|| {
                greenroom::with_timeout(QUIET, || WITH_DEADLINE.lock_cancellable().is_err())
            });
            assert!(child.join().unwrap());
        }),
    ];
    let contend = || {
        (0..500).for_each(|_| drop((BUSY.lock(), greenroom::spawn(|| greenroom::sleep(millis(1))).join())))
    };
    tasks.extend((0..4).map(|_| runtime.spawn(contend)));

    assert!(stalls.recv_timeout(QUIET).is_err());
    drop((held, sender));
    bounded(|| tasks.into_iter().for_each(|task| task.join().unwrap()));
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_full_cap_is_reported_once_with_the_tasks_that_fill_it() {
    for (kind, state, cure) in [
        (StallKind::NoThreadToRunOn, TaskState::Unannounced, "greenroom::blocking"),
        (StallKind::BlockingCallsStuck, TaskState::Blocking, "raise max_threads"),
    ] {
        let (runtime, stalls) = watched(Runtime::builder().processors(1).max_threads(8));
        let gate = Arc::new(std::sync::RwLock::new(()));
        let closed = gate.write().unwrap();
        let spawn = |gate: Arc<std::sync::RwLock<()>>| {
            let wait = move || greenroom::as_os_thread(|| drop(gate.read()));
            runtime
                .spawn(move || if state == TaskState::Blocking { greenroom::blocking(wait) } else { wait() })
        };
        let tasks: Vec<_> = (0..20).map(|_| spawn(Arc::clone(&gate))).collect();

        let stall = stalls.recv_timeout(TIME_LIMIT).unwrap();
        assert_eq!(stall.kind, kind);
        assert!(stall.tasks.iter().filter(|task| task.state == state).count() >= 2, "{stall}");
        let text = stall.to_string();
        assert!([cure, "max_threads (8)", file!()].iter().all(|words| text.contains(words)), "{text}");
        assert!(stalls.recv_timeout(millis(1200)).is_err());
        assert!(runtime.stats().threads.peak <= 8);
        drop(closed);
        bounded(|| tasks.into_iter().for_each(|task| task.join().unwrap()));
    }
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_full_cap_that_makes_progress_is_not_reported() {
    let (runtime, stalls) = watched(Runtime::builder().processors(1).max_threads(7));
    let tasks: Vec<_> = (0..100).map(|_| runtime.spawn(|| thread::sleep(millis(100)))).collect();
    bounded(|| tasks.into_iter().for_each(|task| task.join().unwrap()));
    assert!(stalls.try_recv().is_err());
}

#[test]
fn a_hook_that_panics_stops_nothing() {
    let (sender, calls) = mpsc::channel();
    let hook = move |_: &Stall| {
        sender.send(()).unwrap();
        panic!("in the hook");
    };
    let runtime = Runtime::builder().processors(1).on_stall(hook).build().unwrap();
    for _ in 0..2 {
        runtime.block_on(lock_in_opposite_orders);
        calls.recv_timeout(TIME_LIMIT).unwrap();
    }
}

#[test]
fn a_reader_behind_a_writer_that_can_give_up_is_not_deadlocked() {
    static LOCK: RwLock<()> = RwLock::new(());
    static MUTEX: Mutex<()> = Mutex::new(());
    let (runtime, stalls) = watched(Runtime::builder().processors(1));
    let tasks = runtime.block_on(|| {
        let (go, gate) = channel::bounded(1);
        let tasks = [
            parking::spawn_parked(move || drop((LOCK.read(), gate.recv(), MUTEX.lock()))),
            parking::spawn_parked(|| drop(LOCK.write_cancellable())),
            parking::spawn_parked(|| drop((MUTEX.lock(), LOCK.read()))),
            parking::spawn_parked(|| drop(LOCK.write())),
        ];
        go.send(()).unwrap();
        tasks
    });
    assert!(stalls.recv_timeout(QUIET).is_err());
    tasks[1].cancel();
    bounded(|| tasks.into_iter().for_each(|task| task.join().unwrap()));
}

#[test]
fn a_task_well_past_its_deadline_in_a_wait_that_ignores_it_is_reported_once() {
    static LOCK: Mutex<()> = Mutex::new(());
    let (runtime, stalls) = watched(Runtime::builder().processors(1));
    let (held, (sender, receiver)) = (LOCK.lock(), channel::bounded::<()>(0));
    let within = |timeout, wait: Box<dyn FnOnce() + Send>| move || greenroom::with_timeout(timeout, wait);
    let tasks = runtime.block_on(|| {
        let (shielded, patient) = (receiver.clone(), receiver.clone());
        [
            named("recv", within(millis(10), Box::new(move || _ = receiver.recv()))),
            named("lock", within(millis(10), Box::new(|| drop(LOCK.lock())))),
            named(
                "shielded",
                within(millis(10), Box::new(move || _ = greenroom::shield(|| shielded.recv()))),
            ),
            named("in time", within(TIME_LIMIT, Box::new(move || _ = patient.recv()))),
        ]
    });
    let stall = stalls.recv_timeout(TIME_LIMIT).unwrap();
    let mut names: Vec<_> = stall.tasks.iter().map(|task| task.name.as_deref().unwrap()).collect();
    names.sort();
    assert_eq!((stall.kind, names), (StallKind::PastDeadline, vec!["lock", "recv"]));
    assert!(stall.to_string().contains("_cancellable"));
    assert!(stalls.recv_timeout(QUIET).is_err());
    drop((held, sender));
    bounded(|| tasks.into_iter().for_each(|task| task.join().unwrap()));
}
