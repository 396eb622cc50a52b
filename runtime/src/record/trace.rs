//! The events of a timeline. Threads put them in bounded buffers, for its writer to empty.

use super::task::TaskRecord;
use crate::sys::thread::KernelThread;
use crate::sys::{Lock, PerProcess};
use crate::time;
use crossbeam_utils::CachePadded;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const BUFFERS: usize = 16;
/// Under 3 MB of events. What does not fit before the writer comes round is dropped, and counted.
const CAPACITY: usize = 1 << 16;

pub(crate) static RECORDING: CachePadded<AtomicBool> = CachePadded::new(AtomicBool::new(false));
/// A forked child has no writer, and so records nothing.
static TRACE: PerProcess<Trace> = PerProcess::new();

#[derive(Default)]
struct Trace {
    /// By thread, so that each thread's events stay in order.
    buffers: [CachePadded<Lock<Vec<Stamped>>>; BUFFERS],
    dropped: AtomicU64,
}

pub(crate) enum TraceEvent {
    /// The thread begins to run a task, in place of any other.
    Run(Option<Arc<TaskRecord>>),
    Wake(Option<Arc<TaskRecord>>),
    Steal {
        from: usize,
    },
    Handoff {
        processor: usize,
    },
    /// The count for the runtime at this address has changed.
    Threads {
        runtime: usize,
        count: usize,
    },
}

pub(crate) struct Stamped {
    pub time: u64,
    pub thread: KernelThread,
    pub event: TraceEvent,
}

/// Records what the calling thread does. With no timeline it costs one load.
#[inline(always)]
pub(crate) fn note(event: impl FnOnce() -> (KernelThread, TraceEvent)) {
    if RECORDING.load(Relaxed) {
        record(event);
    }
}

#[cold]
#[inline(never)]
fn record(event: impl FnOnce() -> (KernelThread, TraceEvent)) {
    let Some(Trace { buffers, dropped }) = TRACE.existing() else { return };
    let (thread, event) = event();
    let stamped = Stamped { time: time::now_nanos(), thread, event };
    let mut buffer = buffers[thread.0 as usize % BUFFERS].lock();
    if buffer.len() < CAPACITY {
        buffer.push(stamped);
    } else {
        dropped.fetch_add(1, Relaxed);
    }
}

pub(crate) fn take_events() -> impl Iterator<Item = Stamped> {
    TRACE.get().buffers.iter().flat_map(|buffer| mem::take(&mut *buffer.lock()))
}

/// How many events have not fitted since the last call.
pub(crate) fn take_dropped() -> u64 {
    TRACE.get().dropped.swap(0, Relaxed)
}
