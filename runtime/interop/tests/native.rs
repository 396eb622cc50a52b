//! C++ exceptions, `dlopen`, `fork` and `setuid`, from tasks that change threads.

mod support;

use greenroom::sync::Barrier;
use greenroom::{Runtime, task};
use libloading::Library;
use std::cell::Cell;
use std::ffi::c_int;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{panic, thread};
use support::*;
use tempfile::{NamedTempFile, TempPath};

fn compile(compiler: &str, source: &str, flag: &str) -> TempPath {
    let library = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap().into_temp_path();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/native").join(source);
    let status =
        Command::new(compiler).args(["-shared", "-fPIC", flag, "-o"]).arg(&library).arg(source).status();
    assert!(status.unwrap_or_else(|error| panic!("{compiler}: {error}")).success());
    library
}

fn with_thread_local(initial: c_int) -> TempPath {
    compile("cc", "thread_local.c", &format!("-DINITIAL={initial}"))
}

/// Checks that the task's copy of the library's thread-local starts right and stays its own.
fn use_thread_local(library: &Library, initial: c_int, task: usize, pause: impl FnOnce()) {
    // SAFETY: this is the function's type.
    let replace = unsafe { library.get::<extern "C" fn(c_int) -> c_int>("replace") }.unwrap();
    assert_eq!(replace(task as c_int), initial);
    pause();
    assert_eq!(replace(initial), task as c_int);
}

/// Repeats `round` in a task, alone in a process, while identities are made and retired.
fn race_with_identities<F: FnMut(usize) + Send>(prepare: impl FnOnce() -> F) {
    thread_local!(static UNTIL_RETIRED: Cell<Option<DropGuard>> = const { Cell::new(None) });
    isolated(|| {
        let (mut round, retired, done) = (prepare(), Drops::default(), AtomicBool::new(false));
        let churn = || {
            // A stack of an unusual size goes straight back to the pool, and ages there.
            let start = |retired: Drops| {
                let task = move || {
                    UNTIL_RETIRED.set(UNTIL_RETIRED.take().or_else(|| Some(retired.guard())));
                    greenroom::yield_now();
                };
                task::Builder::new().stack_size(100 << 10).spawn(task).unwrap()
            };
            while !done.load(SeqCst) {
                [(); 20].map(|()| start(retired.clone())).into_iter().for_each(|task| task.join().unwrap());
                greenroom::sleep(millis(1));
            }
        };
        let runtime = Runtime::builder().processors(3).thread_keep_alive(millis(0)).build().unwrap();
        runtime.block_on(|| {
            greenroom::scope(|scope| {
                scope.spawn(churn);
                let rounds = (0..).take_while(|&rounds| rounds < 100 || retired.count() < 1000);
                let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                    for number in rounds {
                        round(number);
                        if number % 20 == 0 { migrate() } else { greenroom::yield_now() }
                    }
                }));
                done.store(true, SeqCst);
                outcome.unwrap();
            });
        });
    });
}

/// Forks, runs `child` there, and checks that it passed.
fn in_forked_child(child: impl FnOnce() + panic::UnwindSafe) {
    let mut status = 0;
    // SAFETY: the child uses only glibc, which prepares for a fork, and never returns.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::alarm(TIME_LIMIT.as_secs() as u32);
            libc::_exit(panic::catch_unwind(child).is_err().into());
        }
        assert!(pid > 0 && libc::waitpid(pid, &mut status, 0) == pid);
    }
    assert_eq!(status, 0, "the child's wait status");
}

#[test]
fn cpp_exceptions_stay_with_their_task() {
    extern "C" fn pause() {
        migrate();
    }
    isolated(|| {
        let library = load(&compile("c++", "exceptions.cpp", "-std=c++17"));
        type Throw = extern "C" fn(c_int, extern "C" fn()) -> c_int;
        // SAFETY: this is the function's type.
        let throw = *unsafe { library.get::<Throw>("throw_and_rethrow") }.unwrap();
        let caught = in_task(2, move || in_tasks(32, |task| throw(task as c_int, pause)));
        assert_eq!(caught, Vec::from_iter(0..32));
    });
}

#[test]
fn dlopen_gives_initial_exec_thread_locals_to_parked_tasks_and_later_ones() {
    isolated(|| {
        let path = with_thread_local(-7);
        in_task(2, move || {
            let (all_started, loaded) = (Barrier::new(20), greenroom::sync::OnceLock::new());
            let library = || loaded.get_or_init(|| load(&path));
            in_tasks(20, |task| {
                all_started.wait();
                use_thread_local(library(), -7, task, migrate);
            });
            let all_started = Barrier::new(200);
            in_tasks(200, |task| use_thread_local(library(), -7, task, || _ = all_started.wait()));
        });
    });
}

#[test]
fn dlopen_races_with_identities() {
    race_with_identities(|| {
        // They take turns at one place among the static thread-locals.
        let libraries = [-1, -2].map(|initial| (with_thread_local(initial), initial));
        move |round| {
            let (path, initial) = &libraries[round % 2];
            let library = load(path);
            let start = |task| {
                let builder = task::Builder::new().stack_size(100 << 10);
                let task = || use_thread_local(&library, *initial, task, greenroom::yield_now);
                greenroom::scope(|scope| drop(builder.spawn_scoped(scope, task).unwrap()));
            };
            in_tasks(8, start);
        }
    });
}

#[test]
fn setuid_races_with_identities() {
    race_with_identities(|| |_| setuid_to_the_same_user());
}

#[test]
fn fork_races_with_identities() {
    thread_local!(static ROUND: Cell<usize> = const { Cell::new(0) });
    race_with_identities(|| {
        |round| {
            ROUND.set(round + 1);
            in_forked_child(|| {
                assert_eq!(ROUND.get(), round + 1);
                assert_eq!(thread::spawn(|| (setuid_to_the_same_user(), ROUND.get()).1).join().unwrap(), 0);
            });
        }
    });
}

#[test]
fn a_forked_child_outlives_the_stack_of_the_worker_that_forked() {
    isolated(|| {
        in_task(2, || {
            in_forked_child(|| {
                // glibc takes the workers' stacks for unused, and unmaps them to make room for this one.
                thread::Builder::new().stack_size(64 << 20).spawn(|| ()).unwrap().join().unwrap();
                (0..10).for_each(|_| thread::sleep(millis(1)));
            });
        });
    });
}

#[test]
fn a_forked_child_can_start_a_runtime_of_its_own() {
    isolated(|| {
        let task = |task| (migrate(), task).1;
        in_task(2, move || {
            in_forked_child(|| assert_eq!(runtime(2).block_on(|| in_tasks(8, task)), Vec::from_iter(0..8)));
        });
    });
}
