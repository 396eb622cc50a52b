//! The state that a runtime has under either executor.

use super::admission::Admission;
use super::bell::Bell;
use super::config::Config;
use super::counts::{Counts, SharedCounts};
use super::threads::{Role, Threads};
use crate::policy::tuning::SHARD_SIZE;
use crate::record::TaskRecord;
use crate::sys::thread::{self, KernelThread};
use crate::sys::{self, Lock};
use crate::time;
use crossbeam_utils::CachePadded;
use greenroom_netpoll::Process;
use std::ffi::CStr;
use std::io;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::*};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// The least time between two reports of the same shortage.
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Running,
    /// Waits that can fail do so.
    Cancelling,
    /// Waits unwind their task, and tasks that have not started are dropped.
    Unwinding,
    /// The processors are gone.
    Stopped,
}

#[derive(Clone, Copy)]
pub(crate) enum Shortage {
    Stacks,
    Threads,
}

/// What a shutdown did not end in good order.
pub(crate) struct Leftovers {
    /// Tasks that were alive when cancelling ended.
    pub outlived_cancel: usize,
    /// Tasks that were alive when the runtime stopped.
    pub left: Vec<Arc<TaskRecord>>,
    /// Whether any of them is still on a thread, or may yet need one.
    pub holding_threads: bool,
}

pub(crate) struct Shared {
    pub config: Config,
    /// Its place among the runtimes that have been started.
    pub number: NonZeroU64,
    process: Process,
    phase: AtomicU8,
    pub threads: CachePadded<Threads>,
    pub admission: Admission,
    pub bell: CachePadded<Bell>,
    counts: Box<[CachePadded<SharedCounts>]>,
    /// A task has parked on a lock or a join, or taken on a deadline, since the last search for stalls began.
    pub dependencies_changed: AtomicBool,
    pub monitor: OnceLock<KernelThread>,
    /// When cancelling gives way to unwinding, if ever. Set before the phase leaves `Running`.
    pub cancel_until: Lock<Option<Instant>>,
    /// `Some` once the runtime has stopped.
    pub leftovers: Lock<Option<Leftovers>>,
    /// When each shortage was last reported.
    reported: Lock<[Option<Instant>; 2]>,
}

impl Shared {
    pub(crate) fn new(config: Config) -> Self {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        Self {
            number: NonZeroU64::MIN.saturating_add(STARTED.fetch_add(1, Relaxed)),
            process: Process::current(),
            phase: AtomicU8::default(),
            threads: Threads::new(config.max_threads).into(),
            admission: Admission::new(&config),
            bell: CachePadded::default(),
            counts: (0..config.processors.div_ceil(SHARD_SIZE)).map(|_| CachePadded::default()).collect(),
            dependencies_changed: AtomicBool::default(),
            monitor: OnceLock::new(),
            cancel_until: Lock::default(),
            leftovers: Lock::default(),
            reported: Lock::default(),
            config,
        }
    }

    /// Whether it belongs to a process that this one was forked from.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }

    #[inline(always)]
    pub(crate) fn phase(&self) -> Phase {
        match self.phase.load(Acquire) {
            0 => Phase::Running,
            1 => Phase::Cancelling,
            2 => Phase::Unwinding,
            _ => Phase::Stopped,
        }
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.phase.fetch_max(phase as u8, SeqCst);
    }

    /// Returns false if it has begun already.
    pub(crate) fn begin_shutdown(&self, timeout: Duration) -> bool {
        if self.phase() != Phase::Running {
            return false;
        }
        *self.cancel_until.lock() = time::now().checked_add(timeout);
        self.enter(Phase::Cancelling);
        self.bell.ring();
        true
    }

    /// Whether every thread of the runtime has gone.
    pub(crate) fn is_gone(&self) -> bool {
        self.monitor.get().is_some_and(|monitor| monitor.is_gone())
    }

    /// Any `key` will do. Callers with different keys seldom share a cache line.
    pub(crate) fn counts(&self, key: usize) -> &SharedCounts {
        &self.counts[key % self.counts.len()]
    }

    pub(crate) fn all_counts(&self) -> impl Iterator<Item = Counts> {
        self.counts.iter().map(|counts| counts.load())
    }

    /// Counts a task that a thread without a processor is about to queue, so that the runtime keeps a worker to
    /// run or drop its closure. Returns false if it is too late for that.
    pub(crate) fn count_outside_spawn(&self, key: usize) -> bool {
        self.counts(key).spawns.fetch_add(1, SeqCst);
        // Pairs with `enter`, after which a shutdown counts the tasks: one of us sees the other.
        let in_time = self.phase.load(SeqCst) < Phase::Unwinding as u8;
        if !in_time {
            self.counts(key).spawns.fetch_sub(1, SeqCst);
        }
        in_time
    }

    #[inline]
    pub(crate) fn note_dependency(&self) {
        // Read first, so that the line stays shared between cores.
        if !self.dependencies_changed.load(Relaxed) {
            self.dependencies_changed.store(true, Relaxed);
        }
    }

    /// Starts a thread that the cap has been charged for. Its last act must be `announce_leaving`.
    pub(crate) fn start_worker(
        &self,
        name: &'static CStr,
        stack_size: usize,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        thread::spawn_with_stack(name, stack_size, body).inspect_err(|_| self.threads.release(Role::Worker))
    }

    pub(crate) fn announce_leaving(&self, role: Role) {
        self.threads.announce_leaving(role, KernelThread::current());
        self.bell.ring();
    }

    /// `as_os_thread` and foreign wakers run on a worker's own stack, and should have what a std thread has.
    pub(crate) fn worker_stack_size(&self) -> usize {
        self.config.stack_size.max(2 << 20)
    }

    pub(crate) fn report(&self, shortage: Shortage, cause: &io::Error) {
        let is_due =
            |last: &&mut Option<Instant>| last.is_none_or(|last| time::since(last) >= REPORT_INTERVAL);
        let due = Some(&mut self.reported.lock()[shortage as usize])
            .filter(is_due)
            .map(|last| *last = Some(time::now()));
        if due.is_some() {
            let consequence = match shortage {
                Shortage::Stacks => "out of stacks, so new tasks wait until one is free",
                Shortage::Threads => "going on with the threads that there are",
            };
            sys::offer_to_stderr(format_args!("{consequence}: {cause}"));
        }
    }
}
