//! Functions of the C library that this binary defines for itself.
//!
//! Each definition is weak and hidden. So it captures the calls of the Rust and static C code in one
//! program or library, std's among them, and exports nothing. All go on to the function that they
//! stand in front of, but for a task's futex waits.

/// Defines the C function `$name` as these instructions.
macro_rules! define {
    ($name:expr, [$($instruction:expr),* $(,)?], $($operands:tt)*) => {
        std::arch::global_asm!(
            concat!(".pushsection .text.greenroom_", $name, ", \"ax\""),
            concat!(".weak ", $name), concat!(".hidden ", $name), concat!(".type ", $name, ", %function"),
            ".p2align 4", concat!($name, ":"), ".cfi_startproc", $($instruction),*, ".cfi_endproc",
            concat!(".size ", $name, ", . - ", $name), ".popsection",
            $($operands)*
        );
    };
}

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[macro_use]
mod cpu;
#[cfg(feature = "std-locks")]
mod futex;
mod thread_state;

use std::ffi::CStr;
use std::io;

/// Call it before a runtime starts.
pub(crate) fn prepare() -> io::Result<()> {
    thread_state::prepare();
    #[cfg(feature = "std-locks")]
    futex::prepare()?;
    Ok(())
}

/// The function that callers would reach if we did not define it. Null if there is none.
fn next(name: &CStr) -> *mut libc::c_void {
    // SAFETY: the name ends in a zero byte. A hidden symbol is not found.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}
