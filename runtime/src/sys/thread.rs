//! Kernel threads: starting them, and asking the kernel about them.

use super::stack::{GUARD_BYTES, Mapping};
use std::ffi::{CStr, c_void};
use std::io::{self, Read};
use std::mem::{self, MaybeUninit};
use std::time::Duration;
use std::{fs, ptr};

/// Enough for a backtrace or a thread-local's destructor. Only touched pages cost memory.
const STACK_BYTES: usize = 1 << 20;
const SIGNAL_STACK_BYTES: usize = 64 << 10;

/// Starts a detached thread with a signal stack, from which a stack overflow can be reported.
///
/// `std::thread` maps its signal stack in the new thread, and aborts the process if that fails.
pub(crate) fn spawn<F: FnOnce() + Send + 'static>(name: &'static CStr, body: F) -> io::Result<()> {
    spawn_with_stack(name, STACK_BYTES, body)
}

pub(crate) fn spawn_with_stack<F: FnOnce() + Send + 'static>(
    name: &'static CStr,
    stack_bytes: usize,
    body: F,
) -> io::Result<()> {
    extern "C" fn start<F: FnOnce()>(argument: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` made this box for this thread alone.
        let (name, signal_stack, body) = *unsafe { Box::<(&CStr, Mapping, F)>::from_raw(argument.cast()) };
        let mut setting =
            libc::stack_t { ss_sp: signal_stack.start as _, ss_flags: 0, ss_size: signal_stack.len() };
        // SAFETY: the name ends in a zero byte, and the signal stack is disabled before it is freed.
        unsafe {
            libc::prctl(libc::PR_SET_NAME, name.as_ptr());
            libc::sigaltstack(&setting, ptr::null_mut());
        }
        body();
        setting.ss_flags = libc::SS_DISABLE;
        // SAFETY: `setting` is a live local.
        unsafe { libc::sigaltstack(&setting, ptr::null_mut()) };
        ptr::null_mut()
    }

    // Not from the heap, where it would cost page faults though it is never used.
    let argument = Box::into_raw(Box::new((name, Mapping::new(SIGNAL_STACK_BYTES)?, body)));
    let mut attributes = Attributes::detached();
    let size = stack_bytes.max(libc::PTHREAD_STACK_MIN) + static_tls_bytes();
    // SAFETY: the attributes are initialised, and `start` expects this argument.
    let started = unsafe {
        libc::pthread_attr_setstacksize(&mut attributes.0, size);
        libc::pthread_attr_setguardsize(&mut attributes.0, GUARD_BYTES);
        attributes.start(start::<F>, argument.cast())
    };
    // SAFETY: no thread took the box.
    started.inspect_err(|_| drop(unsafe { Box::from_raw(argument) }))
}

/// The pages on both sides of the end of this thread's stack. C libraries differ on which is the guard.
pub(crate) fn own_guard() -> std::ops::Range<usize> {
    let (mut attributes, mut bottom, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are read, and destroyed, only if the first call has initialised them.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return 0..0;
        }
        libc::pthread_attr_getstack(&Attributes(attributes.assume_init()).0, &mut bottom, &mut size);
    }
    bottom.addr() - GUARD_BYTES..bottom.addr() + super::stack::page_size()
}

/// An upper bound on what the C library takes from a thread's stack for its thread-locals: their
/// size, and as much again to align them.
pub(crate) fn static_tls_bytes() -> usize {
    /// For a static program, which cannot ask.
    const USUAL_BYTES: usize = 8 << 10;
    static BYTES: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
        // SAFETY: the name ends in a zero byte.
        let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__pthread_get_minstack".as_ptr()) };
        // SAFETY: this is the function's type in every glibc.
        let minimum: Option<extern "C" fn(&libc::pthread_attr_t) -> usize> =
            unsafe { mem::transmute(symbol) };
        minimum.map_or(USUAL_BYTES, |minimum| {
            minimum(&Attributes::detached().0).saturating_sub(libc::PTHREAD_STACK_MIN)
        })
    });
    2 * *BYTES
}

pub(crate) struct Attributes(pub libc::pthread_attr_t);

impl Attributes {
    pub(crate) fn detached() -> Self {
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: on Linux neither call can fail, and the result does not point into itself.
        unsafe {
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setdetachstate(attributes.as_mut_ptr(), libc::PTHREAD_CREATE_DETACHED);
            Self(attributes.assume_init())
        }
    }

    /// # Safety
    /// `entry(argument)` must be sound to run on another thread, on the stack that is set.
    pub(crate) unsafe fn start(
        &self,
        entry: extern "C" fn(*mut c_void) -> *mut c_void,
        argument: *mut c_void,
    ) -> io::Result<()> {
        let mut thread = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised; the rest is the caller's promise.
        match unsafe { libc::pthread_create(thread.as_mut_ptr(), &self.0, entry, argument) } {
            0 => Ok(()),
            code => Err(refusal(io::Error::from_raw_os_error(code))),
        }
    }
}

impl Drop for Attributes {
    fn drop(&mut self) {
        // SAFETY: the attributes are initialised.
        unsafe { libc::pthread_attr_destroy(&mut self.0) };
    }
}

/// Adds the usual causes to the kernel's refusal of a thread, which names none.
pub(crate) fn refusal(error: io::Error) -> io::Error {
    let limits = "see `ulimit -u`, `ulimit -v`, the cgroup's pids.max and vm.max_map_count";
    io::Error::new(error.kind(), format!("the OS refused a thread: {error}; {limits}"))
}

/// Lets this thread's short sleeps end on time, where the kernel would add 50 µs.
pub(crate) fn disable_timer_slack() {
    // SAFETY: the call takes no pointers.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1) };
}

/// Asks for the shortest time slice, which from Linux 6.12 lets this thread onto a busy core as soon as
/// it wakes. Its share of the CPU stays the same, and threads that it starts have the usual slice.
pub(crate) fn prefer_short_turns() {
    const SHORTEST_SLICE_NANOS: u64 = 100_000;
    // SAFETY: all zeroes is a valid `sched_attr`, and both calls are given its size.
    unsafe {
        // A sandbox may kill the process for asking, as systemd's usual filter does.
        if libc::prctl(libc::PR_GET_SECCOMP) != 0 {
            return;
        }
        let mut setting: libc::sched_attr = mem::zeroed();
        let known =
            libc::syscall(libc::SYS_sched_getattr, 0, &raw mut setting, size_of_val(&setting), 0) == 0;
        // The reset would also take a raised priority from the threads that it starts.
        if known && setting.sched_policy == libc::SCHED_OTHER as u32 && setting.sched_nice >= 0 {
            setting.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
            setting.sched_runtime = SHORTEST_SLICE_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &setting, 0);
        }
    }
}

/// Whether a process that this thread started has not been waited for. A parent-death signal follows
/// the thread, not the process.
pub(crate) fn has_children() -> bool {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WNOTHREAD;
    // SAFETY: the call only fills in the local, and with these options reaps nothing.
    unsafe { libc::waitid(libc::P_ALL, 0, &mut mem::zeroed(), options) == 0 }
}

/// How many times this thread has gone to sleep in the kernel.
pub(crate) fn times_blocked() -> u64 {
    // SAFETY: all zeroes is a valid `rusage`, which is all that the call writes.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nvcsw as u64
    }
}

/// The kernel's id for a thread of this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KernelThread(pub libc::pid_t);

impl KernelThread {
    pub(crate) fn current() -> Self {
        // SAFETY: the call takes no arguments.
        Self(unsafe { libc::syscall(libc::SYS_gettid) } as libc::pid_t)
    }

    /// The thread that the process began with, or that forked it.
    pub(crate) fn main() -> Self {
        Self(std::process::id() as libc::pid_t)
    }

    /// Whether the kernel has stopped counting it, which comes a little after a join would return.
    pub(crate) fn is_gone(self) -> bool {
        // SAFETY: signal zero only checks that the thread exists.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), self.0, 0) != 0 }
    }

    pub(crate) fn cpu_time(self) -> Duration {
        // The kernel's encoding of "the scheduler's clock for this one thread".
        let clock = (!self.0 << 3) | 6;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a live local. It stays zero if the thread is gone.
        unsafe { libc::clock_gettime(clock, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// Whether it could run and does not.
    pub(crate) fn waits_for_core(self) -> bool {
        let before = self.cpu_time();
        self.is_runnable().unwrap_or(false) && self.cpu_time() == before
    }

    /// Whether it is on a core or waiting for one. Needs `/proc` and a free descriptor.
    pub(crate) fn is_runnable(self) -> io::Result<bool> {
        let mut stat = [0; 48];
        let length = fs::File::open(format!("/proc/self/task/{}/stat", self.0))?.read(&mut stat)?;
        // "1234 (name) R 1233 ...", where the name may hold anything.
        let after_name = stat[..length].rsplit(|&byte| byte == b')').next();
        Ok(after_name.is_some_and(|rest| rest.starts_with(b" R")))
    }
}
