//! Shutting a runtime down, with its tasks in every state.

use crate::support;

use greenroom::channel::{self, select};
use greenroom::net::TcpListener;
use greenroom::sync::{Arc, Barrier, Condvar, Mutex, Once, OnceLock, RwLock, Semaphore, WaitGroup};
use greenroom::task::{self, Group, ShutDown, sleep_cancellable};
use greenroom::{Cancelled, JoinHandle, Runtime, shield, sleep};
use std::io::{self, Read, Write};
use std::time::Duration;
use support::parking::connected;
use support::{Drops, bounded, eventually, isolated, millis, open_descriptors, process_status, runtime};

const HOUR: Duration = Duration::from_secs(3600);

fn settle(runtime: &Runtime, parked: usize) {
    eventually("the tasks park", || {
        let tasks = runtime.stats().tasks;
        tasks.parked >= parked && tasks.parked == tasks.alive
    });
}

fn was_shut_down<T>(task: JoinHandle<T>) -> bool {
    task.join().is_err_and(|payload| payload.is::<ShutDown>())
}

fn forever<T>(mut wait: impl FnMut() -> T) {
    loop {
        wait();
    }
}

fn sleepy_member() -> Result<(), ()> {
    sleep(HOUR);
    Ok(())
}

/// Every kind of wait, each for something that never happens. Those that fail are tried again.
const WAITS: &[fn()] = &[
    || sleep(HOUR),
    || forever(|| sleep_cancellable(HOUR)),
    task::park,
    || {
        let (mut near, _far) = connected();
        forever(|| near.read(&mut [0]));
    },
    || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        forever(|| listener.accept());
    },
    || {
        let (mut reader, _writer) = greenroom::io::pipe().unwrap();
        forever(|| reader.read(&mut [0]));
    },
    || _ = channel::bounded(0).0.send(()),
    || _ = channel::bounded::<()>(0).1.recv(),
    || _ = channel::unbounded::<()>().1.recv_timeout(HOUR),
    || {
        let (sender, _receiver) = channel::bounded(1);
        forever(|| sender.send(()));
    },
    || {
        let (sender, receiver) = channel::bounded(0);
        select! { send(sender, ()) -> _ => (), recv(receiver) -> _ => (), recv(channel::after(HOUR)) -> _ => () }
    },
    || {
        let mutex = Mutex::new(());
        drop((mutex.lock(), mutex.lock()));
    },
    || {
        let lock = RwLock::new(());
        drop((lock.read(), lock.write()));
    },
    || drop(Condvar::new().wait(Mutex::new(()).lock().unwrap())),
    || _ = Barrier::new(2).wait(),
    || Once::new().wait(),
    || *OnceLock::new().wait(),
    || drop(Semaphore::new(0).acquire()),
    || WaitGroup::new().clone().wait(),
    || greenroom::spawn(task::park).join().unwrap(),
    || greenroom::scope(|scope| drop(scope.spawn(task::park))),
    || {
        let group = Group::with_limit(1);
        forever(|| group.spawn(sleepy_member));
    },
    || {
        let group = Group::new();
        group.spawn(sleepy_member);
        _ = group.wait();
    },
    || greenroom::wait(std::future::pending()),
];

fn park_in_every_wait(runtime: &Runtime, drops: &Drops) -> Vec<JoinHandle<()>> {
    let spawn = |&wait: &fn()| {
        let guard = drops.guard();
        runtime.spawn(move || {
            let _guard = guard;
            wait();
        })
    };
    let tasks = WAITS.iter().map(spawn).collect();
    settle(runtime, WAITS.len());
    tasks
}

#[test]
fn tasks_parked_in_every_kind_of_wait_are_unwound_quietly() {
    let stderr = isolated(|| {
        for (processors, timeout) in [(1, 0), (2, 0), (2, 10)] {
            let (runtime, drops) = (runtime(processors), Drops::default());
            let tasks = park_in_every_wait(&runtime, &drops);
            let report = runtime.shutdown_timeout(millis(timeout));
            assert!(report.left.is_empty() && report.timed_out >= WAITS.len(), "{report:?}");
            assert_eq!(drops.count(), WAITS.len());
            assert_eq!(Vec::from_iter(tasks.into_iter().map(was_shut_down)), [true; WAITS.len()]);
        }
    });
    assert_eq!(stderr.unwrap_or_default(), "");
}

#[test]
fn tasks_that_obey_the_cancel_return_and_the_timeout_is_not_waited_out() {
    bounded(|| {
        let (runtime, (mut near, mut far)) = (runtime(2), connected());
        let reader = runtime.spawn(move || {
            let cause = Cancelled::of(&near.read(&mut [0]).unwrap_err());
            sleep(millis(5));
            shield(|| near.write_all(b"bye")).unwrap();
            cause
        });
        settle(&runtime, 1);
        let report = runtime.shutdown_timeout(Duration::MAX);
        assert!(report.timed_out == 0 && report.left.is_empty(), "{report:?}");
        assert_eq!(reader.join().unwrap(), Some(Cancelled::Shutdown));
        assert_eq!(io::read_to_string(&mut far).unwrap(), "bye");
    });
}

#[test]
fn busy_tasks_and_tasks_that_never_started_are_dropped() {
    bounded(|| {
        let (runtime, drops) = (runtime(2), Drops::default());
        let (sender, receiver) = channel::unbounded();
        runtime.spawn(|| forever(greenroom::yield_now));
        runtime.spawn(move || forever(|| (sender.send(()), receiver.recv())));
        let guards = Vec::from_iter((0..5000).map(|_| drops.guard()));
        runtime.block_on(|| {
            guards.into_iter().for_each(|guard| drop(greenroom::spawn(move || (sleep(HOUR), guard))))
        });
        assert!(runtime.shutdown_timeout(Duration::ZERO).left.is_empty());
        assert_eq!(drops.count(), 5000);
    });
}

#[test]
fn a_destructor_may_wait_while_its_task_is_unwound() {
    struct Farewell(channel::Sender<()>);
    impl Drop for Farewell {
        fn drop(&mut self) {
            sleep(millis(5));
            _ = sleep_cancellable(HOUR);
            self.0.send(()).unwrap();
        }
    }
    bounded(|| {
        let (runtime, (sender, farewells)) = (runtime(1), channel::unbounded());
        runtime.spawn(|| (Farewell(sender), sleep(HOUR)));
        settle(&runtime, 1);
        drop(runtime);
        assert_eq!(farewells.try_recv(), Ok(()));
    });
}

#[test]
fn what_the_unwound_tasks_waited_on_still_works() {
    bounded(|| {
        let (runtime, mutex, (near, mut far)) = (runtime(2), Arc::new(Mutex::new(())), connected());
        let (held, (sender, receiver)) = (mutex.lock().unwrap(), channel::bounded(0));
        let (shared, inbox, mut reader) = (Arc::clone(&mutex), receiver.clone(), near.try_clone().unwrap());
        runtime.spawn(move || drop(shared.lock()));
        runtime.spawn(move || inbox.recv());
        runtime.spawn(move || reader.read(&mut [0]));
        settle(&runtime, 3);
        drop((runtime, held));
        assert!(mutex.try_lock().is_ok() && sender.try_send(()).unwrap_err().is_full());

        let next = support::runtime(1);
        let reader = next.spawn(|| io::read_to_string(near).unwrap());
        settle(&next, 1);
        far.write_all(b"still here").unwrap();
        drop(far);
        assert_eq!(reader.join().unwrap(), "still here");
    });
}

#[test]
fn a_task_stuck_in_a_system_call_is_reported_and_cleaned_up_when_it_returns() {
    let stuck: [fn(&mut io::PipeReader) -> io::Result<usize>; 2] =
        [|pipe| greenroom::blocking(|| pipe.read(&mut [0])), |pipe| pipe.read(&mut [0])];
    isolated(|| {
        let threads = process_status("Threads");
        for read in stuck {
            let (runtime, drops, (mut pipe, writer)) = (runtime(1), Drops::default(), io::pipe().unwrap());
            let (guard, (entered, entering)) = (drops.guard(), channel::unbounded());
            let task = runtime.spawn(move || (guard, entered.send(()), read(&mut pipe), sleep(HOUR)));
            entering.recv().unwrap();
            let report = runtime.shutdown_timeout(millis(5));
            assert_eq!(Vec::from_iter(report.left.iter().map(|task| task.id())), [task.task().id()]);
            assert_eq!(drops.count(), 0);
            drop(writer);
            assert!(was_shut_down(task) && drops.count() == 1);
            eventually("the threads go", || process_status("Threads") == threads);
        }
    });
}

#[test]
fn a_task_queued_for_a_blocking_call_is_unwound_and_poisons_its_lock() {
    static MUTEX: Mutex<()> = Mutex::new(());
    bounded(|| {
        let runtime = Runtime::builder().processors(1).max_blocking_calls(1).build().unwrap();
        let (release, held) = channel::bounded::<()>(0);
        let holder = runtime.spawn(move || greenroom::blocking(|| held.recv()));
        eventually("the call begins", || runtime.stats().blocking.running == 1);
        let queued = runtime.spawn(|| MUTEX.lock().map(|_guard| greenroom::blocking(|| ())).is_ok());
        eventually("the second queues", || runtime.stats().blocking.queued == 1);
        assert_eq!(runtime.shutdown_timeout(Duration::ZERO).left.len(), 1);
        assert!(was_shut_down(queued) && MUTEX.is_poisoned());
        drop(release);
        assert!(holder.join().is_ok());
    });
}

#[test]
fn a_shielded_task_may_finish_and_one_that_never_does_is_leaked() {
    bounded(|| {
        let (runtime, drops) = (runtime(1), Drops::default());
        let brief = runtime.spawn(|| (sleep_cancellable(HOUR), shield(|| sleep_cancellable(millis(20)))).1);
        let guard = drops.guard();
        let endless = runtime.spawn(move || (guard, shield(|| sleep(HOUR))));
        settle(&runtime, 2);
        let report = runtime.shutdown_timeout(millis(1));
        assert_eq!(Vec::from_iter(report.left.iter().map(|task| task.id())), [endless.task().id()]);
        assert_eq!(brief.join().unwrap(), Ok(()));
        assert!(was_shut_down(endless) && drops.count() == 0);
    });
}

#[test]
fn a_scope_keeps_what_a_stuck_child_borrows() {
    bounded(|| {
        let (runtime, drops, (mut pipe, writer)) = (runtime(2), Drops::default(), io::pipe().unwrap());
        let (guard, (sender, messages)) = (drops.guard(), channel::unbounded());
        runtime.spawn(move || {
            let (_guard, borrowed) = (guard, [7_u8; 64]);
            greenroom::scope(|scope| {
                scope.spawn(|| {
                    greenroom::blocking(|| {
                        (sender.send(borrowed), pipe.read(&mut [0]), sender.send(borrowed))
                    })
                });
                sleep(HOUR);
            });
        });
        messages.recv().unwrap();
        assert_eq!(runtime.shutdown_timeout(Duration::ZERO).left.len(), 2);
        assert_eq!(drops.count(), 0);
        drop(writer);
        assert_eq!(messages.recv(), Ok([7; 64]));
    });
}

#[test]
fn a_task_can_shut_down_its_own_runtime() {
    isolated(|| {
        let (threads, runtime, drops) = (process_status("Threads"), runtime(2), Drops::default());
        park_in_every_wait(&runtime, &drops);
        let task = runtime.handle().clone().spawn(|| drop(runtime));
        task.join().unwrap();
        eventually("the threads go", || process_status("Threads") == threads);
        assert_eq!(drops.count(), WAITS.len());
    });
}

#[test]
fn a_task_can_run_and_shut_down_another_runtime() {
    support::in_task(1, || {
        let (inner, drops) = (runtime(1), Drops::default());
        assert_eq!(inner.block_on(|| 7), 7);
        park_in_every_wait(&inner, &drops);
        drop(inner);
        assert_eq!((drops.count(), greenroom::check_cancelled()), (WAITS.len(), Ok(())));
    });
}

/// Each of 10,000 shielded tasks joins the one before. Returns the last.
fn chain(runtime: &Runtime, first: fn()) -> JoinHandle<()> {
    let join = |previous: JoinHandle<()>, _| runtime.spawn(|| shield(|| drop(previous.join())));
    let last = (1..10_000).fold(runtime.spawn(first), join);
    settle(runtime, 10_000);
    last
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_long_chain_of_shielded_joins_ends_link_by_link() {
    bounded(|| {
        let runtime = runtime(2);
        let last = chain(&runtime, || sleep(HOUR));
        assert!(runtime.shutdown_timeout(Duration::ZERO).left.is_empty());
        last.join().unwrap();
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_long_chain_of_shielded_joins_that_never_ends_is_abandoned() {
    bounded(|| {
        let runtime = runtime(2);
        let last = chain(&runtime, || shield(|| sleep(HOUR)));
        assert_eq!(runtime.shutdown_timeout(Duration::ZERO).left.len(), 10_000);
        assert!(was_shut_down(last));
    });
}

#[test]
fn a_task_spawned_after_the_shutdown_has_its_closure_dropped() {
    bounded(|| {
        let (handle, drops) = (runtime(1).handle().clone(), Drops::default());
        let guard = drops.guard();
        let task = handle.spawn(move || -> () { panic!("it ran with {guard:?}") });
        assert_eq!(drops.count(), 1);
        assert!(was_shut_down(task));
    });
}

#[test]
fn spawns_that_race_with_the_shutdown_all_end_and_are_all_dropped() {
    bounded(|| {
        for _ in 0..50 {
            let (runtime, drops) = (runtime(1), Drops::default());
            let (handle, shared) = (runtime.handle().clone(), drops.clone());
            let spawner = std::thread::spawn(move || {
                let spawn = |guard| handle.spawn(move || drop(guard));
                (1..).find(|_| was_shut_down(spawn(shared.guard()))).unwrap()
            });
            eventually("a task runs", || drops.count() > 0);
            drop(runtime);
            assert_eq!(spawner.join().unwrap(), drops.count());
        }
    });
}

#[test]
fn a_thousand_runtimes_leave_no_threads_descriptors_or_memory() {
    let cycle = |_| {
        let (runtime, (mut near, _far)) = (runtime(2), connected());
        runtime.spawn(|| sleep(HOUR));
        runtime.spawn(move || near.read(&mut [0]));
        runtime.block_on(|| greenroom::blocking(greenroom::yield_now));
    };
    isolated(|| {
        let counts = || (process_status("Threads"), open_descriptors());
        let before = counts();
        (0..100).for_each(cycle);
        let memory = || ["VmRSS", "VmPTE"].map(process_status).iter().sum::<usize>();
        let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
        let (warm_memory, warm_mappings) = (memory(), mappings());
        (100..1000).for_each(cycle);
        assert_eq!(counts(), before);
        // Less than half a page, and a tenth of a mapping, for each.
        assert!(memory() < warm_memory + 1800, "{warm_memory} KiB grew to {}", memory());
        assert!(mappings() < warm_mappings + 90, "{warm_mappings} mappings grew to {}", mappings());
    });
}

#[test]
fn the_program_ends_while_a_task_is_blocked_in_a_system_call() {
    isolated(|| {
        greenroom::spawn(|| greenroom::blocking(|| std::thread::sleep(HOUR)));
        eventually("the call begins", || greenroom::stats().tasks.blocking == 1);
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_leaked_task_leaves_the_lines_that_others_share() {
    bounded(|| {
        let (runtime, locks) = (runtime(2), Arc::new((Mutex::new(()), RwLock::new(()))));
        let held = (locks.0.lock().unwrap(), locks.1.read().unwrap());
        let [buffered, rendezvous, selected] = [1, 0, 0].map(channel::bounded::<u8>);
        let (first, second) = (Arc::clone(&locks), Arc::clone(&locks));
        runtime.spawn(move || shield(|| drop(first.0.lock())));
        runtime.spawn(move || shield(|| drop(second.1.write())));
        for receiver in [buffered.1.clone(), rendezvous.1.clone()] {
            runtime.spawn(move || shield(|| receiver.recv()));
        }
        let receiver = selected.1.clone();
        runtime.spawn(move || shield(|| select! { recv(receiver) -> _ => (), default(HOUR) => () }));
        settle(&runtime, 5);
        let other = support::runtime(1);
        let (shared, receiver) = (Arc::clone(&locks), buffered.1.clone());
        let behind = [
            other.spawn(move || drop(shared.0.lock())),
            other.spawn(move || assert_eq!(receiver.recv(), Ok(7))),
        ];
        settle(&other, 2);

        assert_eq!(runtime.shutdown_timeout(Duration::ZERO).left.len(), 5);
        drop(locks.1.read());
        drop(held);
        buffered.0.send(7).unwrap();
        behind.into_iter().for_each(|task| task.join().unwrap());
        assert!(rendezvous.0.try_send(7).is_err() && selected.0.try_send(7).is_err());
    });
}

#[test]
fn a_joiners_waker_cannot_hold_up_a_shutdown() {
    struct Locking(Arc<std::sync::Mutex<()>>);
    impl std::task::Wake for Locking {
        fn wake(self: Arc<Self>) {
            drop(self.0.lock());
        }
    }
    bounded(|| {
        let (runtime, lock) = (runtime(1), Arc::new(std::sync::Mutex::new(())));
        let mut task = runtime.spawn(|| shield(|| sleep(HOUR)));
        settle(&runtime, 1);
        let waker = Arc::new(Locking(Arc::clone(&lock))).into();
        assert!(std::pin::Pin::new(&mut task).poll(&mut std::task::Context::from_waker(&waker)).is_pending());
        let held = lock.lock();
        drop(runtime);
        drop(held);
        assert!(task.join().is_err());
    });
}

/// Runs `task` until it parks, and shuts down. It must be leaked and reported, for `reason`.
fn assert_is_leaked(reason: &str, task: fn()) {
    let stderr = isolated(|| {
        let (runtime, drops) = (runtime(1), Drops::default());
        let (leaked, guard) = (runtime.spawn(task), drops.guard());
        let other = runtime.spawn(move || (sleep(HOUR), guard));
        eventually("they park", || runtime.stats().timers == 2);
        let left = runtime.shutdown_timeout(Duration::ZERO).left;
        assert_eq!(Vec::from_iter(left.iter().map(task::Task::id)), [leaked.task().id()]);
        assert!(leaked.join().unwrap_err().is::<ShutDown>() && other.join().is_err());
        assert_eq!(drops.count(), 1);
        support::kernel::assert_goes_quiet();
    });
    assert!(
        stderr.as_ref().is_none_or(|text| text.contains("has leaked task") && text.contains(reason)),
        "{stderr:?}"
    );
}

#[test]
fn a_destructor_that_panics_over_the_shutdown_aborts_nothing() {
    struct Pool(Option<JoinHandle<()>>);
    impl Drop for Pool {
        fn drop(&mut self) {
            self.0.take().unwrap().join().unwrap();
        }
    }
    assert_is_leaked("a destructor panicked", || {
        let _pool = Pool(Some(greenroom::spawn(|| {
            loop {
                task::park()
            }
        })));
        sleep(HOUR);
    });
}

#[test]
fn a_task_that_waits_inside_a_c_callback_aborts_nothing() {
    extern "C" fn callback() {
        sleep(HOUR);
    }
    assert_is_leaked("a C function", || callback());
}

#[test]
fn a_loop_that_catches_the_shutdown_is_parked_for_good() {
    assert_is_leaked("keeps catching", || {
        loop {
            _ = std::panic::catch_unwind(|| sleep(HOUR));
        }
    });
}

#[track_caller]
fn assert_aborts(body: impl FnOnce()) {
    let without_core = || support::kernel::with_limit(libc::RLIMIT_CORE, 0, body);
    let Some(output) = support::child_output(|_| (), without_core) else { return };
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&output.status), Some(libc::SIGABRT));
}

fn unwind_a_task_that_holds(held: impl Send + 'static) {
    let runtime = runtime(1);
    runtime.spawn(|| (held, sleep(HOUR)).1);
    settle(&runtime, 1);
}

#[test]
fn another_abort_after_a_shutdown_still_ends_the_process_through_a_one_shot_handler() {
    extern "C" fn raise_again(signal: libc::c_int) {
        // SAFETY: the call takes no pointers.
        unsafe { libc::raise(signal) };
    }
    assert_aborts(|| {
        // SAFETY: all zeroes is a valid action, and the handler only raises.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (raise_again as *const () as usize, libc::SA_RESETHAND);
            libc::sigaction(libc::SIGABRT, &action, std::ptr::null_mut());
        }
        unwind_a_task_that_holds(());
        runtime(1).block_on(|| std::process::abort())
    });
}

#[test]
fn a_stack_overflow_during_a_shutdown_still_ends_the_process() {
    struct Bottomless;
    impl Drop for Bottomless {
        fn drop(&mut self) {
            support::overflow_the_stack(0);
        }
    }
    assert_aborts(|| unwind_a_task_that_holds(Bottomless));
}
