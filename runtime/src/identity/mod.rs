//! Thread identities, which make it safe to move a suspended task to another thread.
//!
//! An identity is the thread-local storage and control block of a real pthread whose kernel thread
//! has left. Whichever OS thread points its thread pointer at it, its **carrier**, is that thread
//! to all code. `docs/identities.md` has the promises and the limits. Everything that knows glibc's
//! or the CPU's insides is in this module.
//!
//! ```text
//! | Header                 |  <- the top of the stack's memory
//! | glibc's control block, |  <- the thread pointer; `arch` has their order
//! | static thread-locals   |
//! | the donor's frames     |  <- kept intact for `retire`
//! | the task's stack       |
//! ~                        ~
//! | guard page             |
//! ```
//!
//! One stack frame must see one thread pointer, because the compiler caches the addresses of
//! thread-locals. So a frame that swaps only calls functions that cannot be inlined.

mod arch;
mod copy;
mod donate;
mod fork;
mod glibc;
mod ids;
mod retire;
mod self_test;
mod setxid;

pub(crate) use retire::Retirement;

use crate::sys::stack::{Stack, Stacks};
use crate::sys::thread::{self, KernelThread};
use copy::Template;
use glibc::Glibc;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*};
use std::sync::{Arc, OnceLock};
use std::{hint, io};

/// Marks an rseq area as not registered, so that `sched_getcpu` asks the kernel.
const RSEQ_UNREGISTERED: i32 = -2;

static GLIBC: OnceLock<Glibc> = OnceLock::new();

#[repr(C, align(64))]
struct Header {
    /// Nonzero while a kernel thread has this identity for its own. The kernel clears it.
    alive: AtomicU32,
    /// Whether the retiring thread should also hand free heap memory back to the kernel.
    trim_heap: AtomicBool,
    pointer: AtomicUsize,
    donor_frames: AtomicUsize,
}

/// Makes identities. There is one for the process.
pub(crate) struct Factory {
    glibc: &'static Glibc,
    template: Option<Template>,
}

impl Factory {
    /// `None`, with a word on standard error, where identities cannot be had. An error, such as the OS
    /// refusing a thread, may pass. The first call starts threads, one at a time, and waits them out.
    pub(crate) fn get() -> io::Result<Option<&'static Self>> {
        static FACTORY: OnceLock<Option<Factory>> = OnceLock::new();
        static STARTING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _starting = STARTING.lock();
        if let Some(factory) = FACTORY.get() {
            return Ok(factory.as_ref());
        }
        let factory = match Self::start() {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                crate::sys::write_to_stderr(format_args!(
                    "{error}, so each task gets an OS thread of its own"
                ));
                None
            }
            started => Some(started?),
        };
        Ok(FACTORY.get_or_init(|| factory).as_ref())
    }

    fn start() -> io::Result<Self> {
        let glibc = Glibc::resolve()?;
        let glibc = GLIBC.get_or_init(|| glibc);
        fork::prepare()?;
        let factory = Self { glibc, template: Template::new(glibc)? };
        setxid::wrap_handler()?;
        let sample = factory.make(&Stacks::new(stack_bytes(0)))?;
        let failed =
            || io::Error::new(io::ErrorKind::Unsupported, "thread identities failed their self-test");
        self_test::passes(&sample).then_some(factory).ok_or_else(failed)
    }

    /// Whether `make` starts a thread, which is gone when it returns.
    pub(crate) fn needs_thread(&self) -> bool {
        !self.template.as_ref().is_some_and(Template::is_usable)
    }

    /// `stacks` must be sized by `stack_bytes`. Call it as an OS thread.
    pub(crate) fn make(&self, stacks: &Arc<Stacks>) -> io::Result<Identity> {
        match &self.template {
            Some(template) if template.is_usable() => {
                ids::spend(|id| template.copy(self.glibc, stacks.allocate()?, id))
            }
            _ => donate::donate(self.glibc, stacks),
        }
    }
}

/// The least stack that an identity can be donated or retired on.
pub(crate) const MIN_STACK: usize = 32 << 10;

/// The size of a stack that holds an identity and leaves a task at least `usable` bytes. glibc has a
/// minimum too, which on aarch64 is the greater.
pub(crate) fn stack_bytes(usable: usize) -> usize {
    usable.max(MIN_STACK).max(libc::PTHREAD_STACK_MIN) + thread::static_tls_bytes()
}

/// An identity and its stack. glibc lists it until it is retired, so dropping it leaks it.
pub(crate) struct Identity {
    stack: ManuallyDrop<Stack>,
    header: *const Header,
    pointer: usize,
    carrier: *mut usize,
    /// The bottom of the donor's frames.
    frames: usize,
    id: i32,
}

// SAFETY: an identity is a whole thread's state, which no kernel thread is tied to.
unsafe impl Send for Identity {}

impl Identity {
    /// # Safety
    /// The stack must hold a header and a control block that no thread is using.
    unsafe fn adopt(glibc: &Glibc, stack: Stack, id: i32) -> Self {
        let header = header_of(&stack);
        // SAFETY: the caller's promise.
        let Header { pointer, donor_frames, .. } = unsafe { &*header };
        let (pointer, frames) = (pointer.load(Relaxed), donor_frames.load(Relaxed));
        Self { stack: ManuallyDrop::new(stack), header, pointer, carrier: glibc.carrier(pointer), frames, id }
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the header is in our stack's memory.
        unsafe { &*self.header }
    }

    /// What lies below the donor's frames, guard page included.
    pub(crate) fn free_stack(&self) -> Range<usize> {
        self.stack.guard().start..self.frames & !15
    }

    /// All of its stack, with the identity at the top.
    pub(crate) fn memory(&self) -> Range<usize> {
        self.stack.guard().end..self.stack.top()
    }

    pub(crate) fn guard(&self) -> Range<usize> {
        self.stack.guard()
    }

    /// Starts to fetch what a task that begins here touches first. A stack that has lain unused is
    /// cold in the caches and in the TLB.
    #[inline]
    pub(crate) fn prefetch(&self) {
        let frames = (self.frames - 1024..self.frames).step_by(64);
        let thread_locals = (self.pointer - 640..=self.pointer).step_by(64);
        frames.chain(thread_locals).chain([self.carrier.addr()]).for_each(crate::sys::prefetch);
    }

    /// Makes this the calling thread's identity, in place of `carrier` or of another identity.
    ///
    /// # Safety
    /// No other thread may be under it, and the calling frame must not use a thread-local.
    #[inline(always)]
    pub(crate) unsafe fn enter(&self, carrier: Carrier) {
        // SAFETY: the control block is ours; the rest is the caller's promise.
        unsafe {
            self.carrier.write_volatile(carrier.0);
            arch::set_thread_pointer(self.pointer);
        }
    }
}

fn header_of(stack: &Stack) -> *const Header {
    (stack.top() - size_of::<Header>()) as _
}

/// An OS thread's own identity.
#[derive(Clone, Copy)]
pub(crate) struct Carrier(usize);

impl Carrier {
    /// The caller's carrier, if it is under an identity. Uses no thread-local, so a signal handler
    /// may ask. After `fork` and while retiring, an identity has a real id and is its own carrier.
    #[inline(always)]
    pub(crate) fn beneath() -> Option<Self> {
        let (glibc, pointer) = (GLIBC.get()?, arch::thread_pointer());
        // SAFETY: every thread has a control block.
        unsafe {
            (glibc.id(pointer).read_volatile() >= ids::FIRST)
                .then(|| Self(glibc.carrier(pointer).read_volatile()))
        }
    }

    /// The caller must not be under an identity.
    #[inline(always)]
    pub(crate) fn current() -> Self {
        Self(arch::thread_pointer())
    }

    /// # Safety
    /// It must be the calling thread's, and the calling frame must not use a thread-local.
    #[inline(always)]
    pub(crate) unsafe fn enter(self) {
        // SAFETY: the caller's promise.
        unsafe { arch::set_thread_pointer(self.0) }
    }
}

/// Runs `f` as the OS thread that carries this task, with that thread's own thread-locals.
///
/// A task has a [thread identity](crate#thread-identities) of its own, which the kernel does not
/// know. So calls that ask the kernel about `pthread_self()` fail in a task, and work in here:
/// `pthread_getaffinity_np`, `pthread_getattr_np`, and priority-inheritance and robust mutexes
/// (unlock them before `f` returns). `f` stays on one thread; if it waits, it blocks that thread.
/// Outside a task this only calls `f`.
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
    // SAFETY: `f` and its outcome are `Send`, and no panic gets out.
    let outcome = unsafe { as_carrier(|| panic::catch_unwind(AssertUnwindSafe(f))) };
    outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Runs `f` under the carrier, if there is one. It neither allocates nor uses a thread-local, so an
/// allocator or a signal handler may call it, with or without a runtime.
///
/// # Safety
/// `f` must not unwind, and it must be sound to run it on another thread while this one waits.
#[inline]
pub(crate) unsafe fn as_carrier<R>(f: impl FnOnce() -> R) -> R {
    /// This frame sees two thread pointers, so none of `f` may be inlined into it.
    #[inline(never)]
    fn swap_around(carrier: Carrier, f: &mut dyn FnMut()) {
        let (own, f) = (arch::thread_pointer(), hint::black_box(f));
        // SAFETY: the carrier's own frames are suspended beneath ours, so to Rust this is a call on
        // another thread. Under the carrier nothing can suspend this task.
        unsafe { carrier.enter() };
        f();
        // SAFETY: this is the identity that we came in under.
        unsafe { arch::set_thread_pointer(own) };
    }

    let Some(carrier) = Carrier::beneath() else { return f() };
    let (mut f, mut result) = (Some(f), None);
    swap_around(carrier, &mut || result = f.take().map(|f| f()));
    result.expect("the closure was called")
}

/// Waits for a thread that has already run its last instruction.
fn wait_until_gone(thread: KernelThread) {
    while !thread.is_gone() {
        std::thread::yield_now();
    }
}
