//! What differs when each task has a thread of its own. The other tests run in this mode too,
//! under `GREENROOM_THREAD_PER_TASK=1`.

use crate::support;

use greenroom::net::TcpListener;
use greenroom::{Cancelled, Runtime, channel, task};
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use support::*;

fn with_cap(max_threads: usize) -> Runtime {
    Runtime::builder().processors(1).max_threads(max_threads).thread_per_task(true).build().unwrap()
}

#[test]
fn a_task_stays_on_a_real_thread_and_its_waits_work() {
    bounded(|| {
        let runtime = with_cap(100);
        assert!(runtime.stats().thread_per_task);
        runtime.block_on(|| {
            // SAFETY: the call takes no arguments.
            let kernel_thread = || unsafe { libc::syscall(libc::SYS_gettid) };
            let (own, listener) = (kernel_thread(), TcpListener::bind("127.0.0.1:0").unwrap());
            let acceptor = greenroom::spawn(move || (kernel_thread(), listener.accept().unwrap_err()));
            eventually("it parks", || greenroom::stats().tasks.parked == 1);
            acceptor.cancel();
            let (other, error) = acceptor.join().unwrap();
            assert_eq!(Cancelled::of(&error), Some(Cancelled::Requested));
            assert!(kernel_thread() == own && other != own);
            assert_eq!(greenroom::as_os_thread(kernel_thread), own);
        });
    });
}

#[test]
fn at_the_cap_a_spawn_fails_and_loses_nothing() {
    isolated(|| {
        let before = process_status("Threads");
        with_cap(8).block_on(|| {
            let ((release, released), drops) = (channel::unbounded::<()>(), Drops::default());
            let wait = || {
                let (released, guard) = (released.clone(), drops.guard());
                move || drop((released.recv(), guard))
            };
            let waiters: Vec<_> = (0..4).map(|_| greenroom::spawn(wait())).collect();
            let error = task::Builder::new().spawn(wait()).unwrap_err();
            assert!(
                error.kind() == ErrorKind::WouldBlock && error.to_string().contains("max_threads (8)"),
                "{error}"
            );
            greenroom::scope(|scope| assert!(task::Builder::new().spawn_scoped(scope, wait()).is_err()));
            assert_eq!(drops.count(), 2);
            assert!(process_status("Threads") <= before + 8);

            drop(release);
            waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
            // A joined task's thread makes room in time for the next.
            for _ in 0..200 {
                greenroom::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| ())));
            }
        });
        eventually("the threads go", || process_status("Threads") == before);
    });
}

#[test]
fn an_overflow_names_the_task() {
    let body = || {
        with_cap(100).block_on(|| {
            drop(
                task::Builder::new().name("diver".to_owned()).spawn(|| overflow_the_stack(0)).unwrap().join(),
            )
        })
    };
    let Some(output) = child_output(|_| (), body) else { return };
    assert_eq!(output.status.signal(), Some(libc::SIGABRT));
    assert!(String::from_utf8_lossy(&output.stderr).contains("\"diver\""), "{output:?}");
}
