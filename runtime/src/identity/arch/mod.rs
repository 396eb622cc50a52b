//! The CPU's half of identities: the thread pointer, and leaving and re-entering a thread.
//!
//! This is the only place that asks which platform we are built for. Whether the C library that is
//! loaded will do is found out at start-up, in `glibc.rs`.

#[cfg(all(target_env = "gnu", target_pointer_width = "64"))]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), path = "unsupported.rs")]
mod cpu;
#[cfg(not(all(target_env = "gnu", target_pointer_width = "64")))]
#[path = "unsupported.rs"]
mod cpu;

pub(super) use cpu::*;
