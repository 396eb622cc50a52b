//! The CPU's half of identities: the thread pointer, the switch, and leaving and re-entering a thread.
//!
//! A profiler may unwind from any instruction. So no inline assembly moves the stack pointer, which the
//! compiler's tables would not show: that is left to naked functions with tables of their own.
//!
//! Whether the C library that is loaded will do is found out at start-up, in `glibc.rs`.

#[cfg(all(target_env = "gnu", target_pointer_width = "64"))]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), path = "unsupported.rs")]
mod cpu;
#[cfg(not(all(target_env = "gnu", target_pointer_width = "64")))]
#[path = "unsupported.rs"]
mod cpu;

pub(crate) use cpu::*;

/// The first function on a stack. Its argument is the message of the first switch.
pub(crate) type Entry = unsafe extern "C" fn(*const ()) -> !;
type Callback = unsafe extern "C" fn(*mut ());
