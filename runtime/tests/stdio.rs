//! The standard streams. Each test has a process to itself.

mod support;

use greenroom::io::{self, BufRead, Read, Write};
use greenroom::{Runtime, sleep, spawn, stats};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use support::{child_output, eventually, in_task, is_nonblocking, isolated, millis};

fn small_runtime() -> Runtime {
    Runtime::builder().processors(1).max_threads(12).build().unwrap()
}

/// Makes `fd` the standard stream with this number.
fn install(fd: &impl AsRawFd, number: i32) {
    // SAFETY: the call takes no pointers, and the number stays open.
    assert_eq!(unsafe { libc::dup2(fd.as_raw_fd(), number) }, number);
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
            eventually("both block", || stats().tasks.blocking == 2);
            // SAFETY: the call takes no pointers.
            unsafe { libc::raise(libc::SIGKILL) };
        });
    });
    assert_eq!(output.unwrap().status.signal(), Some(libc::SIGKILL));
    assert!(!is_nonblocking(&input) && !is_nonblocking(&errors));
}

#[test]
fn readers_of_stdin_take_whole_lines_and_hold_one_thread() {
    support::only_with_identities!();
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
            eventually("all but one park", || (stats().tasks.parked, stats().tasks.blocking) == (99, 1));
            (0..103).for_each(|n| writeln!(feed, "{n}").unwrap());
            drop(feed);
            assert_eq!(readers.map(|reader| reader.join().unwrap()).iter().sum::<u32>(), 4950);
            assert_eq!(std::io::stdin().lock().lines().next().unwrap().unwrap(), "100");
            assert_eq!(Vec::from_iter(io::stdin().lines().map(Result::unwrap)), ["101", "102"]);
        });
    });
}

#[test]
fn a_lock_held_across_parks_keeps_out_contenders_and_wedges_nothing() {
    support::only_with_identities!();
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
fn a_stalled_reader_of_stderr_costs_one_thread_and_splits_no_line() {
    support::only_with_identities!();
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
