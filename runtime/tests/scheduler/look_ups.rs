//! A name look-up that hangs. The resolver is this program's own, and never leaves the process.

use crate::support;

use greenroom::net::{TcpStream, ToSocketAddrs};
use greenroom::{CancelToken, Cancelled, Runtime, blocking, shield, spawn, stats, with_timeout};
use std::ffi::c_int;
use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use support::{bounded, eventually, in_task, isolated, millis, runtime};

/// Look-ups hang for as long as this is locked for writing.
static GATE: RwLock<()> = RwLock::new(());
static CALLS: AtomicUsize = AtomicUsize::new(0);

/// The resolver for `hangs.invalid`, which it does not know.
pub fn resolve() -> c_int {
    CALLS.fetch_add(1, SeqCst);
    drop(GATE.read());
    libc::EAI_NONAME
}

fn look_up() -> Option<Cancelled> {
    Cancelled::of(&"hangs.invalid:80".to_socket_addrs().unwrap_err())
}

#[test]
fn a_deadline_ends_a_look_up_that_hangs() {
    fn test() {
        assert_eq!(with_timeout(millis(20), look_up), Some(Cancelled::Deadline));
        let error = with_timeout(millis(20), || TcpStream::connect(("hangs.invalid", 80))).unwrap_err();
        assert_eq!(Cancelled::of(&error), Some(Cancelled::Deadline));
    }
    isolated(|| {
        let _gate = GATE.write();
        bounded(test);
        in_task(1, test);
        in_task(1, || blocking(test));
    });
}

#[test]
fn a_cancel_ends_a_look_up_that_hangs() {
    isolated(|| {
        let (_gate, token) = (GATE.write(), CancelToken::new());
        in_task(1, move || {
            let (task, child) = (spawn(look_up), token.child());
            let thread = std::thread::spawn(move || child.run(look_up));
            eventually("both hang", || CALLS.load(SeqCst) == 2);
            task.cancel();
            token.cancel();
            assert_eq!([task.join().unwrap(), thread.join().unwrap()], [Some(Cancelled::Requested); 2]);
        });
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn abandoned_look_ups_stay_under_their_limit_and_the_queued_ones_are_never_made() {
    isolated(|| {
        Runtime::builder().processors(1).max_lookups(2).build().unwrap().block_on(|| {
            let gate = GATE.write();
            let tasks = [(); 20].map(|()| spawn(look_up));
            eventually("they arrive", || (CALLS.load(SeqCst), stats().lookups.queued) == (2, 18));
            for task in tasks {
                task.cancel();
                assert_eq!(task.join().unwrap(), Some(Cancelled::Requested));
            }
            eventually("the queue empties", || (stats().lookups.running, stats().lookups.queued) == (2, 0));
            drop(gate);
            assert_eq!(look_up(), None);
            assert_eq!(CALLS.load(SeqCst), 3);
        });
    });
}

#[test]
fn clean_up_can_look_a_name_up_during_a_shutdown() {
    isolated(|| {
        let runtime = runtime(1);
        let task = runtime.spawn(|| {
            greenroom::task::sleep_cancellable(std::time::Duration::MAX).unwrap_err();
            (look_up(), shield(look_up))
        });
        eventually("it parks", || runtime.stats().tasks.parked == 1);
        runtime.shutdown_timeout(support::TIME_LIMIT);
        assert_eq!(task.join().unwrap(), (Some(Cancelled::Shutdown), None));
    });
}
