//! x86-64.
//!
//! ```text
//! | glibc's control block |  <- the thread pointer
//! | static thread-locals  |
//! ```

use std::arch::asm;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

const HWCAP2_FSGSBASE: libc::c_ulong = 1 << 1;
const ARCH_SET_FS: usize = 0x1002;

static HAS_WRFSBASE: AtomicBool = AtomicBool::new(false);

/// The releases of glibc on which copying has been checked.
pub const COPYABLE_MINOR_VERSIONS: RangeInclusive<u32> = 34..=43;
/// From the thread pointer to the dtv's address.
pub const DTV_OFFSET: usize = 8;
/// What glibc registers its rseq areas with.
pub const RSEQ_SIGNATURE: u32 = 0x5305_3053;

/// Comes before any swap. `None` if the platform has no identities.
pub fn prepare() -> Option<()> {
    // SAFETY: the call takes no pointers.
    let capabilities = unsafe { libc::getauxval(libc::AT_HWCAP2) };
    HAS_WRFSBASE.store(capabilities & HWCAP2_FSGSBASE != 0, Relaxed);
    Some(())
}

/// Where glibc's control block lies, given the thread pointer.
#[inline(always)]
pub fn control_block(thread_pointer: usize, _size: usize) -> usize {
    thread_pointer
}

/// The lowest address of the control block and the static thread-locals. The stack lies below.
pub fn storage_start(control_block: usize, size: usize, static_tls_bytes: usize) -> usize {
    control_block + size - static_tls_bytes
}

#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps a pointer to the control block in its first word.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, preserves_flags)) };
    pointer
}

/// # Safety
/// No other thread may be using `pointer`, and the calling frame must not use a thread-local.
#[inline(always)]
pub unsafe fn set_thread_pointer(pointer: usize) {
    if HAS_WRFSBASE.load(Relaxed) {
        // SAFETY: the kernel has enabled the instruction; the rest is the caller's promise.
        unsafe { asm!("wrfsbase {}", in(reg) pointer, options(nostack, preserves_flags)) }
    } else {
        // SAFETY: the same effect through the kernel.
        unsafe {
            asm!("syscall", inlateout("rax") libc::SYS_arch_prctl => _, in("rdi") ARCH_SET_FS,
                in("rsi") pointer, out("rcx") _, out("r11") _, options(nostack));
        }
    }
}

/// Ends this kernel thread without glibc's teardown, and records in `frames` where it stood.
/// Returns in the thread that `reenter` starts there.
///
/// ```text
/// | the callers' frames |
/// | rbx, rbp            |
/// | address to go on at |  <- frames
/// ```
///
/// # Safety
/// The stack from `frames` up must stay intact until then.
#[inline(always)]
pub unsafe fn leave(frames: &AtomicUsize) {
    // SAFETY: every register is declared clobbered or is restored from the stack.
    unsafe {
        asm!(
            "push rbx", "push rbp", "lea rax, [rip + 2f]", "push rax", "mov [rdi], rsp",
            "mov eax, {exit}", "xor edi, edi", "syscall",
            "2:", "pop rbp", "pop rbx",
            exit = const libc::SYS_exit, in("rdi") frames,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _, clobber_abi("C"),
        );
    }
}

/// Starts a kernel thread that returns from `leave`. Returns its id, or minus an error number.
///
/// # Safety
/// `frames` must come from `leave` under `pointer`, and no thread may be using either.
pub unsafe fn reenter(
    flags: libc::c_int,
    frames: usize,
    pointer: usize,
    id: *mut i32,
    alive: &AtomicU32,
) -> isize {
    let result;
    // SAFETY: the child starts on `frames`, where its `ret` finds the address that `leave` pushed.
    unsafe {
        asm!(
            "syscall", "test rax, rax", "jnz 2f", "ret", "2:",
            inlateout("rax") libc::SYS_clone as isize => result, in("rdi") flags as usize,
            in("rsi") frames, in("rdx") id, in("r10") alive, in("r8") pointer,
            out("rcx") _, out("r11") _,
        );
    }
    result
}
