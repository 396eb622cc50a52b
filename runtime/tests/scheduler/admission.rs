//! Each kind of call that holds a thread is admitted apart from the others.

use crate::support;

use greenroom::net::{TcpListener, TcpStream, ToSocketAddrs};
use greenroom::{Runtime, Stats, blocking, compute, fs, spawn, stats, with_timeout};
use std::ffi::{CStr, c_char, c_int};
use std::io::ErrorKind;
use std::sync::RwLock;
use support::{bounded, eventually, millis};

const CAP: usize = 16;

/// Slow calls last as long as this is locked for writing.
static GATE: RwLock<()> = RwLock::new(());

/// The resolver for these tests, as `getaddrinfo`. Every name is loopback, and `slow` is slow.
pub unsafe fn resolve(
    name: *const c_char,
    service: *const c_char,
    hints: *const libc::addrinfo,
    found: *mut *mut libc::addrinfo,
) -> c_int {
    type Resolver = unsafe extern "C" fn(
        *const c_char,
        *const c_char,
        *const libc::addrinfo,
        *mut *mut libc::addrinfo,
    ) -> c_int;
    // SAFETY: std passes a C string.
    if unsafe { CStr::from_ptr(name) } == c"slow" {
        hold();
    }
    // SAFETY: the next definition is the C library's, which has this signature.
    unsafe {
        let resolve: Resolver = std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"getaddrinfo".as_ptr()));
        resolve(c"127.0.0.1".as_ptr(), service, hints, found)
    }
}

fn hold() {
    drop(GATE.read());
}

/// A path that is slow to produce, as one on a stalled mount is slow to open.
struct Slow;

impl AsRef<std::path::Path> for Slow {
    fn as_ref(&self) -> &std::path::Path {
        hold();
        "Cargo.toml".as_ref()
    }
}

struct Kind {
    slow: fn(),
    quick: fn(),
    /// Running, queued, the limit, and whether any time was spent queued.
    figures: fn(&Stats) -> (usize, usize, usize, bool),
}

macro_rules! figures {
    ($kind:ident) => {
        |Stats { $kind: calls, .. }| (calls.running, calls.queued, calls.limit, !calls.time_queued.is_zero())
    };
}

const KINDS: [Kind; 4] = [
    Kind { slow: || blocking(hold), quick: || blocking(|| ()), figures: figures!(blocking) },
    Kind {
        slow: || drop(fs::read(Slow).unwrap()),
        quick: || drop(fs::read("Cargo.toml").unwrap()),
        figures: figures!(files),
    },
    Kind {
        slow: || drop("slow:80".to_socket_addrs().unwrap()),
        quick: || drop("quick:80".to_socket_addrs().unwrap()),
        figures: figures!(lookups),
    },
    Kind { slow: || compute(hold), quick: || compute(|| ()), figures: figures!(compute) },
];

fn capped(test: impl FnOnce() + Send + 'static) {
    bounded(|| {
        let runtime = Runtime::builder().processors(2).max_threads(CAP).build().unwrap();
        runtime.block_on(test);
        assert!(runtime.stats().threads.peak <= CAP);
    });
}

/// Runs `meanwhile` with twice the cap of one kind's slow calls under way.
fn flood(kind: &Kind, meanwhile: impl FnOnce()) {
    static TURN: greenroom::sync::Mutex<()> = greenroom::sync::Mutex::new(());
    let (_turn, gate) = (TURN.lock(), GATE.write());
    let calls = [(); 2 * CAP].map(|()| spawn(kind.slow));
    eventually("the calls fill their limit and queue", || {
        let (running, queued, limit, _) = (kind.figures)(&stats());
        (running, queued) == (limit, 2 * CAP - limit)
    });
    meanwhile();
    drop(gate);
    calls.into_iter().for_each(|call| call.join().unwrap());
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_flood_of_one_kind_delays_no_other_and_shows_in_its_own_figures() {
    for (index, flooded) in KINDS.iter().enumerate() {
        capped(move || {
            flood(flooded, || {
                for (_, other) in KINDS.iter().enumerate().filter(|(other, _)| *other != index) {
                    (other.quick)();
                    assert!(matches!((other.figures)(&stats()), (0, 0, ..)));
                }
            });
            assert!(matches!((flooded.figures)(&stats()), (0, 0, _, true)));
        });
    }
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn slow_look_ups_delay_no_numeric_address_and_their_queue_obeys_deadlines() {
    capped(|| {
        flood(&KINDS[2], || {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = listener.local_addr().unwrap();
            TcpStream::connect(address.to_string()).unwrap();
            TcpStream::connect(("127.0.0.1", address.port())).unwrap();
            let named = with_timeout(millis(5), || TcpStream::connect(("quick", address.port())));
            assert_eq!(named.unwrap_err().kind(), ErrorKind::TimedOut);
        });
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn compute_runs_one_call_for_each_processor() {
    capped(|| flood(&KINDS[3], || assert_eq!(stats().compute.running, 2)));
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn those_who_wait_for_a_file_lock_leave_room_for_its_holder() {
    capped(|| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let holder = fs::File::open(&file).unwrap();
        holder.lock().unwrap();
        let waiters = [(); 2 * CAP]
            .map(|()| fs::File::open(&file).unwrap())
            .map(|file| spawn(move || file.lock_shared()));
        eventually("they queue", || stats().blocking.queued > CAP);
        fs::write(&file, "under the lock").unwrap();
        holder.unlock().unwrap();
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap().unwrap());
    });
}
