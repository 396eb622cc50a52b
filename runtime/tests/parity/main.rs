//! One suite, run against std, against greenroom in a task, and against greenroom on a plain thread.
//! Only the `use` lines differ, so a test that fails in some of the three shows a difference.

#![allow(clippy::duplicate_mod, reason = "the suite is compiled once for each implementation")]

#[path = "../support/mod.rs"]
mod support;
mod terminal;

use std::sync::{Mutex, PoisonError};

/// A child that is being started holds every descriptor of this process for a moment, which would
/// delay the closes that other tests look for.
fn alone(test: impl FnOnce()) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    test();
}

/// Defines tests whose bodies may use `?`.
macro_rules! cases {
    ($(fn $name:ident() $body:block)*) => {$(
        #[test]
        fn $name() {
            fn case() -> std::io::Result<()> {
                $body;
                Ok(())
            }
            crate::alone(|| super::run(case).unwrap());
        }
    )*};
}

#[path = "."]
mod std_threads {
    use crate::support::bounded as run;
    use std::os::unix::{fs as unix_fs, net as unix};
    use std::{fs, io, net, process, thread};

    mod suite;
}

#[path = "."]
mod greenroom_tasks {
    use greenroom::{fs, fs::unix as unix_fs, io, net, net::unix, process, task as thread};

    /// On one processor, so that the partners in a test must take turns.
    fn run(test: fn() -> io::Result<()>) -> io::Result<()> {
        crate::support::in_task(1, test)
    }

    mod suite;
}

#[path = "."]
mod greenroom_threads {
    use crate::support::bounded as run;
    use greenroom::{fs, fs::unix as unix_fs, io, net, net::unix, process};
    use std::thread;

    mod suite;
}

#[track_caller]
fn kind<T: std::fmt::Debug>(outcome: std::io::Result<T>) -> std::io::ErrorKind {
    outcome.unwrap_err().kind()
}

/// An address that no other test uses.
fn abstract_address() -> std::os::unix::net::SocketAddr {
    use std::os::linux::net::SocketAddrExt;
    let name = format!("greenroom\0{}-{}", std::process::id(), fastrand::u64(..));
    std::os::unix::net::SocketAddr::from_abstract_name(name).unwrap()
}
