//! A profiler's signal handler can unwind from any instruction, those of a switch among them.

use crate::support;

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use support::crowd::*;
use support::eventually;

const END_OF_STACK: c_int = 5;

unsafe extern "C" {
    fn _Unwind_Backtrace(step: extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void)
    -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, interrupted: &mut c_int) -> usize;
    fn _Unwind_FindEnclosingFunction(address: usize) -> usize;
}

/// Where the stacks of a task and of a thread begin.
static ROOTS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static SAMPLES: AtomicUsize = AtomicUsize::new(0);
/// Samples that did not lead to a root.
static LOST: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
struct Frame {
    address: usize,
    interrupted: c_int,
}

/// The caller's outermost frame, unless the unwinder gave up.
fn outermost() -> Option<Frame> {
    extern "C" fn step(context: *mut c_void, last: *mut c_void) -> c_int {
        let mut frame = Frame::default();
        // SAFETY: the unwinder passes a live context, and the local that we gave it.
        unsafe {
            frame.address = _Unwind_GetIPInfo(context, &mut frame.interrupted);
            if frame.address != 0 {
                last.cast::<Frame>().write(frame);
            }
        }
        0
    }
    let mut last = Frame::default();
    // SAFETY: `step` has the type that the unwinder expects.
    (unsafe { _Unwind_Backtrace(step, (&raw mut last).cast()) } == END_OF_STACK).then_some(last)
}

fn root() -> usize {
    outermost().unwrap().address
}

extern "C" fn sample(_: c_int) {
    let is_right = |Frame { address, interrupted }| {
        // Some linkers give their own stubs no unwind table, and an unwinder stops there at once.
        // SAFETY: the call only looks the address up.
        let in_stub = interrupted != 0 && unsafe { _Unwind_FindEnclosingFunction(address + 1) } == 0;
        // The outermost frame itself may be the one that was interrupted.
        in_stub || ROOTS.iter().any(|root| root.load(SeqCst).abs_diff(address) <= 16)
    };
    LOST.fetch_add(usize::from(!outermost().is_some_and(is_right)), SeqCst);
    SAMPLES.fetch_add(1, SeqCst);
}

/// Has `signal` take samples while `work` runs. All of it is on one thread, whose id it gets.
fn profile(signal: c_int, work: impl FnOnce(libc::c_long) + Send) {
    // Samples make a task look like a computation. With the cap full, there is no other thread to move to.
    let runtime =
        greenroom::Runtime::builder().processors(1).max_threads(7).on_stall(|_| ()).build().unwrap();
    spawn_held(&runtime, 4, &Latch::default(), Latch::block);
    eventually("the cap is full", || runtime.stats().tasks.unannounced == 4);
    ROOTS[0].store(runtime.block_on(root), SeqCst);
    ROOTS[1].store(thread::spawn(root).join().unwrap(), SeqCst);
    // SAFETY: the handler only unwinds, as a profiler's does.
    unsafe { libc::signal(signal, sample as *const () as usize) };
    runtime.block_on(|| work(support::kernel::kernel_thread()));
    std::mem::forget(runtime);
    assert!(SAMPLES.load(SeqCst) >= 1000);
    assert_eq!(LOST.load(SeqCst), 0, "of {} samples", SAMPLES.load(SeqCst));
}

/// To and from a new fiber, another task, the worker's own loop and the worker's own stack.
fn switch_every_way() {
    ping_pong(2, greenroom::task::park);
    greenroom::sleep(support::millis(1) / 100);
    greenroom::as_os_thread(|| ());
}

#[test]
#[cfg(target_arch = "x86_64")]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn every_instruction_of_a_switch_unwinds_to_the_root() {
    /// The trap flag belongs to the thread, so it stays set through switches.
    #[unsafe(naked)]
    extern "C" fn start_stepping() {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "pushfq",
            ".cfi_def_cfa_offset 16",
            "or qword ptr [rsp], 0x100",
            "popfq",
            ".cfi_def_cfa_offset 8",
            "ret",
            ".cfi_endproc",
        )
    }

    support::isolated(|| {
        profile(libc::SIGTRAP, |_| {
            start_stepping();
            switch_every_way();
        });
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn samples_taken_at_any_time_unwind_to_the_root() {
    // An emulator otherwise delivers signals only at branches.
    let step_singly = |command: &mut std::process::Command| _ = command.env("QEMU_SINGLESTEP", "1");
    let output = support::child_output(step_singly, || {
        profile(libc::SIGUSR1, |worker| {
            let sampler = thread::spawn(move || {
                while SAMPLES.load(SeqCst) < 5000 {
                    // SAFETY: the calls take no pointers.
                    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), worker, libc::SIGUSR1) };
                    thread::sleep(support::millis(1) / 10);
                }
            });
            while !sampler.is_finished() {
                switch_every_way();
            }
        });
    });
    output.into_iter().for_each(|output| assert!(output.status.success(), "{output:?}"));
}
