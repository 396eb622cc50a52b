//! A forked child leaves its parent's runtimes alone, wherever it forked from.

use crate::support;

use greenroom::net::{TcpListener, TcpStream};
use greenroom::{Runtime, as_os_thread, blocking, channel};
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{panic, thread};
use support::crowd::*;
use support::parking::connected;
use support::{eventually, isolated, millis, restart_child_time_limit, runtime};

/// `None` in the child.
fn fork() -> Option<libc::pid_t> {
    // SAFETY: the test is alone in its process, and forks while no other thread holds a lock that it needs.
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    if child == 0 {
        restart_child_time_limit();
    }
    (child != 0).then_some(child)
}

#[track_caller]
fn assert_succeeds(child: libc::pid_t) {
    let mut status = 0;
    // SAFETY: `status` is a live local.
    assert_eq!(blocking(|| unsafe { libc::waitpid(child, &mut status, 0) }), child);
    assert_eq!(status, 0, "the child's wait status");
}

/// Runs `body` in a child, which must not panic.
#[track_caller]
fn in_child(body: impl FnOnce()) {
    match fork() {
        Some(child) => assert_succeeds(child),
        // SAFETY: the call takes no pointers.
        None => unsafe { libc::_exit(panic::catch_unwind(panic::AssertUnwindSafe(body)).is_err().into()) },
    }
}

/// Each place that a task can fork from.
const PLACES: [fn() -> Option<libc::pid_t>; 3] = [fork, || blocking(fork), || as_os_thread(fork)];

#[test]
fn a_forked_child_gets_a_fresh_default_runtime() {
    isolated(|| {
        let check = || {
            assert_eq!(greenroom::stats().runtime, None);
            let (sender, receiver) = std::sync::mpsc::channel();
            let task = greenroom::spawn(move || (greenroom::sleep(millis(1)), receiver.recv()).1);
            thread::sleep(millis(10));
            sender.send(7).unwrap();
            assert_eq!((task.join().unwrap(), greenroom::stats().tasks.spawned), (Ok(7), 1));
        };
        greenroom::spawn(move || in_child(check)).join().unwrap();
        in_child(|| (check(), in_child(check)).1);
    });
}

#[test]
fn a_forked_child_that_drops_or_uses_a_socket_leaves_the_parents_events_alone() {
    isolated(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = greenroom::spawn(move || {
            let mut listener = Some(listener);
            for _ in 0..3 {
                let (mut connection, _) = listener.as_ref().unwrap().accept().unwrap();
                connection.read_exact(&mut [0]).unwrap();
                in_child(|| {
                    drop(listener.take());
                    let echo = move || {
                        let mut byte = [0];
                        connection.read_exact(&mut byte).and_then(|()| connection.write_all(&byte)).unwrap();
                    };
                    greenroom::spawn(echo).join().unwrap();
                });
            }
        });
        for round in 0..3 {
            thread::sleep(millis(20));
            let (mut client, mut reply) = (TcpStream::connect(address).unwrap(), [9]);
            for _ in 0..2 {
                thread::sleep(millis(20));
                client.write_all(&[round]).unwrap();
            }
            client.read_exact(&mut reply).unwrap();
            assert_eq!(reply, [round]);
        }
        server.join().unwrap();
    });
}

#[test]
fn a_forked_child_ends_with_its_task_and_runs_none_of_the_parents() {
    isolated(|| {
        let runtime = runtime(1);
        for fork in PLACES {
            let (mut report, reports) = connected();
            let (wake, woken) = channel::unbounded::<()>();
            let announce = |mark: &'static [u8]| {
                let mut report = report.try_clone().unwrap();
                move || report.write_all(mark).unwrap()
            };
            let (queued, mut parked) = (announce(b"q"), announce(b"p"));
            let parked = runtime.spawn(move || (woken.recv(), parked()));
            await_parked(&runtime, 1);
            let forker = runtime.spawn(move || {
                let queued = greenroom::spawn(queued);
                let Some(child) = fork() else {
                    drop(wake);
                    (0..200).for_each(|_| greenroom::yield_now());
                    greenroom::spawn(move || (greenroom::sleep(millis(20)), report.write_all(b"c")));
                    return;
                };
                assert_succeeds(child);
                queued.join().unwrap();
            });
            forker.join().unwrap();
            _ = parked.join().unwrap();
            let mut marks: Vec<_> = std::io::BufReader::new(reports).bytes().map(Result::unwrap).collect();
            marks.sort();
            assert_eq!(marks, b"cpq");
        }
    });
}

#[test]
fn a_forked_child_of_a_thread_ends_with_that_thread_though_it_has_used_tasks() {
    isolated(|| {
        let forker = || fork().ok_or_else(|| greenroom::spawn(|| ()).join().unwrap());
        assert_succeeds(thread::spawn(forker).join().unwrap().unwrap());
    });
}

#[test]
fn a_forked_child_can_drop_an_inherited_runtime_and_is_told_that_it_cannot_use_it() {
    isolated(|| {
        let mut inherited = Some(runtime(2));
        in_child(|| {
            let runtime: Runtime = inherited.take().unwrap();
            let refusal = panic::catch_unwind(panic::AssertUnwindSafe(|| runtime.spawn(|| ()))).unwrap_err();
            assert!(refusal.downcast_ref::<String>().unwrap().contains("forked from"));
            assert_eq!((runtime.stats().runtime, runtime.dump().tasks.len()), (None, 0));
        });
        assert_serves(&inherited.unwrap());
    });
}

#[test]
fn a_forked_childs_tasks_are_not_taken_for_the_parents_by_a_shared_lock() {
    isolated(|| {
        // SAFETY: the mapping is new, and the mutex in it is initialised before it is used.
        let mutex = unsafe {
            let (access, flags) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
            let (mutex, mut kind) =
                (libc::mmap(std::ptr::null_mut(), 4096, access, flags, -1, 0), std::mem::zeroed());
            libc::pthread_mutexattr_init(&mut kind);
            libc::pthread_mutexattr_setpshared(&mut kind, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_settype(&mut kind, libc::PTHREAD_MUTEX_RECURSIVE);
            libc::pthread_mutex_init(mutex.cast(), &kind);
            mutex as usize
        };
        // SAFETY: the mutex stays mapped.
        let try_in_a_task = || runtime(1).block_on(|| unsafe { libc::pthread_mutex_trylock(mutex as _) });
        in_child(|| assert_eq!(try_in_a_task(), 0));
        in_child(|| assert_eq!(try_in_a_task(), libc::EBUSY));
    });
}

#[test]
fn a_child_with_a_parent_death_signal_outlives_the_spare_workers() {
    use std::os::unix::process::CommandExt;
    isolated(|| {
        static SPAWN: AtomicBool = AtomicBool::new(false);
        let runtime = thrifty_runtime(2);
        let tasks = spawn_many(&runtime, 12, |_| {
            let mut command = std::process::Command::new("sleep");
            // SAFETY: the call is safe in a forked child.
            unsafe {
                command.arg("0.5").pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL)))
            };
            let child =
                blocking(|| (eventually("all have threads", || SPAWN.load(SeqCst)), command.spawn()).1);
            greenroom::process::Child::from(child.unwrap()).wait().unwrap()
        });
        eventually("each has a thread", || runtime.stats().blocking.running == 12);
        SPAWN.store(true, SeqCst);
        assert!(join_all(tasks).iter().all(|status| status.success()));
        eventually("the spare workers leave", || runtime.stats().threads.total == 3);
    });
}
