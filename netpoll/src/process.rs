//! Telling a process from the one that it was forked from, without a system call.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// A process, among its ancestors. What an ancestor made has lost its threads, and its locks may be held
/// for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    /// The calling process. Only forks since the first [`count_forks`](Self::count_forks) make a new one.
    #[inline]
    pub fn current() -> Self {
        Self(FORKS.load(Relaxed))
    }

    /// Whether this is the calling process.
    #[inline]
    pub fn is_current(self) -> bool {
        self == Self::current()
    }

    /// Starts to notice forks. Opening a poller does so too.
    pub fn count_forks() {
        static COUNTING: AtomicBool = AtomicBool::new(false);
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
        }
        // No lock, which a child could inherit. Counting a fork twice does no harm.
        if !COUNTING.load(Acquire) {
            // SAFETY: the handler is safe in a forked child.
            COUNTING.store(unsafe { libc::pthread_atfork(None, None, Some(in_child)) } == 0, Release);
        }
    }
}
