//! Tasks that wait in std's, parking_lot's and crossbeam's primitives, and in locks that block a thread.

use crate::support;

use greenroom::{Runtime, blocking};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Condvar, Mutex, OnceLock, RwLock, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};
use support::crowd::*;
use support::kernel::threads;
use support::{TIME_LIMIT, bounded, eventually, in_task, isolated, millis, runtime};

/// `count` tasks call `wait`, and must hold no thread until `release`.
fn assert_park(count: usize, wait: impl Fn() + Clone + Send + 'static, release: impl FnOnce()) {
    let (others, runtime) = (threads(), runtime(2));
    let tasks = spawn_many(&runtime, count, move |_| wait());
    await_parked(&runtime, count);
    let stats = runtime.stats();
    assert_eq!(stats.tasks.unannounced, 0);
    // The monitor may have taken a slow start for a computation. Those threads are spare now.
    assert!(threads() - others <= stats.threads.peak && stats.threads.blocked == 0, "{stats}");
    assert!(stats.threads.peak < 30, "{stats}");
    release();
    join_all(tasks);
}

#[test]
#[cfg_attr(any(thread_per_task, not(feature = "std-locks")), ignore = "needs std's locks to park")]
fn fifteen_thousand_waiters_for_a_mutex_take_no_threads() {
    isolated(|| {
        static COUNT: Mutex<usize> = Mutex::new(0);
        let held = COUNT.lock();
        assert_park(15_000, || *COUNT.lock().unwrap() += 1, || drop(held));
        assert_eq!(*COUNT.lock().unwrap(), 15_000);
    });
}

#[test]
#[cfg_attr(any(thread_per_task, not(feature = "std-locks")), ignore = "needs std's locks to park")]
fn every_kind_of_wait_parks() {
    const TASKS: usize = 200;
    isolated(|| {
        static RW: RwLock<()> = RwLock::new(());
        let held = RW.write();
        assert_park(TASKS, || drop(RW.read()), || drop(held));
        let held = RW.read();
        assert_park(TASKS, || drop(RW.write()), || drop(held));

        static FLAG: (Mutex<bool>, Condvar) = (Mutex::new(false), Condvar::new());
        let raise = || (*FLAG.0.lock().unwrap() = true, FLAG.1.notify_all()).1;
        assert_park(TASKS, || drop(FLAG.1.wait_while(FLAG.0.lock().unwrap(), |raised| !*raised)), raise);

        static ONCE: OnceLock<u8> = OnceLock::new();
        assert_park(TASKS, || assert_eq!(*ONCE.wait(), 7), || ONCE.set(7).unwrap());

        static BARRIER: Barrier = Barrier::new(TASKS + 1);
        assert_park(TASKS, || _ = BARRIER.wait(), || _ = BARRIER.wait());

        let (sender, receiver) = mpsc::sync_channel(0);
        assert_park(
            TASKS,
            move || sender.send(()).unwrap(),
            || assert_eq!(receiver.iter().take(TASKS).count(), TASKS),
        );

        let (sender, parked) = mpsc::channel();
        let park = move || (sender.send(thread::current()), thread::park_timeout(TIME_LIMIT * 10)).1;
        assert_park(TASKS, park, || parked.try_iter().for_each(|thread| thread.unpark()));

        static FAST: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let held = FAST.lock();
        assert_park(TASKS, || parking_lot::MutexGuard::unlock_fair(FAST.lock()), || drop(held));

        let (sender, receiver) = crossbeam_channel::unbounded::<()>();
        assert_park(TASKS, move || assert!(receiver.recv().is_err()), || drop(sender));
    });
}

#[test]
fn tasks_threads_and_blocking_calls_share_one_lock_and_one_condition() {
    bounded(|| {
        const TURNS: usize = 300;
        let (runtime, turn) = (runtime(2), Arc::new((Mutex::new(0), Condvar::new())));
        let play = move |place: usize| {
            for round in 0..TURNS {
                let take_turn = || {
                    let mut now =
                        turn.1.wait_while(turn.0.lock().unwrap(), |now| *now != 9 * round + place).unwrap();
                    greenroom::yield_now();
                    *now += 1;
                    turn.1.notify_all();
                };
                if place.is_multiple_of(3) { blocking(take_turn) } else { take_turn() }
            }
        };
        let plain = [6, 7, 8]
            .map(|place| (play.clone(), place))
            .map(|(play, place)| thread::spawn(move || play(place)));
        join_all(spawn_many(&runtime, 6, play));
        plain.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn timed_waits_end_and_are_never_early() {
    in_task(1, || {
        let (began, (_sender, receiver)) = (Instant::now(), mpsc::channel::<()>());
        assert_eq!(receiver.recv_timeout(millis(20)), Err(mpsc::RecvTimeoutError::Timeout));
        assert!(
            Condvar::new().wait_timeout(Mutex::new(()).lock().unwrap(), millis(20)).unwrap().1.timed_out()
        );
        let mutex = parking_lot::Mutex::new(());
        let _held = mutex.lock();
        assert!(mutex.try_lock_for(millis(20)).is_none());
        assert!(began.elapsed() >= millis(60));
    });
}

#[test]
fn a_raw_futex_call_gets_the_kernels_answers() {
    fn answers() -> Vec<Result<libc::c_long, i32>> {
        let (word, other) = (AtomicU32::new(5), AtomicU32::new(0));
        let time = |tv_sec, tv_nsec| libc::timespec { tv_sec, tv_nsec };
        let call = |operation: i32, value: u32, timeout: libc::timespec, bits: i32| {
            let operation = operation | libc::FUTEX_PRIVATE_FLAG;
            // SAFETY: every pointer is to a live local.
            let result =
                unsafe { libc::syscall(libc::SYS_futex, &word, operation, value, &timeout, &other, bits) };
            if result < 0 { Err(io::Error::last_os_error().raw_os_error().unwrap()) } else { Ok(result) }
        };
        vec![
            call(libc::FUTEX_WAIT, 4, time(9, 0), 0),
            call(libc::FUTEX_WAIT, 5, time(0, 1000), 0),
            call(libc::FUTEX_WAIT, 5, time(0, 0), 0),
            call(libc::FUTEX_WAIT, 5, time(-1, 0), 0),
            call(libc::FUTEX_WAIT, 5, time(0, 1_000_000_000), 0),
            call(libc::FUTEX_WAIT_BITSET, 5, time(1, 0), -1),
            call(libc::FUTEX_WAIT_BITSET | libc::FUTEX_CLOCK_REALTIME, 5, time(1, 0), -1),
            call(libc::FUTEX_WAIT_BITSET, 5, time(1, 0), 0),
            call(libc::FUTEX_WAKE, 1, time(0, 0), 0),
            call(libc::FUTEX_WAKE_BITSET, 1, time(0, 0), 0),
            call(99, 1, time(0, 0), 0),
        ]
    }
    let from_kernel = answers();
    assert_eq!(from_kernel[..2], [Err(libc::EAGAIN), Err(libc::ETIMEDOUT)]);
    assert_eq!(in_task(1, answers), from_kernel);
}

#[test]
#[cfg_attr(any(thread_per_task, not(feature = "std-locks")), ignore = "needs std's locks to park")]
fn a_dump_shows_where_they_wait() {
    static LEDGER: Mutex<()> = Mutex::new(());
    #[inline(never)]
    fn post_to_ledger() {
        drop(std::hint::black_box(LEDGER.lock()));
    }
    bounded(|| {
        let (runtime, held) = (runtime(1), LEDGER.lock());
        let tasks = spawn_many(&runtime, 5, |_| post_to_ledger());
        await_parked(&runtime, 5);
        let text = runtime.dump().to_string();
        assert!(
            ["5 parked tasks", "on futex 0x", "post_to_ledger"].iter().all(|words| text.contains(words)),
            "{text}"
        );
        drop(held);
        join_all(tasks);
    });
}

#[test]
fn waiters_go_on_after_their_runtime_has_stopped_and_lose_the_lock_to_nobody() {
    isolated(|| {
        static SHARED: parking_lot::Mutex<usize> = parking_lot::Mutex::new(0);
        let (others, runtime, held) = (threads(), runtime(2), SHARED.lock());
        let (started, starts) = mpsc::channel();
        let tasks = spawn_many(&runtime, 100, move |number| {
            started.send(()).unwrap();
            *(if number % 10 == 0 { SHARED.try_lock_for(TIME_LIMIT).unwrap() } else { SHARED.lock() }) += 1;
        });
        assert_eq!(starts.iter().take(100).count(), 100);
        assert_eq!(runtime.shutdown_timeout(Duration::ZERO).left.len(), 100);
        parking_lot::MutexGuard::unlock_fair(held);
        join_all(tasks);
        assert_eq!(*SHARED.lock(), 100);
        eventually("the runtime's threads go", || threads() == others);
    });
}

#[test]
fn a_signal_handler_may_unpark_a_task_whatever_it_interrupts() {
    static SLEEPER: OnceLock<thread::Thread> = OnceLock::new();
    static SENT: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn unpark(_: libc::c_int) {
        SENT.fetch_add(1, SeqCst);
        SLEEPER.get().into_iter().for_each(thread::Thread::unpark);
    }
    isolated(|| {
        static DONE: AtomicBool = AtomicBool::new(false);
        let runtime = runtime(1);
        let worker = runtime.block_on(support::kernel::kernel_thread);
        let busy = spawn_many(&runtime, 2, |_| {
            while !DONE.load(SeqCst) {
                ping_pong(10, greenroom::task::park);
                drop(std::hint::black_box(vec![0_u8; 5000]));
            }
        });
        // SAFETY: the handler makes an atomic addition and a futex call.
        unsafe { libc::signal(libc::SIGUSR1, unpark as *const () as usize) };
        let (seen, sightings) = mpsc::channel();
        let sleeper = runtime.spawn(move || {
            SLEEPER.set(thread::current()).unwrap();
            while seen.send(SENT.load(SeqCst)).is_ok() {
                thread::park();
            }
        });
        for round in 0..2000 {
            while sightings.recv_timeout(TIME_LIMIT).unwrap() < round {}
            // SAFETY: the calls take no pointers. The worker may have gone.
            assert!(unsafe {
                libc::syscall(libc::SYS_tgkill, libc::getpid(), worker, libc::SIGUSR1) == 0
                    || libc::raise(libc::SIGUSR1) == 0
            });
        }
        drop(sightings);
        DONE.store(true, SeqCst);
        SLEEPER.wait().unpark();
        join_all(busy.into_iter().chain([sleeper]));
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_signal_handler_that_waits_keeps_its_thread() {
    static LOCK: Mutex<()> = Mutex::new(());
    static ENTERED: AtomicBool = AtomicBool::new(false);
    extern "C" fn wait(_: libc::c_int) {
        ENTERED.store(true, SeqCst);
        drop(LOCK.lock());
    }
    isolated(|| {
        let (runtime, held) = (runtime(1), LOCK.lock());
        let task = runtime.spawn(|| {
            thread::park_timeout(millis(1));
            // SAFETY: nothing that the handler interrupts has the lock.
            unsafe { (libc::signal(libc::SIGUSR1, wait as *const () as usize), libc::raise(libc::SIGUSR1)) }
        });
        eventually("it blocks", || ENTERED.load(SeqCst) && runtime.stats().tasks.unannounced == 1);
        drop(held);
        task.join().unwrap();
    });
}

/// A lock whose waiters block their threads.
struct CMutex(UnsafeCell<libc::pthread_mutex_t>);

// SAFETY: only pthread calls touch it.
unsafe impl Sync for CMutex {}

impl CMutex {
    fn during(&'static self, f: impl FnOnce()) {
        // SAFETY: the mutex is initialised, and never moves.
        unsafe { libc::pthread_mutex_lock(self.0.get()) };
        f();
        // SAFETY: as above, and the caller holds it.
        unsafe { libc::pthread_mutex_unlock(self.0.get()) };
    }
}

/// Far more tasks than threads each hold a lock around calls that never have to wait.
fn log_in_sequence(tasks: usize, locked: fn(&dyn Fn())) {
    let runtime = Runtime::builder().processors(2).max_threads(200).build().unwrap();
    let (log, entries) = greenroom::channel::unbounded();
    let tasks =
        spawn_many(&runtime, tasks, move |_| (0..200).for_each(|_| locked(&|| log.send(()).unwrap())));
    assert_eq!(std::iter::from_fn(|| entries.recv_timeout(TIME_LIMIT).ok()).count(), tasks.len() * 200);
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn holders_of_a_std_lock_that_are_made_to_yield_stop_nothing() {
    static SEQUENCE: Mutex<()> = Mutex::new(());
    log_in_sequence(3000, |f| SEQUENCE.lock().map(|_held| f()).unwrap());
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn holders_of_a_c_lock_that_are_made_to_yield_resume_before_more_threads_are_spent() {
    static SEQUENCE: CMutex = CMutex(UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER));
    log_in_sequence(3000, |f| SEQUENCE.during(f));
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_dump_names_a_task_that_was_made_to_yield() {
    bounded(|| {
        let (runtime, latch) = (runtime(1), Latch::default());
        let never_waiting = spawn_held(&runtime, 2, &latch, |latch| {
            let (sender, receiver) = greenroom::channel::unbounded();
            while !latch.is_open() {
                sender.send(()).unwrap();
                receiver.recv().unwrap();
            }
        });
        eventually("it is named", || runtime.dump().to_string().contains("made to yield"));
        latch.open();
        join_all(never_waiting);
    });
}
