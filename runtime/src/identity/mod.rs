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
//! | guard                  |
//! ```
//!
//! One stack frame must see one thread pointer, because the compiler caches the addresses of
//! thread-locals. Only `switch.rs` and `carrier::call_under` change it.

mod arch;
mod carrier;
mod copy;
mod donate;
mod fork;
mod glibc;
mod ids;
mod malloc_cache;
mod retire;
mod self_test;
mod setxid;
mod switch;

pub(crate) use arch::{is_outside_handlers, reset_float_modes};
pub use carrier::as_os_thread;
pub(crate) use carrier::{Carrier, as_carrier};
pub(crate) use retire::Retirement;
pub(crate) use switch::Context;

use crate::sys::stack::{Stack, Stacks};
use crate::sys::thread::{self, KernelThread};
use copy::Template;
use glibc::Glibc;
use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*};
use std::sync::{Arc, OnceLock};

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
        // A forked child may have inherited the lock as held.
        let _starting = FACTORY.get().is_none().then(|| STARTING.lock());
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
        if !self_test::passes(&sample) {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "thread identities failed their self-test",
            ));
        }
        malloc_cache::discover(&factory.make(&Stacks::new(stack_bytes(0)))?);
        Ok(factory)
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
    malloc_cache: Option<malloc_cache::Slot>,
    /// Its stack pointer, while it is suspended.
    suspended_at: Cell<usize>,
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
        Self {
            stack: ManuallyDrop::new(stack),
            header,
            pointer,
            carrier: glibc.carrier(pointer),
            malloc_cache: malloc_cache::Slot::of(pointer),
            suspended_at: Cell::new(0),
            frames,
            id,
        }
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the header is in our stack's memory.
        unsafe { &*self.header }
    }

    /// All of its stack, with the identity at the top.
    pub(crate) fn memory(&self) -> Range<usize> {
        self.stack.guard().end..self.stack.top()
    }

    /// Starts to fetch what a task that begins here touches first. A stack that has lain unused is
    /// cold in the caches and in the TLB.
    #[inline]
    pub(crate) fn prefetch(&self) {
        let frames = (self.frames - 1024..self.frames).step_by(64);
        let thread_locals = (self.pointer - 640..=self.pointer).step_by(64);
        frames.chain(thread_locals).chain([self.carrier.addr()]).for_each(crate::sys::prefetch);
    }
}

fn header_of(stack: &Stack) -> *const Header {
    (stack.top() - size_of::<Header>()) as _
}

/// Waits for a thread that has already run its last instruction.
fn wait_until_gone(thread: KernelThread) {
    while !thread.is_gone() {
        std::thread::yield_now();
    }
}
