//! An OS thread that runs tasks, as signal handlers and hooks find it under any identity.

use super::altered::{Alteration, Aspect};
use super::current::Current;
use super::interface::Executor;
use super::switch::Stage;
use crate::identity::as_carrier;
use crate::sys::thread::KernelThread;
use crate::sys::{self, Defer};
use std::cell::OnceCell;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, OnceLock};

/// Holds each thread's `Host`. Unlike a thread-local, any thread can read it without allocating.
static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

thread_local! {
    /// Set under a host's own identity, and still there for the destructors of later thread-locals.
    static EXECUTOR: OnceCell<Arc<dyn Executor>> = const { OnceCell::new() };
}

pub(crate) struct Host {
    pub executor: Arc<dyn Executor>,
    pub thread: KernelThread,
    pub stage: Stage,
    alteration: Alteration,
    /// Where an overflow of the thread's own stack faults.
    pub(super) own_guard: OnceCell<Range<usize>>,
}

impl Host {
    pub(crate) fn for_this_thread(executor: Arc<dyn Executor>) -> Self {
        let (thread, stage, alteration) =
            (KernelThread::current(), Stage::for_this_thread(), Alteration::none());
        Self { executor, thread, stage, alteration, own_guard: OnceCell::new() }
    }

    /// Runs all that the thread does.
    pub(crate) fn serve(&self, body: impl FnOnce()) {
        EXECUTOR.with(|slot| _ = slot.set(Arc::clone(&self.executor)));
        self.own_guard.get_or_init(sys::thread::own_guard);
        set_host(self);
        let _stop = Defer(forget_host);
        body();
    }

    /// Whether a task has left the thread different from how it began: see `altered.rs`.
    #[inline(always)]
    pub(crate) fn is_altered(&self) -> bool {
        self.alteration.stands(self.thread)
    }
}

pub(super) fn make_key() {
    KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is a live local.
        (unsafe { libc::pthread_key_create(&mut key, None) } == 0).then_some(key)
    });
}

fn key() -> Option<libc::pthread_key_t> {
    *KEY.get()?
}

fn set_host(host: *const Host) {
    // SAFETY: the key is ours, and `serve` withdraws the pointer before the borrow ends.
    key().map(|key| unsafe { libc::pthread_setspecific(key, host.cast()) });
}

pub(super) fn forget_host() {
    set_host(ptr::null());
}

/// Calls `f` if the calling OS thread is a runtime's. It takes no lock.
pub(super) fn with_host(f: impl FnOnce(&Host)) {
    // SAFETY: the call only reads the carrier's own word, which `serve` keeps valid while it is set.
    let host = key()
        .and_then(|key| unsafe { as_carrier(|| libc::pthread_getspecific(key)).cast::<Host>().as_ref() });
    host.map(f);
}

/// Call it before the change. On a thread that is no runtime's it does nothing. A signal handler may call it.
pub(crate) fn note_alteration(aspect: Aspect) {
    with_host(|host| host.alteration.note(host.thread, aspect));
}

/// The executor that the caller runs in, if any.
pub(crate) fn current_executor() -> Option<Arc<dyn Executor>> {
    let of_thread = || EXECUTOR.try_with(|slot| slot.get().cloned()).ok().flatten();
    Current::with(|current| Some(current?.executor.share()))
        .or_else(|| of_thread().filter(|executor| !executor.shared().is_inherited()))
}
