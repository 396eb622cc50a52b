//! The cap on threads, and the admission of calls under it.

use crate::support;

use greenroom::fs::File;
use greenroom::net::ToSocketAddrs;
use greenroom::{Runtime, blocking, compute};
use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;
use support::crowd::*;
use support::kernel::{peak_threads_until, threads};
use support::{bounded, eventually, isolated, millis};

const CAP: usize = 16;

static RESOLVER: LazyLock<Latch> = LazyLock::new(Latch::default);

/// The resolver for `slow.invalid`: it is slow, and then knows no name.
pub fn resolve() -> c_int {
    RESOLVER.block();
    libc::EAI_NONAME
}

/// Its keep-alive is short, so that threads also come and go, and retire identities, at the cap.
fn capped() -> Runtime {
    Runtime::builder().processors(2).max_threads(CAP).thread_keep_alive(millis(1)).build().unwrap()
}

fn assert_reads_a_file(runtime: &Runtime) {
    let mut magic = [0; 4];
    runtime.block_on(|| File::open(std::env::current_exe()?)?.read_exact(&mut magic)).unwrap();
    assert_eq!(&magic, b"\x7fELF");
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn twenty_thousand_calls_finish_under_the_cap() {
    isolated(|| {
        let (others, runtime) = (threads(), capped());
        let tasks = spawn_many(&runtime, 20_000, |_| blocking(|| thread::sleep(millis(1) / 10)));
        let peak = peak_threads_until(|| all_finished(&tasks)) - others;
        join_all(tasks);
        assert!((CAP / 2..=CAP).contains(&peak), "{peak} threads");
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn the_cap_holds_while_unannounced_blockers_come_and_go() {
    isolated(|| {
        let (others, runtime) = (threads(), capped());
        for _ in 0..15 {
            let tasks = spawn_many(&runtime, 3 * CAP, |_| thread::sleep(millis(10)));
            let peak = peak_threads_until(|| all_finished(&tasks)) - others;
            assert!(peak <= CAP, "{peak} threads");
            thread::sleep(millis(1));
        }
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_cap_full_of_pipe_reads_leaves_room_for_the_task_that_writes() {
    isolated(|| {
        let (others, runtime) = (threads(), capped());
        let (reader, mut writer) = io::pipe().unwrap();
        let reader = Arc::new(reader);
        let readers = spawn_many(&runtime, 100, move |_| blocking(|| (&*reader).read(&mut [0]).unwrap()));
        eventually("the rest queue", || {
            let calls = runtime.stats().blocking;
            (calls.running, calls.queued) == (calls.limit, 100 - calls.limit)
        });
        assert_serves(&runtime);
        runtime.spawn(move || writer.write_all(&[0; 100]).unwrap());
        assert!(peak_threads_until(|| all_finished(&readers)) - others <= CAP);
        assert_eq!(join_all(readers), [1; 100]);
    });
}

#[test]
fn queued_calls_are_admitted_in_order_of_arrival() {
    bounded(|| {
        let runtime = Runtime::builder().processors(2).max_blocking_calls(1).build().unwrap();
        let (latch, order) = (Latch::default(), Arc::new(Mutex::new(Vec::new())));
        let mut tasks = spawn_held(&runtime, 1, &latch, |latch| blocking(|| latch.block()));
        eventually("the first is in", || runtime.stats().blocking.running == 1);
        for place in 0..20 {
            let order = Arc::clone(&order);
            tasks.push(runtime.spawn(move || blocking(|| order.lock().unwrap().push(place))));
            eventually("it queues", || runtime.stats().blocking.queued == place + 1);
        }
        latch.open();
        join_all(tasks);
        assert_eq!(*order.lock().unwrap(), Vec::from_iter(0..20));
        assert!(!runtime.stats().blocking.time_queued.is_zero());
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn nested_calls_need_no_second_permit_under_the_smallest_cap() {
    bounded(|| {
        let runtime = Runtime::builder().max_threads(7).processors(1).build().unwrap();
        let tasks = spawn_many(&runtime, 20, |n| blocking(|| blocking(|| compute(|| blocking(|| n)))));
        assert_eq!(join_all(tasks), Vec::from_iter(0..20));
    });
}

#[test]
fn compute_runs_one_call_for_each_processor() {
    bounded(|| {
        let (runtime, latch) = (support::runtime(2), Latch::default());
        let tasks = spawn_held(&runtime, 10, &latch, |latch| compute(|| latch.spin()));
        eventually("the rest queue", || runtime.stats().compute.queued == 8);
        assert_serves(&runtime);
        assert_eq!(runtime.stats().compute.running, 2);
        latch.open();
        join_all(tasks);
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_file_read_does_not_wait_for_floods_of_look_ups_and_other_calls() {
    bounded(|| {
        let runtime = capped();
        let lookups = spawn_many(&runtime, 2 * CAP, |_| "slow.invalid:80".to_socket_addrs().is_err());
        let calls = spawn_held(&runtime, 2 * CAP, &RESOLVER, |latch| blocking(|| latch.block()));
        eventually("they have all arrived", || {
            let stats = runtime.stats();
            [stats.lookups, stats.blocking].map(|calls| calls.running + calls.queued) == [2 * CAP; 2]
        });
        assert_reads_a_file(&runtime);
        assert_eq!(runtime.block_on(|| "127.0.0.1:80".to_socket_addrs().unwrap().count()), 1);
        assert!(!lookups.iter().any(|lookup| lookup.is_finished()));
        RESOLVER.open();
        assert_eq!(join_all(lookups), [true; 2 * CAP]);
        join_all(calls);
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn slow_file_reads_hand_off_and_starve_no_other_call() {
    bounded(|| {
        // Reads of a pipe park. Those of an eventfd that is taken for a file block, as a slow disk's do.
        // SAFETY: the call takes no pointers, and nothing else owns its result.
        let counter = unsafe { OwnedFd::from_raw_fd(libc::eventfd(0, libc::EFD_SEMAPHORE)) };
        let mut writer = std::fs::File::from(counter.try_clone().unwrap());
        let (runtime, file) = (capped(), Arc::new(File::from(counter)));
        let readers = spawn_many(&runtime, 2 * CAP, move |_| (&*file).read(&mut [0; 8]).unwrap());
        eventually("they have all arrived", || {
            let files = runtime.stats().files;
            files.running + files.queued == 2 * CAP
        });
        assert_serves(&runtime);
        runtime.block_on(|| blocking(|| writer.write_all(&(2 * CAP as u64).to_ne_bytes()))).unwrap();
        assert_eq!(join_all(readers), [8; 2 * CAP]);
        assert_reads_a_file(&runtime);
    });
}

#[test]
fn a_deadline_ends_the_wait_for_admission_and_the_call_is_not_made() {
    support::bounded(|| {
        let runtime = Runtime::builder().processors(1).max_blocking_calls(1).build().unwrap();
        let latch = Latch::default();
        let mut holders = spawn_held(&runtime, 1, &latch, |latch| blocking(|| latch.block()));
        holders.extend(spawn_held(&runtime, 1, &latch, |latch| greenroom::compute(|| latch.block())));
        eventually("both kinds are full", || runtime.stats().tasks.blocking == 2);
        let attempt = |timeout| {
            let blocking = || greenroom::with_timeout(timeout, || greenroom::blocking_cancellable(|| 7));
            let compute = || greenroom::with_timeout(timeout, || greenroom::compute_cancellable(|| 7));
            runtime.block_on(|| [blocking(), compute()])
        };
        assert_eq!(attempt(support::millis(10)), [Err(greenroom::Cancelled::Deadline); 2]);
        assert_eq!((runtime.stats().blocking.queued, runtime.stats().compute.queued), (0, 0));
        latch.open();
        join_all(holders);
        assert_eq!(attempt(support::TIME_LIMIT), [Ok(7); 2]);
    });
}
