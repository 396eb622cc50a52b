//! The standard streams. Each test has a process to itself.

use crate::{support, terminal};

use greenroom::io::{self, BufRead, Read, Write};
use greenroom::{Cancelled, Runtime, sleep, spawn, stats, with_timeout};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use support::{bounded, child_output, eventually, in_task, is_nonblocking, isolated, millis};

fn small_runtime() -> Runtime {
    Runtime::builder().processors(1).max_threads(12).build().unwrap()
}

/// Makes `fd` the standard stream with this number.
fn install(fd: &impl AsRawFd, number: i32) {
    // SAFETY: the call takes no pointers, and the number stays open.
    assert_eq!(unsafe { libc::dup2(fd.as_raw_fd(), number) }, number);
}

/// Runs `test` in a task and on a thread, for each kind of standard input, with the means to feed it.
fn with_each_input(test: fn(&mut dyn Write)) {
    isolated(|| {
        for run in [|test| in_task(1, test), bounded] as [fn(Box<dyn FnOnce() + Send>); 2] {
            let (pipe, socket) = (std::io::pipe().unwrap(), std::os::unix::net::UnixStream::pair().unwrap());
            let inputs: [(OwnedFd, OwnedFd); 2] =
                [(pipe.0.into(), pipe.1.into()), (socket.0.into(), socket.1.into())];
            for (input, feed) in inputs {
                install(&input, 0);
                run(Box::new(move || test(&mut std::fs::File::from(feed))));
                assert!(!is_nonblocking(&input));
            }
        }
    });
}

fn next_line() -> io::Result<String> {
    let mut line = String::new();
    io::stdin().read_line(&mut line).map(|_| line)
}

#[track_caller]
fn assert_times_out<T: std::fmt::Debug>(read: impl FnOnce() -> io::Result<T>) {
    assert_eq!(Cancelled::of(&with_timeout(millis(10), read).unwrap_err()), Some(Cancelled::Deadline));
}

#[test]
fn a_deadline_ends_a_read_of_stdin_and_loses_no_input() {
    with_each_input(|feed| {
        assert_times_out(|| io::stdin().read(&mut [0]));
        assert_times_out(|| io::stdin().read(&mut [0; 20_000]));
        // It stops in the middle of a character.
        let (start, end) = "café au lait\nnext\n".as_bytes().split_at(4);
        feed.write_all(start).unwrap();
        assert_times_out(next_line);
        assert_times_out(|| io::stdin().lines().next().unwrap());
        assert_times_out(|| io::stdin().read_exact(&mut [0; 5]));
        assert_times_out(|| io::read_to_string(io::stdin()));
        feed.write_all(end).unwrap();
        assert_eq!([next_line().unwrap(), next_line().unwrap()], ["café au lait\n", "next\n"]);
    });
}

#[test]
fn a_cancel_ends_a_read_of_a_terminal_and_the_wait_for_a_turn() {
    isolated(|| {
        let (mut master, path) = terminal::open();
        install(&std::fs::File::options().read(true).custom_flags(libc::O_NOCTTY).open(path).unwrap(), 0);
        in_task(1, move || {
            let reader = support::parking::spawn_parked(next_line);
            assert_times_out(next_line);
            reader.cancel();
            assert_eq!(Cancelled::of(&reader.join().unwrap().unwrap_err()), Some(Cancelled::Requested));
            master.write_all(b"typed\n").unwrap();
            assert_eq!(next_line().unwrap(), "typed\n");
        });
    });
}

#[test]
fn a_read_of_stdin_finds_what_stds_handle_has_buffered() {
    with_each_input(|feed| {
        feed.write_all(b"for std\nfor us\n").unwrap();
        assert_eq!(std::io::stdin().lines().next().unwrap().unwrap(), "for std");
        assert_eq!(with_timeout(support::TIME_LIMIT, next_line).unwrap(), "for us\n");
    });
}

#[test]
fn stdin_is_readable_while_its_buffer_has_input() {
    with_each_input(|feed| {
        let (readable, mut lock) = (io::readable(&io::stdin()).unwrap(), io::stdin().lock());
        feed.write_all(b"a\nb\n").unwrap();
        for expected in ["a", "b"] {
            readable.try_recv().unwrap();
            assert_eq!((&mut lock).lines().next().unwrap().unwrap(), expected);
        }
        readable.recv_timeout(millis(1)).unwrap_err();
    });
}

#[test]
fn a_select_learns_of_input_that_another_reader_has_buffered() {
    with_each_input(|feed| {
        let readable = io::readable(&io::stdin()).unwrap();
        for _ in 0..100 {
            greenroom::scope(|scope| {
                scope.spawn(|| readable.recv().unwrap());
                greenroom::yield_now();
                feed.write_all(b"a\nb\n").unwrap();
                next_line().unwrap();
            });
            assert_eq!(next_line().unwrap(), "b\n");
        }
    });
}

#[test]
fn being_killed_while_using_the_streams_leaves_their_flags_alone() {
    let ((input, _silent), (_unread, errors)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let share = |command: &mut std::process::Command| {
        command.stdin(input.try_clone().unwrap()).stderr(errors.try_clone().unwrap());
    };
    let output = child_output(share, || {
        in_task(1, || {
            spawn(|| io::stdin().read(&mut [0]));
            spawn(|| io::stderr().write_all(&vec![0; 4 << 20]));
            eventually("one parks and one blocks", || {
                (stats().tasks.parked, stats().tasks.blocking) == (1, 1)
            });
            // SAFETY: the call takes no pointers.
            unsafe { libc::raise(libc::SIGKILL) };
        });
    });
    assert_eq!(output.unwrap().status.signal(), Some(libc::SIGKILL));
    assert!(!is_nonblocking(&input) && !is_nonblocking(&errors));
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn readers_of_stdin_take_whole_lines_and_hold_no_thread() {
    isolated(|| {
        let (input, mut feed) = io::pipe().unwrap();
        install(&input, 0);
        small_runtime().block_on(|| {
            let read_line = || {
                let mut line = String::new();
                io::stdin().read_line(&mut line).unwrap();
                line.trim_end().parse::<u32>().unwrap()
            };
            let readers = [(); 100].map(|()| spawn(read_line));
            eventually("all park", || (stats().tasks.parked, stats().tasks.blocking) == (100, 0));
            (0..103).for_each(|n| writeln!(feed, "{n}").unwrap());
            drop(feed);
            assert_eq!(readers.map(|reader| reader.join().unwrap()).iter().sum::<u32>(), 4950);
            assert_eq!(std::io::stdin().lock().lines().next().unwrap().unwrap(), "100");
            assert_eq!(Vec::from_iter(io::stdin().lines().map(Result::unwrap)), ["101", "102"]);
        });
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_lock_held_across_parks_keeps_out_contenders_and_wedges_nothing() {
    let output = child_output(
        |_| (),
        || {
            small_runtime().block_on(|| {
                let mut lock = io::stdout().lock();
                writeln!(lock, "\nfirst").unwrap();
                let contenders = [(); 200].map(|()| spawn(|| writeln!(io::stdout(), "contender").unwrap()));
                eventually("the contenders park", || stats().tasks.parked == 200);
                [(); 200]
                    .map(|()| spawn(|| println!("macro")))
                    .into_iter()
                    .for_each(|task| task.join().unwrap());
                writeln!(io::stdout().lock(), "nested").unwrap();
                sleep(millis(1));
                writeln!(lock, "last").unwrap();
                drop(lock);
                contenders.into_iter().for_each(|task| task.join().unwrap());
            });
        },
    );
    if let Some(output) = output {
        let expected =
            format!("\nfirst\n{}nested\nlast\n{}", "macro\n".repeat(200), "contender\n".repeat(200));
        assert!(String::from_utf8_lossy(&output.stdout).contains(&expected), "{output:?}");
    }
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_stalled_reader_of_stderr_costs_one_thread_and_splits_no_line() {
    isolated(|| {
        let (reader, writer) = io::pipe().unwrap();
        let original: OwnedFd = std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned().unwrap();
        install(&writer, 2);
        let lines = small_runtime().block_on(|| {
            let writers =
                Vec::from_iter((0..100).map(|n| spawn(move || writeln!(io::stderr(), "{n} {:>50000}", n))));
            eventually("one blocks", || stats().tasks.blocking == 1 && stats().tasks.parked > 50);
            let lines = Vec::from_iter(io::BufReader::new(reader).lines().take(100).map(Result::unwrap));
            writers.into_iter().for_each(|writer| writer.join().unwrap().unwrap());
            lines
        });
        install(&original, 2);
        for line in lines {
            let (start, end) = line.split_once(' ').unwrap();
            assert_eq!((start, end.len()), (end.trim_start(), 50_000));
        }
    });
}
