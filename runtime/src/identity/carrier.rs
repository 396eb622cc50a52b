//! An OS thread's own identity, and running code under it from inside a task.

use super::{GLIBC, arch, ids, malloc_cache};
use std::cell::Cell;
use std::hint;
use std::panic::{self, AssertUnwindSafe};

thread_local! {
    /// Where this OS thread's own frames end, while they are suspended. Otherwise zero.
    static SUSPENDED_AT: Cell<usize> = const { Cell::new(0) };
}

/// An OS thread's own identity, with what it lends to those that it carries.
pub(crate) struct Carrier {
    pub(super) pointer: usize,
    pub(super) malloc_cache: usize,
    pub(super) suspended_at: *mut usize,
}

impl Carrier {
    /// The caller must not be under an identity.
    pub(crate) fn current() -> Self {
        let suspended_at = SUSPENDED_AT.with(Cell::as_ptr);
        Self { pointer: arch::thread_pointer(), malloc_cache: malloc_cache::own(), suspended_at }
    }

    /// Call it when its own frames have been resumed.
    pub(crate) fn resumed(&self) {
        SUSPENDED_AT.set(0);
    }

    /// The thread pointer of the caller's carrier, if it is under an identity. Uses no thread-local, so a
    /// signal handler may ask. After `fork` and while retiring, an identity has a real id and is its own.
    #[inline(always)]
    pub(crate) fn beneath() -> Option<usize> {
        let (glibc, pointer) = (GLIBC.get()?, arch::thread_pointer());
        // SAFETY: every thread has a control block.
        unsafe {
            (glibc.id(pointer).read_volatile() >= ids::FIRST).then(|| glibc.carrier(pointer).read_volatile())
        }
    }
}

/// Runs `f` as the OS thread that carries this task, with that thread's own thread-locals and stack.
///
/// A task has a [thread identity](crate#thread-identities) of its own, which the kernel does not
/// know. So calls that ask the kernel about `pthread_self()` work only in here: `pthread_getaffinity_np`,
/// `pthread_getattr_np`, and priority-inheritance and robust mutexes (unlock them before `f` returns).
/// `f` stays on one thread; if it waits, it blocks that thread. Its stack is the runtime's
/// [`stack_size`](crate::runtime::Builder::stack_size), and at least 2 MiB. Outside a task this only calls `f`.
///
/// ```
/// greenroom::spawn(|| {
///     let task = std::thread::current().id();
///     assert_ne!(greenroom::as_os_thread(|| std::thread::current().id()), task);
/// }).join().unwrap();
/// ```
///
/// To Rust that is another thread, so nothing that belongs to one thread may cross:
///
/// ```compile_fail,E0277
/// let lock = greenroom::as_os_thread(|| std::io::stdout().lock());
/// ```
pub fn as_os_thread<R: Send>(f: impl FnOnce() -> R + Send) -> R {
    // A panic is counted in a thread-local, so it must end under the identity that it began under.
    let contained = || panic::catch_unwind(AssertUnwindSafe(f));
    // SAFETY: `f` and its outcome are `Send`, and no panic gets out.
    let outcome = unsafe { as_carrier(|| once(contained, |call| on_own_stack(call))) };
    outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// # Safety
/// The caller must not be under an identity, and `f` must not unwind.
#[inline(never)]
unsafe fn on_own_stack(mut f: &mut dyn FnMut()) {
    match SUSPENDED_AT.take() {
        0 => f(),
        frames => {
            // SAFETY: the stack below the suspended frames is free, and taking it keeps a nested call out.
            unsafe { arch::call_on_stack((&raw mut f).cast(), call_closure, frames & !15) };
            SUSPENDED_AT.set(frames);
        }
    }
}

/// # Safety
/// `closure` must point to a `&mut dyn FnMut()`.
pub(super) unsafe extern "C" fn call_closure(closure: *mut ()) {
    // SAFETY: the caller's promise.
    unsafe { (*closure.cast::<&mut dyn FnMut()>())() }
}

/// Runs `f` under the carrier, if there is one. It neither allocates nor uses a thread-local, so an
/// allocator or a signal handler may call it, with or without a runtime.
///
/// # Safety
/// `f` must not unwind, and it must be sound to run it on another thread while this one waits.
#[inline]
pub(crate) unsafe fn as_carrier<R>(f: impl FnOnce() -> R) -> R {
    let Some(carrier) = Carrier::beneath() else { return f() };
    // SAFETY: the carrier's own frames are suspended, so to Rust this is a call on another thread.
    // Under the carrier nothing can suspend this task.
    once(f, |call| unsafe { call_under(carrier, call) })
}

/// This frame sees two thread pointers, so none of `f` may be inlined into it.
///
/// # Safety
/// No other thread may be using `pointer`, and `f` must neither unwind nor switch.
#[inline(never)]
pub(super) unsafe fn call_under(pointer: usize, f: &mut dyn FnMut()) {
    let (own, f) = (arch::thread_pointer(), hint::black_box(f));
    // SAFETY: the caller's promise.
    unsafe { arch::set_thread_pointer(pointer) };
    f();
    // SAFETY: this is the identity that we came in under.
    unsafe { arch::set_thread_pointer(own) };
}

/// Has `caller`, which knows nothing of types, call `f`.
#[inline]
fn once<R>(f: impl FnOnce() -> R, caller: impl FnOnce(&mut dyn FnMut())) -> R {
    let (mut f, mut result) = (Some(f), None);
    caller(&mut || result = f.take().map(|f| f()));
    result.expect("the closure was called")
}
