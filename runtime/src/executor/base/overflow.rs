//! Naming the task that overflows its stack. The handler takes no lock, and looks only at its own thread.

use super::current::Current;
use super::host::with_host;
use crate::record::TaskRecord;
use crate::sys;
use crate::sys::signal::Interception;
use libc::{SA_ONSTACK, SIGSEGV, c_int, c_void, siginfo_t};

static FAULTS: Interception = Interception::new();

pub(super) fn install_handler() {
    // SAFETY: the handler neither locks nor allocates.
    unsafe { FAULTS.install(SIGSEGV, SA_ONSTACK, on_fault) };
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let address = unsafe { (*info).si_addr() } as usize;
    with_host(|host| {
        let shared = host.executor.shared();
        let in_own_guard = host.own_guard.get().is_some_and(|guard| guard.contains(&address));
        let own_size = |task: &TaskRecord| task.stack_size().unwrap_or(shared.config.stack_size);
        let Some(fiber) = host.stage.running() else {
            return Current::with(|current| {
                if let Some(task) = current.filter(|_| in_own_guard).map(Current::task) {
                    abort_for_overflow(task, own_size(task), "task::Builder");
                }
            });
        };
        match &fiber.task.try_lock().and_then(|task| task.clone()) {
            Some(task) if fiber.guard().contains(&address) => {
                abort_for_overflow(task, own_size(task), "task::Builder")
            }
            // Inside `as_os_thread`.
            Some(task) if in_own_guard => {
                abort_for_overflow(task, shared.worker_stack_size(), "runtime::Builder");
            }
            _ => {}
        }
    });
    // SAFETY: these are the handler's arguments.
    unsafe { FAULTS.pass_on(signal, info, context) };
}

fn abort_for_overflow(task: &TaskRecord, size: usize, builder: &str) -> ! {
    sys::write_to_stderr(format_args!(
        "stack overflow in {task}, whose stack is {} KiB; raise it with {builder}::stack_size",
        size / 1024
    ));
    std::process::abort();
}
