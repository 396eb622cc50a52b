//! std's locks park. std, parking_lot and crossbeam all wait through `syscall(SYS_futex, ..)`, and a task
//! that does so is entered in the [`Table`] in place of the kernel's.
//!
//! Only private futexes are: another process, or the kernel itself, may wake the others. A wait here
//! is never cancelled or unwound, as its caller could not be told.

use super::cpu;
use crate::executor::Current;
use crate::futex_table::Table;
use crate::record::Awaited;
use crate::sys::futex::{Syscall, UNCAPTURED};
use crate::time;
use libc::{
    FUTEX_BITSET_MATCH_ANY, FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG, c_int, c_long, c_void, timespec,
};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::*};
use std::sync::{Condvar, Mutex};
use std::time::Duration;
use std::{io, mem, ptr};

define_syscall!(futex, NEXT);

/// An allocator may call `syscall` before any constructor has run, when nothing can be looked up.
static NEXT: AtomicPtr<c_void> = AtomicPtr::new(cpu::bare_syscall as _);

#[used]
#[unsafe(link_section = ".init_array")]
static FIND_NEXT: extern "C" fn() = {
    extern "C" fn find_next() {
        ptr::NonNull::new(super::next(c"syscall"))
            .into_iter()
            .for_each(|next| NEXT.store(next.as_ptr(), Relaxed));
    }
    find_next
};

/// Set once a runtime has begun to start. Until then the calls use no thread-local.
static PROBING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// How many futex calls this thread has made with no table open.
    static CALLS: Cell<u32> = const { Cell::new(0) };
}

pub(super) fn prepare() -> io::Result<()> {
    // SAFETY: this is the type that it has in C.
    UNCAPTURED.get_or_init(|| unsafe { mem::transmute::<Futex, Syscall>(next()) });
    if Table::get().is_none() && std_is_captured() { Table::open() } else { Ok(()) }
}

/// Whether both std's waits and its wakes come here. They do not if std is a library of its own.
fn std_is_captured() -> bool {
    let (mutex, condvar) = (Mutex::new(()), Condvar::new());
    let comes_here = |step: &dyn Fn()| {
        let before = CALLS.get();
        step();
        CALLS.get() != before
    };
    PROBING.store(true, Relaxed);
    comes_here(&|| condvar.notify_one())
        && comes_here(&|| drop(mutex.lock().map(|guard| condvar.wait_timeout(guard, Duration::ZERO))))
}

#[inline(always)]
fn next() -> Futex {
    // SAFETY: it is the C library's `syscall`, or does the same.
    unsafe { mem::transmute::<*mut c_void, Futex>(NEXT.load(Relaxed)) }
}

pub(super) extern "C" fn fail(error: c_int) -> c_long {
    // SAFETY: `errno` is the caller's own.
    unsafe { libc::__errno_location().write(error) };
    -1
}

/// The arguments of `syscall`, which on both CPUs are where fixed ones would be. Those that an operation
/// does not have hold anything.
type Futex = unsafe extern "C" fn(c_long, usize, c_int, u32, *const timespec, usize, c_int) -> c_long;

/// Tells apart the calls that no task has a part in. It ends in a jump, because each frame that a system
/// call returns through costs a plain thread a misprediction.
///
/// # Safety
/// As for the system call, and the word of a wait must be mapped.
unsafe extern "C" fn futex(
    number: c_long,
    address: usize,
    operation: c_int,
    value: u32,
    timeout: *const timespec,
    other: usize,
    bits: c_int,
) -> c_long {
    let handler = if concerns_tasks(address, operation) { among_tasks } else { next() };
    // SAFETY: the caller's promise.
    unsafe { handler(number, address, operation, value, timeout, other, bits) }
}

#[inline(always)]
fn concerns_tasks(address: usize, operation: c_int) -> bool {
    let Some(table) = Table::get() else {
        if PROBING.load(Relaxed) {
            CALLS.set(CALLS.get().wrapping_add(1));
        }
        return false;
    };
    if operation & FUTEX_PRIVATE_FLAG == 0 || address == 0 || !address.is_multiple_of(align_of::<u32>()) {
        return false;
    }
    match command(operation) {
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => {
            let is_task = Current::with(|current| current.is_some());
            if !is_task {
                table.bucket(address).note_thread();
            }
            is_task
        }
        libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => table.bucket(address).has_tasks(),
        _ => true,
    }
}

fn command(operation: c_int) -> c_int {
    operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME)
}

/// # Safety
/// As for `futex`, which must have found that the call concerns tasks.
#[inline(never)]
unsafe extern "C" fn among_tasks(
    number: c_long,
    address: usize,
    operation: c_int,
    value: u32,
    timeout: *const timespec,
    other: usize,
    bits: c_int,
) -> c_long {
    // SAFETY: the call is passed on as it came.
    let kernel = || unsafe { next()(number, address, operation, value, timeout, other, bits) };
    let Some(table) = Table::get() else { return kernel() };
    let bucket = table.bucket(address);
    let in_real_time = operation & FUTEX_CLOCK_REALTIME != 0;
    match command(operation) {
        command @ (libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET) => {
            let clock = if in_real_time { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC };
            let absolute = (command == libc::FUTEX_WAIT_BITSET).then_some(clock);
            let is_plain = if absolute.is_some() { bits == FUTEX_BITSET_MATCH_ANY } else { !in_real_time };
            // SAFETY: the caller's promise.
            let (word, timeout) = unsafe { (AtomicU32::from_ptr(address as _), timeout.as_ref()) };
            if is_plain
                && let Some(timeout) = Timeout::of(timeout, absolute)
                && let Some(result) = park(table, word, value, timeout)
            {
                return result;
            }
            bucket.note_thread();
            kernel()
        }
        libc::FUTEX_WAKE_BITSET if bits == 0 => kernel(),
        libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET if !in_real_time => {
            let count = (value as c_int).max(1) as usize;
            bucket.wake(count, || kernel().max(0) as usize, || wake_tasks(table, address, count)) as c_long
        }
        // Tasks cannot be moved to the other futex, so they are all woken, to find their own way.
        libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE | libc::FUTEX_WAKE_OP => {
            let result = kernel();
            let waited_on =
                [address, other & !3].into_iter().filter(|&address| table.bucket(address).has_tasks());
            waited_on.for_each(|address| _ = wake_tasks(table, address, usize::MAX));
            result
        }
        _ => kernel(),
    }
}

/// When a wait ends by itself.
#[derive(Clone, Copy)]
enum Timeout {
    Never,
    After(Duration),
    At(Duration, libc::clockid_t),
}

impl Timeout {
    /// With a `clock` the time is absolute. `None` if the kernel would refuse it.
    fn of(time: Option<&timespec>, clock: Option<libc::clockid_t>) -> Option<Self> {
        let Some(time) = time else { return Some(Self::Never) };
        let time = duration(time)?;
        Some(clock.map_or(Self::After(time), |clock| Self::At(time, clock)))
    }

    fn remaining(self) -> Option<Duration> {
        match self {
            Self::Never => None,
            Self::After(duration) => Some(duration),
            Self::At(time, clock) => {
                let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
                // SAFETY: `now` is a live local.
                unsafe { libc::clock_gettime(clock, &mut now) };
                Some(time.saturating_sub(duration(&now)?))
            }
        }
    }
}

fn duration(time: &timespec) -> Option<Duration> {
    let nanos = u32::try_from(time.tv_nsec).ok().filter(|&nanos| nanos < 1_000_000_000)?;
    Some(Duration::new(time.tv_sec.try_into().ok()?, nanos))
}

/// `None` if the caller has to wait as a thread.
#[inline(always)]
fn park(table: &Table, word: &AtomicU32, expected: u32, timeout: Timeout) -> Option<c_long> {
    Current::with(
        #[inline(always)]
        |current| {
            let current = current.filter(|current| current.can_switch() && !table.caller_may_interrupt())?;
            let deadline = timeout.remaining().and_then(|remaining| time::now().checked_add(remaining));
            let (address, mut error) = (word.as_ptr().addr(), None);
            let woken = table.bucket(address).in_line(address, current.waker(), |entry| {
                if word.load(Relaxed) != expected {
                    error = Some(libc::EAGAIN);
                    return;
                }
                let expired = || deadline.is_some_and(|deadline| deadline <= time::now());
                current.park_in_foreign_code(Awaited::Futex.with(address), deadline, || {
                    entry.is_woken() || expired()
                });
                // The wall clock may have been set back. Returning for no reason is allowed.
                let clock_agrees =
                    matches!(timeout, Timeout::After(_)) || timeout.remaining() == Some(Duration::ZERO);
                error = (expired() && clock_agrees).then_some(libc::ETIMEDOUT);
            });
            Some(error.filter(|_| !woken).map_or(0, |error| fail(error)))
        },
    )
}

/// A deferred wake counts as none. That is safe, as with a waiter that has not gone to sleep yet.
#[inline]
fn wake_tasks(table: &Table, address: usize, count: usize) -> usize {
    if table.caller_may_interrupt() {
        table.wake_later(address, count);
        return 0;
    }
    table.bucket(address).wake_tasks(address, count)
}
