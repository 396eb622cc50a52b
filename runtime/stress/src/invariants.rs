//! What must hold whatever the actors do. A lost wake-up is a hang, which the watchdog finds.

use crate::watchdog::fail;
use std::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

/// What caches may hold, however long the run. The largest is std's, of symbols for backtraces.
const HEAP_SLACK: usize = 16 << 20;
/// The same for resident memory, which also has glibc's cache of thread stacks.
const RESIDENT_SLACK: usize = 64 << 20;

macro_rules! totals {
    ($($name:ident),*) => {
        pub struct Totals { $(pub $name: AtomicUsize),* }

        pub static TOTALS: Totals = Totals { $($name: AtomicUsize::new(0)),* };

        impl fmt::Display for Totals {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&[$(format!("{}={}", stringify!($name), self.$name.load(Relaxed))),*].join(" "))
            }
        }
    };
}

totals!(rounds, cut_short, acts, tasks, messages, bytes, migrations, samples_at_cap, stalls, left);

static UNDROPPED: AtomicIsize = AtomicIsize::new(0);

/// A value that must be dropped exactly once by the end of its round.
#[derive(Debug)]
pub struct Tracked(pub usize);

impl Tracked {
    pub fn new(value: usize) -> Self {
        UNDROPPED.fetch_add(1, Relaxed);
        Self(value)
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        UNDROPPED.fetch_sub(1, Relaxed);
    }
}

/// Messages numbered from zero to `sent` must each have arrived once.
pub fn check_delivery(sent: usize, mut received: Vec<usize>) {
    received.sort_unstable();
    assert!(received.iter().copied().eq(0..sent), "lost or repeated messages: {received:?} of {sent}");
    TOTALS.messages.fetch_add(sent, Relaxed);
}

/// Who is inside a lock. Unlike an act's own checks, this holds during a shutdown too.
#[derive(Default)]
pub struct Section(AtomicUsize);

impl Section {
    const WRITER: usize = 1 << 16;

    /// Runs `inside` where nobody else may be.
    pub fn write<T>(&self, inside: impl FnOnce() -> T) -> T {
        self.visit(Self::WRITER, 0, inside)
    }

    /// Runs `inside` where only other readers may be.
    pub fn read<T>(&self, inside: impl FnOnce() -> T) -> T {
        self.visit(1, Self::WRITER - 1, inside)
    }

    fn visit<T>(&self, weight: usize, most_found: usize, inside: impl FnOnce() -> T) -> T {
        if self.0.fetch_add(weight, Relaxed) > most_found {
            fail(format_args!("a lock let two in"));
        }
        let _leave = scopeguard::guard((), |()| _ = self.0.fetch_sub(weight, Relaxed));
        inside()
    }
}

thread_local! {
    /// Who is under this identity. Atomic, since the fault to be found is a race.
    pub static OCCUPANT: AtomicU64 = const { AtomicU64::new(0) };
}

/// A task's sole use of its identity, from its start to its end.
pub struct Occupancy(u64);

impl Occupancy {
    pub fn claim() -> Self {
        static LAST: AtomicU64 = AtomicU64::new(0);
        let own = LAST.fetch_add(1, Relaxed) + 1;
        replace_occupant(0, own);
        Self(own)
    }
}

impl Drop for Occupancy {
    fn drop(&mut self) {
        replace_occupant(self.0, 0);
    }
}

/// Not inlined, so that the thread-local's address is worked out afresh.
#[inline(never)]
fn replace_occupant(expected: u64, new: u64) {
    let found = OCCUPANT.with(|occupant| occupant.swap(new, Relaxed));
    if found != expected {
        fail(format_args!("an identity is shared: its occupant is {found}, not {expected}"));
    }
}

/// Checks that thread-locals, `errno` and `thread::current()` are the caller's own after `wait`.
pub fn keeping_identity(wait: impl FnOnce()) {
    /// Above every real error number. The wait may set a real one, as any library call may.
    const FIRST_MARK: i32 = 1 << 12;
    // SAFETY: the call takes no arguments.
    let carrier = || unsafe { libc::syscall(libc::SYS_gettid) };
    let (occupant, id, first_carrier) =
        (OCCUPANT.with(|own| own.load(Relaxed)), thread::current().id(), carrier());
    let mark = FIRST_MARK + i32::from(occupant as u16);
    // SAFETY: every thread has an `errno`.
    unsafe { libc::__errno_location().write(mark) };
    wait();
    let errno = std::io::Error::last_os_error().raw_os_error().unwrap_or(0);
    replace_occupant(occupant, occupant);
    if thread::current().id() != id || errno != mark && !(1..FIRST_MARK).contains(&errno) {
        fail(format_args!("an identity changed in a wait: it was {id:?}, and errno {mark} is now {errno}"));
    }
    TOTALS.migrations.fetch_add(usize::from(carrier() != first_carrier), Relaxed);
}

static ALLOWED_THREADS: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Call it only while the process is at its baseline.
pub fn allow_threads(count: usize) {
    ALLOWED_THREADS.store(count, SeqCst);
}

pub fn check_cap() {
    // A round may begin meanwhile, and then the sample belongs to neither cap.
    let round = || (TOTALS.rounds.load(SeqCst), ALLOWED_THREADS.load(SeqCst));
    let (before, threads, after @ (_, allowed)) = (round(), status("Threads"), round());
    if before == after && threads > allowed {
        fail(format_args!(
            "the cap is passed: the kernel counts {threads} threads, and {allowed} are allowed"
        ));
    }
    // A runtime keeps one place free for a helper.
    TOTALS.samples_at_cap.fetch_add(usize::from(threads + 1 >= allowed), Relaxed);
}

/// What the process holds when there is no runtime.
pub struct Baseline {
    pub threads: usize,
    descriptors: usize,
    heap: usize,
    resident: usize,
}

impl Baseline {
    pub fn take() -> Self {
        // SAFETY: the call takes no arguments.
        let heap = unsafe { libc::mallinfo2() };
        Self {
            threads: status("Threads"),
            descriptors: fs::read_dir("/proc/self/fd").expect("/proc is mounted").count(),
            heap: heap.uordblks + heap.hblkhd,
            resident: (status("RssAnon") + status("VmPTE")) << 10,
        }
    }

    /// A runtime's last threads may take a moment to go, so this waits.
    pub fn await_return(&self, patience: Duration) {
        crate::watchdog::end_round();
        let deadline = Instant::now() + patience;
        while let Some(excess) = self.excess() {
            if Instant::now() > deadline {
                fail(format_args!("not back at baseline: {excess}"));
            }
            // SAFETY: the call takes no pointers.
            unsafe { libc::malloc_trim(0) };
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn excess(&self) -> Option<String> {
        let (now, undropped) = (Self::take(), UNDROPPED.load(Relaxed));
        let limits = [
            ("threads", now.threads, self.threads),
            ("descriptors", now.descriptors, self.descriptors),
            ("values not dropped exactly once", undropped.unsigned_abs(), 0),
            ("heap bytes", now.heap, self.heap + HEAP_SLACK),
            ("resident bytes", now.resident, self.resident + RESIDENT_SLACK),
        ];
        let (what, count, limit) = limits.into_iter().find(|(_, count, limit)| count > limit)?;
        Some(format!("{count} {what}, over the limit of {limit}"))
    }

    pub fn growth(&self) -> String {
        let (now, kib) = (Self::take(), |now: usize, then: usize| now.saturating_sub(then) >> 10);
        format!("heap +{} KiB, resident +{} KiB", kib(now.heap, self.heap), kib(now.resident, self.resident))
    }
}

fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.and_then(|value| value.split_whitespace().next()?.parse().ok()).expect("the field is a number")
}
