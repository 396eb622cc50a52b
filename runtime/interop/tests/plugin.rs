//! greenroom inside a library that is loaded and closed at run time. See `src/plugin.rs`.

mod support;

use libloading::Library;
use std::cell::UnsafeCell;
use std::{env, thread};
use support::*;

const TASKS: usize = 100;

fn plugin() -> Library {
    load(&env::current_exe().unwrap().with_file_name("libgreenroom_interop.so"))
}

fn run_tasks(plugin: &Library, entry: &str, visit: extern "C" fn()) {
    // SAFETY: all the entries have this type.
    let entry = unsafe { plugin.get::<extern "C" fn(usize, extern "C" fn()) -> usize>(entry) }.unwrap();
    assert_eq!(entry(TASKS, visit), TASKS);
}

extern "C" fn nothing() {}

/// Loads, uses and closes it, on a thread that then takes its thread-locals away.
fn use_and_close(entry: &'static str) {
    bounded(move || run_tasks(&plugin(), entry, nothing));
}

#[test]
fn a_plugin_can_be_closed_after_its_runtime_has_ended_and_be_loaded_again() {
    isolated(|| {
        for _ in 0..3 {
            use_and_close("run_on_own_runtime");
            // glibc unloads a library only at a `dlclose` that comes after its last thread-local.
            drop(plugin());
            // This runs the signal handler that the plugin installed.
            thread::spawn(setuid_to_the_same_user).join().unwrap();
        }
    });
}

#[test]
fn a_plugin_can_be_closed_while_its_threads_live() {
    isolated(|| {
        for _ in 0..3 {
            use_and_close("run_on_default_runtime");
            setuid_to_the_same_user();
        }
    });
}

#[test]
fn a_plugins_tasks_park_in_its_std_locks_with_or_without_a_runtime_in_the_host() {
    isolated(|| {
        use_and_close("park_on_a_std_lock");
        in_task(1, || run_tasks(&plugin(), "park_on_a_std_lock", nothing));
    });
}

#[test]
fn the_tasks_of_a_host_and_of_its_plugin_are_different_threads_to_c() {
    struct Recursive(UnsafeCell<libc::pthread_mutex_t>);
    // SAFETY: only pthread calls touch it.
    unsafe impl Sync for Recursive {}
    // It knows its owner by thread id.
    static MUTEX: Recursive = Recursive(UnsafeCell::new(libc::PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP));
    fn try_lock() -> bool {
        // SAFETY: the mutex is initialised and never moves.
        unsafe { libc::pthread_mutex_trylock(MUTEX.0.get()) == 0 }
    }
    extern "C" fn expect_locked() {
        assert!(!try_lock(), "a task of the plugin passed for the host's");
    }

    isolated(|| {
        in_task(2, || {
            let owner = || {
                assert!(try_lock());
                run_tasks(&plugin(), "run_on_own_runtime", expect_locked);
                migrate();
                setuid_to_the_same_user();
                assert!(try_lock());
            };
            greenroom::spawn(owner).join().unwrap();
        });
    });
}
