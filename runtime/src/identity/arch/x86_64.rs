//! x86-64.
//!
//! ```text
//! | glibc's control block |  <- the thread pointer
//! | static thread-locals  |
//! ```

use super::{Callback, Entry};
use std::arch::{asm, naked_asm};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

const HWCAP2_FSGSBASE: libc::c_ulong = 1 << 1;
const ARCH_SET_FS: usize = 0x1002;

/// `mxcsr` and the x87 control word, as the kernel starts a program with them.
const USUAL_MXCSR: u32 = 0x1f80;
const USUAL_X87: u16 = 0x037f;
/// The bits of `mxcsr` that only record exceptions.
const MXCSR_FLAGS: u32 = 0x3f;
/// The one of those that C's `fenv.h` does not know.
const DENORMAL_FLAG: u32 = 1 << 1;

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

/// Puts back the usual rounding mode, exception masks and treatment of denormals.
#[inline(always)]
pub fn reset_float_modes() {
    let (mut mxcsr, mut x87) = (0_u32, 0_u16);
    // SAFETY: both stores are to live locals, and the modes that are loaded are those that Rust assumes.
    unsafe {
        asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &mut mxcsr, in(reg) &mut x87, options(nostack, preserves_flags));
        if mxcsr & !MXCSR_FLAGS != USUAL_MXCSR || x87 != USUAL_X87 {
            asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &USUAL_MXCSR, in(reg) &USUAL_X87, options(nostack));
        }
    }
}

/// Whether the caller is outside every signal handler, which `find_out` is slow to tell.
///
/// The kernel starts each handler with a fresh `mxcsr`, so a flag in there remembers a "yes".
#[inline(always)]
pub fn is_outside_handlers(find_out: impl FnOnce() -> bool) -> bool {
    let mut mxcsr = 0_u32;
    // SAFETY: the store is to a live local.
    unsafe { asm!("stmxcsr [{}]", in(reg) &mut mxcsr, options(nostack, preserves_flags)) };
    if mxcsr & DENORMAL_FLAG != 0 {
        return true;
    }
    let outside = find_out();
    if outside {
        // SAFETY: only a flag changes, as any arithmetic may make it.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &(mxcsr | DENORMAL_FLAG), options(nostack)) };
    }
    outside
}

/// Suspends the caller, with its stack pointer in `save`, and resumes the code that is suspended at
/// `stack`, under `pointer`. That code gets `message`. Returns the message of whoever resumes the caller.
///
/// ```text
/// | the callers' frames     |
/// | address to go on at     |
/// | rbp                     |
/// | rbx                     |
/// | x87 control word, mxcsr |  <- a suspended stack pointer
/// ```
///
/// # Safety
/// `stack` must be suspended, and `pointer` the one that it was suspended under. No other thread may
/// be using either.
#[inline(always)]
pub unsafe fn switch(save: *mut usize, stack: usize, pointer: usize, mut message: *const ()) -> *const () {
    // SAFETY: every register is declared clobbered or is restored from the stack. Jumps in place of a
    // call and a return leave the CPU's return predictor alone, and this frame's unwind table true.
    unsafe {
        asm!(
            "lea rax, [rip + 2f]", "jmp {swap}", "2:",
            swap = sym swap, in("rdi") save, in("rsi") stack, in("rdx") pointer, inout("r8") message,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _, clobber_abi("C"),
        );
    }
    message
}

/// Both stacks have the same shape where they are exchanged, so one unwind table describes both.
#[unsafe(naked)]
unsafe extern "C" fn swap() {
    naked_asm!(
        ".cfi_startproc", ".cfi_def_cfa_offset 0", ".cfi_register rip, rax",
        "push rax", ".cfi_def_cfa_offset 8", ".cfi_offset rip, -8",
        "push rbp", ".cfi_def_cfa_offset 16", ".cfi_offset rbp, -16",
        "push rbx", ".cfi_def_cfa_offset 24", ".cfi_offset rbx, -24",
        "push 0", ".cfi_def_cfa_offset 32",
        "stmxcsr [rsp]", "fnstcw [rsp + 4]", "mov r9d, [rsp]", "movzx r10d, word ptr [rsp + 4]",
        "mov [rdi], rsp", "mov rsp, rsi",
        "cmp byte ptr [rip + {has_wrfsbase}], 0", "je 4f", "wrfsbase rdx",
        // Loading the floating-point modes is slow, and they seldom differ.
        "2:", "cmp r9d, [rsp]", "jne 5f", "cmp r10w, [rsp + 4]", "jne 5f",
        "3:", ".cfi_remember_state",
        "pop rax", ".cfi_def_cfa_offset 24",
        "pop rbx", ".cfi_def_cfa_offset 16", ".cfi_restore rbx",
        "pop rbp", ".cfi_def_cfa_offset 8", ".cfi_restore rbp",
        "pop rax", ".cfi_def_cfa_offset 0", ".cfi_register rip, rax",
        "jmp rax", ".cfi_restore_state",
        "4:", "mov eax, {arch_prctl}", "mov edi, {set_fs}", "mov rsi, rdx", "syscall", "jmp 2b",
        "5:", "ldmxcsr [rsp]", "fldcw [rsp + 4]", "jmp 3b",
        ".cfi_endproc",
        has_wrfsbase = sym HAS_WRFSBASE, arch_prctl = const libc::SYS_arch_prctl, set_fs = const ARCH_SET_FS,
    )
}

/// What a stack holds before its first `switch`, which calls `entry` with the message.
pub fn first_frame(entry: Entry) -> [usize; 4] {
    /// An unwinder looks up the byte before a return address, which is what the `nop` is for.
    #[unsafe(naked)]
    unsafe extern "C" fn outermost() {
        naked_asm!(
            ".cfi_startproc",
            ".cfi_undefined rip",
            "nop",
            "mov rdi, r8",
            "call rbx",
            "ud2",
            ".cfi_endproc"
        )
    }
    let modes = usize::from(USUAL_X87) << 32 | USUAL_MXCSR as usize;
    [modes, entry as usize, 0, outermost as *const () as usize + 1]
}

/// Calls `callback(data)` on the stack below `top`. A backtrace goes on through the caller.
///
/// # Safety
/// `top` must be aligned to 16 bytes, with a guarded stack below it that nothing else uses.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(data: *mut (), callback: Callback, top: usize) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "mov rsp, rbp",
        "pop rbp",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "ret",
        ".cfi_endproc",
    )
}

/// Calls `callback(data)` here, but so that a backtrace goes on through the code suspended at `stack`.
///
/// # Safety
/// That code must stay suspended meanwhile.
#[unsafe(naked)]
pub unsafe extern "C" fn call_above(data: *mut (), callback: Callback, stack: usize) {
    naked_asm!(
        ".cfi_startproc",
        "push rbx",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbx, -16",
        "mov rbx, rdx",
        ".cfi_remember_state",
        ".cfi_def_cfa rbx, 32",
        ".cfi_offset rbp, -16",
        ".cfi_offset rbx, -24",
        "call rsi",
        ".cfi_restore_state",
        "pop rbx",
        ".cfi_def_cfa_offset 8",
        ".cfi_restore rbx",
        "ret",
        ".cfi_endproc",
    )
}

/// Ends this kernel thread without glibc's teardown, and records in `frames` where it stood.
/// Returns in the thread that `reenter` starts there.
///
/// ```text
/// | the callers' frames      |
/// | rbx, rbp, and r12 to r15 |
/// | address to go on at      |  <- frames
/// ```
///
/// # Safety
/// The stack from `frames` up must stay intact until then.
#[unsafe(naked)]
pub unsafe extern "C" fn leave(frames: &AtomicUsize) {
    naked_asm!(
        ".cfi_startproc",
        ".irp saved, rbx, rbp, r12, r13, r14, r15",
        "push \\saved", ".cfi_adjust_cfa_offset 8", ".cfi_rel_offset \\saved, 0",
        ".endr",
        "call 2f", ".cfi_remember_state",
        ".irp saved, r15, r14, r13, r12, rbp, rbx",
        "pop \\saved", ".cfi_adjust_cfa_offset -8", ".cfi_restore \\saved",
        ".endr",
        "ret", ".cfi_restore_state", ".cfi_adjust_cfa_offset 8",
        "2:", "mov [rdi], rsp", "mov eax, {exit}", "xor edi, edi", "syscall",
        ".cfi_endproc",
        exit = const libc::SYS_exit,
    )
}

/// Starts a kernel thread that returns from `leave`. Returns its id, or minus an error number.
///
/// # Safety
/// `frames` must come from `leave` under `pointer`, and no thread may be using either.
#[unsafe(naked)]
pub unsafe extern "C" fn reenter(
    flags: usize,
    frames: usize,
    id: *mut i32,
    alive: &AtomicU32,
    pointer: usize,
) -> isize {
    // Each thread finds an address to return to at the top of its stack.
    naked_asm!(
        ".cfi_startproc", "mov r10, rcx", "mov eax, {clone}", "syscall", "ret", ".cfi_endproc",
        clone = const libc::SYS_clone,
    )
}
