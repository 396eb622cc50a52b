//! What the kernel and the CPU keep for a thread never passes from one task to another.

use crate::support;

use greenroom::task::sleep_cancellable;
use greenroom::{Cancelled, as_os_thread, blocking};
use std::{fs, mem, ptr, thread};
use support::crowd::*;
use support::{TIME_LIMIT, eventually, isolated, millis, runtime};

#[derive(Clone, Debug, PartialEq)]
struct State {
    cpus: Vec<usize>,
    nice: i32,
    blocks_signal: bool,
    host_name_space: Option<std::path::PathBuf>,
}

fn state() -> State {
    // SAFETY: all zeroes is an empty set, and each call is given a live one.
    unsafe {
        let (mut cpus, mut mask) = (mem::zeroed(), mem::zeroed());
        libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut cpus);
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
        State {
            cpus: (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &cpus)).collect(),
            nice: libc::getpriority(libc::PRIO_PROCESS, 0),
            blocks_signal: libc::sigismember(&mask, libc::SIGUSR1) == 1,
            host_name_space: fs::read_link("/proc/thread-self/ns/uts").ok(),
        }
    }
}

fn mask_signal(how: libc::c_int) {
    // SAFETY: all zeroes is an empty set.
    unsafe {
        let mut mask = mem::zeroed();
        libc::sigaddset(&mut mask, libc::SIGUSR1);
        assert_eq!(libc::pthread_sigmask(how, &mask, ptr::null_mut()), 0);
    }
}

fn pin_to_one_cpu() {
    // SAFETY: all zeroes is an empty set, and the call is given its size.
    unsafe {
        let mut cpus = mem::zeroed();
        libc::CPU_SET(state().cpus[0], &mut cpus);
        assert_eq!(libc::pthread_setaffinity_np(libc::pthread_self(), size_of_val(&cpus), &cpus), 0);
    }
}

/// The last needs privileges, and does nothing without them.
const CHANGES: [fn(); 4] = [
    || mask_signal(libc::SIG_BLOCK),
    pin_to_one_cpu,
    // SAFETY: the call takes no pointers.
    || _ = unsafe { libc::nice(1) },
    // SAFETY: as above.
    || _ = unsafe { libc::unshare(libc::CLONE_NEWUTS) },
];

/// Has tasks look at their threads, and makes the runtime start some for them.
fn assert_all_see(usual: &State, spawn: impl Fn(fn() -> State) -> greenroom::JoinHandle<State>) {
    let look = || blocking(|| (thread::sleep(millis(10)), state()).1);
    let tasks: Vec<_> = (0..30).map(|_| spawn(look)).collect();
    join_all(tasks).iter().for_each(|seen| assert_eq!(seen, usual));
}

#[test]
fn a_change_stays_with_the_task_that_made_it() {
    let ways = [|change: fn()| change(), |change| blocking(change), |change| as_os_thread(change)];
    isolated(|| {
        let (usual, runtime) = (state(), runtime(1));
        for (change, way) in CHANGES.into_iter().flat_map(|change| ways.map(|way| (change, way))) {
            let changer = runtime.spawn(move || {
                way(change);
                let changed = state();
                greenroom::yield_now();
                assert_eq!(
                    (sleep_cancellable(TIME_LIMIT * 2), state()),
                    (Err(Cancelled::Requested), changed)
                );
            });
            await_parked(&runtime, 1);
            assert_all_see(&usual, |look| runtime.spawn(look));
            changer.cancel();
            changer.join().unwrap();
            runtime.spawn(move || way(change)).join().unwrap();
            assert_all_see(&usual, |look| runtime.spawn(look));
        }
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_change_that_is_undone_costs_no_thread() {
    let runtime = runtime(1);
    let tasks = spawn_many(&runtime, 100, |_| {
        mask_signal(libc::SIG_BLOCK);
        greenroom::sleep(millis(1));
        assert!(state().blocks_signal);
        mask_signal(libc::SIG_UNBLOCK);
        greenroom::task::park();
    });
    eventually("they park", || runtime.stats().tasks.parked == 100 && runtime.stats().threads.blocked == 0);
    unpark_all(tasks);
}

#[test]
fn wakes_that_race_a_change_and_its_undoing_run_the_task_once() {
    support::bounded(|| {
        let runtime = runtime(2);
        let task = runtime.spawn(|| {
            for _ in 0..2000 {
                mask_signal(libc::SIG_BLOCK);
                greenroom::task::park();
                mask_signal(libc::SIG_UNBLOCK);
                greenroom::task::park();
            }
        });
        let wake = || {
            while !task.is_finished() {
                (task.task().unpark(), thread::yield_now()).1
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(wake)));
        task.join().unwrap();
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn workers_do_not_take_after_a_host_thread_or_a_blocking_call_that_needs_them() {
    isolated(|| {
        let (usual, runtime) = (state(), runtime(2));
        let change_and_spawn = || {
            CHANGES.iter().for_each(|change| change());
            assert_all_see(&usual, |look| runtime.spawn(look));
        };
        thread::scope(|scope| _ = scope.spawn(change_and_spawn));
        runtime.block_on(|| blocking(change_and_spawn));
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn the_default_runtime_does_not_take_after_the_thread_that_first_needs_it() {
    isolated(|| {
        let usual = state();
        // Only a privileged process can get its priority back.
        // SAFETY: the call takes no pointers.
        let may_lower_priority = unsafe { libc::geteuid() } == 0;
        let first_user = || {
            CHANGES.iter().take(if may_lower_priority { 4 } else { 2 }).for_each(|change| change());
            assert_all_see(&usual, greenroom::spawn);
        };
        thread::scope(|scope| _ = scope.spawn(first_user));
    });
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn a_rounding_mode_stays_with_the_task_that_set_it() {
    #[link(name = "m")]
    unsafe extern "C" {
        safe fn fegetround() -> libc::c_int;
        fn fesetround(mode: libc::c_int) -> libc::c_int;
    }
    const TOWARDS_ZERO: libc::c_int = if cfg!(target_arch = "x86_64") { 0xc00 } else { 0xc0_0000 };
    isolated(|| {
        let runtime = runtime(1);
        let tasks = spawn_many(&runtime, 50, |number| {
            let (at_start, own) = (fegetround(), if number % 2 == 0 { TOWARDS_ZERO } else { 0 });
            // SAFETY: the task does no floating-point arithmetic.
            unsafe { fesetround(own) };
            (0..number % 3).for_each(|_| greenroom::sleep(millis(1)));
            (at_start, fegetround() == own)
        });
        assert_eq!(join_all(tasks), [(0, true); 50]);
    });
}
