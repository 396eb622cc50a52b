//! Signals as a channel. A signal reaches the whole process, so each test has one to itself.

use crate::support;

use greenroom::channel::{self, Select, select};
use greenroom::signal::{SIGHUP, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, notify};
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use support::{child_output, eventually, in_task, isolated, open_descriptors, process_status, runtime};

/// Returns after the handler has run.
fn raise(signal: i32) {
    // SAFETY: the call takes no pointers.
    assert_eq!(unsafe { libc::raise(signal) }, 0);
}

#[test]
fn every_receiver_hears_a_signal_in_any_runtime_or_thread() {
    isolated(|| {
        let (runtimes, (done, heard)) = ([runtime(1), runtime(2)], channel::unbounded());
        let listen = || {
            let (signals, done) = (notify(&[SIGHUP, SIGTERM]).unwrap(), done.clone());
            move || signals.iter().try_for_each(|signal| done.send(signal))
        };
        runtimes.iter().for_each(|runtime| drop(runtime.spawn(listen())));
        std::thread::spawn(listen());
        for signal in [SIGHUP, SIGTERM].repeat(50) {
            // SAFETY: the calls take no pointers.
            unsafe { libc::kill(libc::getpid(), signal) };
            assert_eq!(Vec::from_iter(heard.iter().take(3)), [signal; 3]);
        }
    });
}

#[test]
fn waiting_for_signals_costs_no_thread_and_leaves_no_descriptor() {
    isolated(|| {
        let (threads, descriptors) = (process_status("Threads"), open_descriptors());
        let receivers = [(); 50].map(|()| notify(&[SIGUSR1]).unwrap());
        assert_eq!(process_status("Threads"), threads);
        in_task(1, || {
            let waiters = receivers.map(|signals| greenroom::spawn(move || select! { recv(signals) -> signal => signal, recv(channel::never::<()>()) -> _ => unreachable!() }));
            eventually("all park", || greenroom::stats().tasks.parked == 50);
            raise(SIGUSR1);
            waiters.into_iter().for_each(|waiter| assert_eq!(waiter.join().unwrap(), Ok(SIGUSR1)));
        });
        eventually("the descriptors close", || open_descriptors() == descriptors);
    });
}

#[test]
fn a_repeated_signal_counts_once_and_hides_no_other() {
    isolated(|| {
        let signals = notify(&[SIGUSR2, SIGUSR1, SIGUSR1, libc::SIGRTMAX()]).unwrap();
        [libc::SIGRTMAX(), SIGUSR2, SIGUSR2, SIGUSR1, SIGUSR2].into_iter().for_each(raise);
        let mut select = Select::new();
        select.recv(&signals);
        assert_eq!(select.ready(), 0);
        assert_eq!(Vec::from_iter(signals.try_iter()), [SIGUSR1, SIGUSR2, libc::SIGRTMAX()]);
    });
}

#[test]
fn the_usual_effect_returns_with_the_last_receiver() {
    let output = child_output(
        |_| (),
        || {
            let [first, second] = [(); 2].map(|()| notify(&[SIGTERM, SIGWINCH, libc::SIGPIPE]).unwrap());
            drop(first);
            raise(SIGTERM);
            assert_eq!(second.recv(), Ok(SIGTERM));
            drop(second);
            // The kernel ignores the first, and Rust programs the second.
            [SIGWINCH, libc::SIGPIPE].into_iter().for_each(raise);
            println!("still here");
            raise(SIGTERM);
        },
    );
    if let Some(output) = output {
        assert_eq!(output.status.signal(), Some(SIGTERM), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stdout).contains("still here"));
    }
}

#[test]
fn a_dropped_receiver_does_not_undo_the_dump_on_sigquit() {
    isolated(|| {
        drop(notify(&[SIGQUIT]).unwrap());
        greenroom::diagnostics::dump_on_sigquit().unwrap();
        raise(SIGQUIT);
    });
}

#[test]
fn a_signal_that_cannot_be_caught_is_named() {
    for signal in [libc::SIGKILL, libc::SIGSTOP, libc::SIGSEGV, libc::SIGBUS, 0, -1, 33, 65] {
        let error = notify(&[SIGUSR1, signal]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(&format!("signal {signal}:")), "{error}");
    }
}
