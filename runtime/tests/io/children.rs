//! What waiting for child processes costs, and how it ends early.

use crate::support;

use greenroom::io::{self, ErrorKind, Read};
use greenroom::process::{Command, Stdio};
use greenroom::{Cancelled, Runtime, spawn, stats, with_timeout};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use support::{eventually, exhaust_descriptors, in_task, isolated, millis, process_status, runtime};

fn has_children() -> bool {
    // SAFETY: all zeroes is a valid `siginfo_t`, and it is a live temporary.
    unsafe {
        libc::waitid(libc::P_ALL, 0, &mut std::mem::zeroed(), libc::WEXITED | libc::WNOHANG | libc::WNOWAIT)
            == 0
    }
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn five_hundred_running_children_hold_no_threads() {
    isolated(|| {
        let before = process_status("Threads");
        let runtime = Runtime::builder().processors(2).thread_keep_alive(millis(20)).build().unwrap();
        let (input, keeps_them_running) = io::pipe().unwrap();
        let start = |_| {
            let mut child = Command::new("cat").stdin(input.try_clone().unwrap()).spawn().unwrap();
            runtime.spawn(move || child.wait().unwrap())
        };
        let waiters = Vec::from_iter((0..500).map(start));
        eventually("all park", || runtime.stats().tasks.parked == 500);
        eventually("only the workers and the monitor are left", || process_status("Threads") <= before + 4);
        drop(keeps_them_running);
        assert!(waiters.into_iter().all(|waiter| waiter.join().unwrap().success()));
    });
}

#[test]
fn a_deadline_leaves_a_child_that_the_caller_still_has() {
    in_task(1, || {
        let mut child = Command::new("sleep").arg("100").stdout(Stdio::piped()).spawn().unwrap();
        let read = with_timeout(millis(5), || child.stdout.as_mut().unwrap().read(&mut [0]));
        assert_eq!(read.unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(with_timeout(millis(5), || child.wait()).unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(child.try_wait().unwrap(), None);
        child.kill().unwrap();
        child.wait().unwrap();
    });
}

#[test]
fn a_deadline_or_a_shutdown_kills_and_reaps_a_child_that_the_caller_lacks() {
    isolated(|| {
        let sleeper = || Command::new("sleep").arg("100").output();
        let runtime = runtime(1);
        runtime.block_on(|| {
            let status = with_timeout(millis(20), || Command::new("sleep").arg("100").status());
            assert_eq!(Cancelled::of(&status.unwrap_err()), Some(Cancelled::Deadline));
            assert_eq!(
                Cancelled::of(&with_timeout(millis(20), sleeper).unwrap_err()),
                Some(Cancelled::Deadline)
            );
        });
        assert!(!has_children());
        let task = runtime.spawn(sleeper);
        eventually("it reads both pipes", || runtime.stats().tasks.parked == 2);
        assert!(has_children());
        runtime.shutdown_timeout(support::TIME_LIMIT);
        assert_eq!(Cancelled::of(&task.join().unwrap().unwrap_err()), Some(Cancelled::Shutdown));
        assert!(!has_children());
    });
}

#[test]
fn without_a_pidfd_the_wait_still_parks_and_obeys_a_deadline() {
    isolated(|| {
        in_task(1, || {
            let (input, keeps_it_running) = io::pipe().unwrap();
            let mut child = Command::new("cat").stdin(input).spawn().unwrap();
            let _hoard = exhaust_descriptors(64);
            assert_eq!(with_timeout(millis(5), || child.wait()).unwrap_err().kind(), ErrorKind::TimedOut);
            let waiter = spawn(move || child.wait());
            eventually("it parks", || stats().tasks.parked == 1);
            drop(keeps_it_running);
            assert!(waiter.join().unwrap().unwrap().success());
        });
    });
}

#[test]
fn a_program_on_the_childs_own_path_is_started_without_a_fork() {
    static FORKS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count() {
        FORKS.fetch_add(1, SeqCst);
    }
    isolated(|| {
        // SAFETY: the handler only counts.
        assert_eq!(unsafe { libc::pthread_atfork(Some(count), None, None) }, 0);
        in_task(1, || {
            let (_reader, writer) = io::pipe().unwrap();
            let mut command = Command::new("true");
            command.env("PATH", "/missing:/bin:/usr/bin").stdout(writer).stderr(io::stderr());
            assert!(command.status().unwrap().success() && command.output().unwrap().status.success());
            assert!(Command::new("true").env_clear().status().unwrap().success());
            assert!(Command::new("true").env_remove("PATH").output().unwrap().status.success());
            Command::new("no-such-program").env_clear().spawn().unwrap_err();
            assert_eq!(FORKS.load(SeqCst), 0);

            std::process::Command::new("true").env_clear().status().unwrap();
            assert_eq!(FORKS.load(SeqCst), 1);
        });
    });
}

#[test]
fn exec_replaces_the_process_from_a_task() {
    let exec = || in_task(1, || panic!("{}", Command::new("sh").args(["-c", "exit 7"]).exec()));
    if let Some(output) = support::child_output(|_| (), exec) {
        assert_eq!(output.status.code(), Some(7), "{output:?}");
    }
}
