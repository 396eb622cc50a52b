//! To Rust and to glibc a task is one thread, whichever OS threads carry it. Run these under
//! `--profile lto` too, where the optimiser caches the addresses of thread-locals most freely.

use crate::support;

use greenroom::{as_os_thread, blocking, task};
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ffi::{CString, c_int};
use std::process::Command;
use std::rc::Rc;
use std::sync::{Arc, Barrier};
use std::{fs, io, mem, panic, thread};
use support::crowd::*;
use support::kernel::{kernel_thread, threads};
use support::parking::{fail, panic_message, spawn_parked};
use support::{DropGuard, Drops, bounded, eventually, in_task, isolated, millis, runtime};

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(0) };
    static SHARED: Rc<RefCell<Vec<usize>>> = Rc::default();
    static GUARDS: RefCell<Vec<DropGuard>> = RefCell::default();
}
scoped_tls::scoped_thread_local!(static SCOPED: String);

/// Gives up the thread in every way, until the task is on another one.
#[inline(always)]
fn migrate() {
    let origin = kernel_thread();
    for round in 0.. {
        match round % 3 {
            0 => greenroom::sleep(millis(1) / 10),
            1 => greenroom::yield_now(),
            _ => blocking(|| thread::sleep(millis(1))),
        }
        if kernel_thread() != origin {
            break;
        }
    }
}

/// Runs `body` in a hundred tasks, beside others that keep the workers changing places.
fn in_a_crowd<T: Send + 'static>(body: fn(usize) -> T) -> Vec<T> {
    bounded(move || {
        let (runtime, stop) = (runtime(2), Latch::default());
        let stirrers = spawn_held(&runtime, 4, &stop, |stop| {
            while !stop.is_open() {
                blocking(|| thread::sleep(millis(1)));
            }
        });
        let results = join_all(spawn_many(&runtime, 100, body));
        stop.open();
        join_all(stirrers);
        results
    })
}

/// Repeats `action` in a task while identities are made, run and retired.
fn amid_churn(action: impl Fn(usize) + Send + Sync) {
    let runtime = greenroom::Runtime::builder().processors(2).thread_keep_alive(millis(0)).build().unwrap();
    for round in 0..20 {
        let sleepers = spawn_many(&runtime, 50, |n| greenroom::sleep(millis(n as u64 % 3)));
        runtime.block_on(|| action(round));
        join_all(sleepers);
    }
    eventually("every identity is retired", || runtime.stats().stacks == 0);
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn thread_locals_move_with_their_task() {
    in_a_crowd(|number| {
        NUMBER.set(number);
        let shared = SHARED.with(Rc::clone);
        let mut borrowed = shared.borrow_mut();
        for step in 1..=5 {
            borrowed.push(number);
            migrate();
            NUMBER.set(NUMBER.get() + 1);
            assert_eq!(NUMBER.get(), number + step);
            assert!(SHARED.with(|again| Rc::ptr_eq(again, &shared)));
        }
        assert!(borrowed.ends_with(&[number; 5]));
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_scoped_thread_local_is_seen_by_its_own_task_alone() {
    in_a_crowd(|number| {
        assert!(!SCOPED.is_set());
        SCOPED.set(&number.to_string(), || {
            migrate();
            SCOPED.with(|text| assert_eq!(*text, number.to_string()));
        });
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn errno_survives_every_kind_of_wait() {
    in_a_crowd(|number| {
        let code = 1000 + number as c_int;
        // SAFETY: this is the caller's own `errno`.
        unsafe { *libc::__errno_location() = code };
        for _ in 0..5 {
            migrate();
            greenroom::spawn(|| fs::File::open("").is_err()).join().unwrap();
            assert_eq!(io::Error::last_os_error().raw_os_error(), Some(code));
        }
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_task_is_the_same_thread_throughout() {
    in_a_crowd(|_| {
        // SAFETY: the call has no preconditions.
        let identity = || (thread::current().id(), unsafe { libc::pthread_self() });
        let before = identity();
        migrate();
        assert_eq!(identity(), before);
    });
}

#[test]
fn tasks_under_way_are_different_threads() {
    let ids = bounded(|| {
        let runtime = runtime(1);
        let tasks = spawn_many(&runtime, 500, |_| (task::park(), thread::current().id()));
        await_parked(&runtime, 500);
        unpark_all(tasks)
    });
    assert_eq!(HashSet::<_>::from_iter(ids).len(), 500);
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_destructor_that_parks_during_a_panic_is_alone_in_panicking() {
    struct Slow;
    impl Drop for Slow {
        fn drop(&mut self) {
            migrate();
            assert!(thread::panicking());
        }
    }
    in_a_crowd(|number| {
        if number % 2 == 0 {
            let unwinding = panic::catch_unwind(|| {
                let _slow = Slow;
                fail("unwinding")
            });
            assert_eq!(unwinding.unwrap_err().downcast_ref(), Some(&"unwinding"));
        }
        migrate();
        assert!(!thread::panicking());
    });
}

#[cfg(target_env = "gnu")]
#[test]
fn a_recursive_pthread_mutex_tells_tasks_on_one_thread_apart() {
    static mut MUTEX: libc::pthread_mutex_t = libc::PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    // SAFETY: the mutex is initialised, and never moves.
    let try_lock = || unsafe { libc::pthread_mutex_trylock(&raw mut MUTEX) };
    in_task(1, move || {
        let holder = spawn_parked(move || (try_lock(), task::park(), try_lock()));
        assert_eq!(try_lock(), libc::EBUSY);
        assert_eq!(unpark_all(vec![holder]), [(0, (), 0)]);
    });
}

#[test]
fn stds_park_and_threads_work_from_a_task() {
    in_task(1, || {
        let (task, latch) = (thread::current(), Latch::default());
        thread::scope(|scope| {
            scope.spawn(|| (latch.open(), task.unpark()));
            while !latch.is_open() {
                thread::park();
            }
        });
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn thread_local_destructors_run_once_when_identities_retire() {
    isolated(|| {
        let (others, runtime, drops) = (threads(), thrifty_runtime(2), Drops::default());
        let source = drops.clone();
        let tasks = spawn_many(&runtime, 300, move |_| {
            GUARDS.with_borrow_mut(|guards| guards.push(source.guard()));
            task::park();
        });
        await_parked(&runtime, 300);
        thread::sleep(millis(50));
        assert_eq!(drops.count(), 0);
        unpark_all(tasks);
        eventually("all are retired", || runtime.stats().stacks == 0 && threads() == others + 3);
        drop(runtime);
        assert_eq!(drops.count(), 300);
    });
}

#[test]
fn a_thread_local_destructor_may_block_and_use_the_runtime() {
    struct Last(greenroom::runtime::Handle, Arc<Barrier>);
    impl Drop for Last {
        fn drop(&mut self) {
            self.1.wait();
            greenroom::sleep(millis(1));
            self.0.spawn(|| ()).join().unwrap();
            self.1.wait();
        }
    }
    thread_local!(static LAST: Cell<Option<Last>> = const { Cell::new(None) });
    bounded(|| {
        let (runtime, barrier) = (thrifty_runtime(1), Arc::new(Barrier::new(2)));
        let last = Last(runtime.handle().clone(), Arc::clone(&barrier));
        runtime.spawn(|| LAST.set(Some(last))).join().unwrap();
        barrier.wait();
        assert_serves(&runtime);
        barrier.wait();
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn as_os_thread_is_the_thread_that_the_kernel_knows() {
    /// Whether glibc's idea of the caller's stack holds the caller's frame.
    fn stack_is_as_described() -> Result<bool, c_int> {
        let (mut bottom, mut size) = (std::ptr::null_mut(), 0);
        // SAFETY: the attributes are read and destroyed only if the first call has filled them in.
        unsafe {
            let mut attributes = mem::zeroed();
            if let error @ 1.. = libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) {
                return Err(error);
            }
            libc::pthread_attr_getstack(&attributes, &mut bottom, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
        }
        Ok((bottom.addr()..bottom.addr() + size).contains(&(&raw const size).addr()))
    }
    in_task(1, || {
        NUMBER.set(7);
        assert_eq!(stack_is_as_described(), Err(libc::ESRCH));
        let carrier = as_os_thread(|| {
            let carrier = kernel_thread();
            greenroom::sleep(millis(1));
            assert_eq!(
                (stack_is_as_described(), NUMBER.replace(8), as_os_thread(kernel_thread)),
                (Ok(true), 0, carrier)
            );
            thread::current().id()
        });
        assert_ne!(carrier, thread::current().id());
        assert_eq!(panic_message(|| as_os_thread(|| fail("as the carrier"))), "as the carrier");
        assert_eq!((NUMBER.get(), thread::panicking(), as_os_thread(thread::panicking)), (7, false, false));
    });
}

#[test]
fn setuid_returns_while_identities_come_and_go() {
    // glibc signals every thread and waits for each, even when the id does not change.
    // SAFETY: the calls take no pointers.
    let keep_user = |_| assert_eq!(unsafe { libc::setuid(libc::getuid()) }, 0);
    isolated(|| amid_churn(|round| (0..5).for_each(|_| keep_user(round))));
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_library_that_is_loaded_later_has_its_own_thread_locals_in_every_task() {
    isolated(|| {
        let directory = tempfile::tempdir().unwrap();
        let (source, library) = (directory.path().join("count.c"), directory.path().join("count.so"));
        fs::write(&source, "static __thread int count = 40; int next(void) { return ++count; }").unwrap();
        let mut compile = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
        compile.args(["-shared", "-fPIC", "-ftls-model=initial-exec", "-o"]).args([&library, &source]);
        assert!(compile.status().unwrap().success());

        amid_churn(|round| {
            let copy = library.with_extension(round.to_string());
            fs::copy(&library, &copy).unwrap();
            let path = CString::new(copy.into_os_string().into_encoded_bytes()).unwrap();
            // SAFETY: the names end in a zero byte, and this is the function's type.
            let next: Option<extern "C" fn() -> c_int> = unsafe {
                mem::transmute(libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"next".as_ptr()))
            };
            let (next, all_here) = (next.unwrap(), Arc::new(greenroom::sync::Barrier::new(20)));
            let count = |all_here: Arc<greenroom::sync::Barrier>| {
                greenroom::spawn(move || (next(), all_here.wait(), next()))
            };
            let counts = join_all(Vec::from_iter(std::iter::repeat_n(all_here, 20).map(count)));
            assert!(counts.iter().all(|(first, _, second)| (*first, *second) == (41, 42)), "{counts:?}");
        });
    });
}

#[test]
fn a_forked_child_keeps_its_thread_locals_and_can_start_a_runtime() {
    isolated(|| {
        let parent = runtime(2);
        let neighbours = park_many(&parent, 10);
        let status = parent.block_on(|| {
            NUMBER.set(40);
            // SAFETY: the child leaves by `_exit`, and the parent waits with a live local.
            unsafe {
                let (child, mut status) = (libc::fork(), 0);
                if child == 0 {
                    libc::alarm(30);
                    greenroom::sleep(millis(1));
                    let own = runtime(1).block_on(|| greenroom::spawn(|| 2).join().unwrap());
                    libc::_exit(NUMBER.get() as c_int + own + libc::setuid(libc::getuid()));
                }
                assert_eq!(blocking(|| libc::waitpid(child, &mut status, 0)), child);
                status
            }
        });
        assert_eq!(status, 42 << 8);
        unpark_all(neighbours);
    });
}

#[test]
fn tasks_can_run_programs() {
    let exit_with = |code| Command::new("sh").args(["-c", &format!("exit {code}")]).status().unwrap().code();
    let codes = bounded(move || join_all(spawn_many(&runtime(2), 10, exit_with)));
    assert_eq!(codes, Vec::from_iter((0..10).map(Some)));
}
