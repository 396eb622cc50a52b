//! A forked child. It has one thread, and none of its parent's runtimes: their locks may be held for good,
//! and their epoll is shared. A task that forks is a plain thread there.

use super::current::Current;
use super::host::{forget_host, with_host};
use super::interface::running_executors;
use crate::sys::thread::KernelThread;
use crossbeam_utils::atomic::AtomicCell;
use std::sync::Once;
use std::time::Duration;
use std::{fs, process, ptr, thread};

const LOOK_INTERVAL: Duration = Duration::from_millis(2);

/// What the task that forked had asked to have run at its end.
static CLEAN_UP: AtomicCell<Option<fn()>> = AtomicCell::new(None);

pub(crate) fn install_handler() {
    static INSTALLED: Once = Once::new();
    // SAFETY: the handler neither locks nor allocates.
    INSTALLED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

extern "C" fn in_child() {
    with_host(|host| {
        let stage = &host.stage;
        // Inside `as_os_thread`, the task is under another identity than ours.
        // SAFETY: no other thread is left, and this one is the identity's carrier.
        stage
            .running()
            .into_iter()
            .for_each(|fiber| unsafe { fiber.identity().call(stage.carrier(), &mut leave_runtime) });
    });
    leave_runtime();
    forget_host();
}

fn leave_runtime() {
    Current::with(|current| {
        current.map(|current| CLEAN_UP.store(current.at_task_end.replace(Some(end_task))))
    });
    Current::forget();
}

/// In place of going on to the parent's next task.
fn end_task() {
    CLEAN_UP.take().into_iter().for_each(|clean_up| clean_up());
    exit_when_alone();
}

/// A process ends with its last thread, and the default runtime's never end. So if the caller is the
/// main thread, as in a forked child, its end stands for theirs.
pub(crate) fn end_process_with_main_thread() {
    extern "C" fn at_thread_exit(_: *mut libc::c_void) {
        exit_when_alone();
    }
    let mut key = 0;
    // SAFETY: `key` is a live local, and nothing reads the value. A key's destructor does not run at `exit`.
    unsafe {
        if KernelThread::current() == KernelThread::main()
            && libc::pthread_key_create(&mut key, Some(at_thread_exit)) == 0
        {
            libc::pthread_setspecific(key, ptr::dangling());
        }
    }
}

/// Exits as the last thread would, once the others are all runtimes' and have no task.
fn exit_when_alone() -> ! {
    loop {
        let (mut tasks, mut ours) = (0, 1);
        for snapshot in running_executors().map(|executor| executor.snapshot()) {
            tasks += snapshot.tasks.alive;
            ours += snapshot.idle_threads + 1;
        }
        if tasks == 0 && count_threads() <= ours {
            process::exit(0);
        }
        thread::sleep(LOOK_INTERVAL);
    }
}

/// But for the diagnostics' own, which belong to no runtime. Zero without `/proc`.
fn count_threads() -> usize {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let names = threads.filter_map(|thread| fs::read(thread.path().join("comm")).ok());
    names.filter(|name| !matches!(name.trim_ascii(), b"greenroom-trace" | b"greenroom-dump")).count()
}
