//! A worker in an announced blocking call. What moves, if anything, is the processor.
//!
//! A call that is expected to be quick keeps its processor, and the monitor takes it if the call is
//! not. One that is expected to be slow gives it up at once.

use super::processor::{Activity, Calls};
use super::worker::Worker;
use crate::executor::base::CallEnd;
use crate::policy::{CallSpeed, Expected};
use crate::record::Site;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

#[inline]
pub(super) fn begin_call(worker: &Worker, speed: &CallSpeed) {
    let Some(mut state) = worker.state() else {
        // From here on its permit accounts for it.
        return worker.handle.stuck.store(None);
    };
    let (last, address) = (state.calls, ptr::from_ref(speed).addr());
    state.calls = Calls { begun: last.begun + 1, speed: address, was_seen_slow: false };
    // A flood of slow calls should not wait for the first of them to return and say so.
    if last.was_seen_slow && last.speed == address {
        speed.record(true);
    }
    let expected = speed.expected();
    if expected == Expected::Slow {
        return worker.give_up_processor(state);
    }
    state.activity = Activity::Blocking;
    drop(state);
    if expected == Expected::Unknown {
        worker.scheduler.hurry.store(true, Relaxed);
        worker.scheduler.shared.bell.ring();
    }
}

/// `site` is where the task was spawned.
#[inline]
pub(super) fn end_call(worker: &Worker, site: Site) -> CallEnd {
    match worker.state() {
        Some(mut state) => {
            state.activity = Activity::Running;
            CallEnd { was_seen_slow: state.calls.was_seen_slow, may_run_on: true }
        }
        None => CallEnd { was_seen_slow: true, may_run_on: take_idle_processor(worker, site) },
    }
}

#[inline(never)]
pub(super) fn take_idle_processor(worker: &Worker, site: Site) -> bool {
    let (idle, now) = (&worker.scheduler.idle, worker.now());
    let mut shards = idle.shards_from(worker.shard()).filter(|&shard| idle.has_processor_in(shard));
    let Some(processor) = shards.find_map(|shard| idle.list(shard).take_processor()) else { return false };
    worker.adopt(processor, now).begin_run(site);
    worker.scheduler.shared.bell.note_change();
    true
}
