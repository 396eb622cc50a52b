//! The calls that change what the kernel keeps for a thread. The worker is told first, so that it runs no
//! other task until the change is undone: see `executor/base/altered.rs`.

use crate::executor::{Aspect, note_alteration};
use crate::identity::as_carrier;
use libc::{c_int, c_void};
use std::ffi::CStr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{mem, ptr};

/// None of these functions takes more, or takes or returns anything but integers and pointers.
type Function = unsafe extern "C" fn(usize, usize, usize) -> usize;

/// For each function: what it may change, given its first argument, and what to pass on as that.
macro_rules! capture {
    ($($name:ident: $aspect:expr, $first:path;)*) => {
        $(mod $name {
            use super::*;

            pub(super) static NEXT: Next = Next::new(concat!(stringify!($name), "\0"));

            define!(stringify!($name), [jump_to_target!()], target = sym call);

            pub(super) unsafe extern "C" fn call(first: usize, second: usize, third: usize) -> usize {
                let aspect: fn(usize) -> Option<Aspect> = $aspect;
                aspect(first).into_iter().for_each(note_alteration);
                // SAFETY: the call is passed on as it came, or for the thread that it means.
                unsafe { NEXT.get()($first(first), second, third) }
            }
        })*

        /// Looks the functions up, which a signal handler could not. Being called keeps them linked.
        pub(super) extern "C" fn prepare() {
            $(std::hint::black_box(($name::NEXT.get(), $name::call as Function));)*
        }
    };
}

#[used]
#[unsafe(link_section = ".init_array")]
static PREPARE: extern "C" fn() = prepare;

capture! {
    pthread_sigmask: |_| Some(Aspect::SignalMask), as_given;
    sigprocmask: |_| Some(Aspect::SignalMask), as_given;
    nice: |_| Some(Aspect::Scheduling), as_given;
    setpriority: |_| Some(Aspect::Scheduling), as_given;
    sched_setaffinity: |_| Some(Aspect::Scheduling), as_given;
    sched_setparam: |_| Some(Aspect::Scheduling), as_given;
    sched_setscheduler: |_| Some(Aspect::Scheduling), as_given;
    pthread_setaffinity_np: |_| Some(Aspect::Scheduling), known_to_kernel;
    pthread_getaffinity_np: |_| None, known_to_kernel;
    pthread_setschedparam: |_| Some(Aspect::Scheduling), known_to_kernel;
    pthread_getschedparam: |_| None, known_to_kernel;
    setns: |_| Some(Aspect::Namespaces), as_given;
    unshare: |flags| Some(if flags as c_int & CANNOT_BE_REJOINED == 0 { Aspect::Namespaces } else { Aspect::ForGood }), as_given;
}

const CANNOT_BE_REJOINED: c_int =
    libc::CLONE_FILES | libc::CLONE_FS | libc::CLONE_NEWNS | libc::CLONE_NEWUSER | libc::CLONE_SYSVSEM;

fn as_given(argument: usize) -> usize {
    argument
}

/// A task that names itself means the thread that it is on.
fn known_to_kernel(thread: usize) -> usize {
    // SAFETY: the call has no preconditions.
    let own = || unsafe { libc::pthread_self() } as usize;
    // SAFETY: it does not unwind, and any thread may make it.
    if thread == own() { unsafe { as_carrier(own) } } else { thread }
}

struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Next {
    const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else {
            panic!("a name ends in a zero byte")
        };
        Self { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    fn get(&self) -> Function {
        extern "C" fn missing(_: usize, _: usize, _: usize) -> usize {
            unreachable!("the C library lacks a function that the program calls")
        }
        if self.address.load(Relaxed).is_null() {
            self.address.store(super::next(self.name), Relaxed);
        }
        // SAFETY: see `Function`.
        unsafe { mem::transmute::<*mut c_void, Option<Function>>(self.address.load(Relaxed)) }
            .unwrap_or(missing)
    }
}
