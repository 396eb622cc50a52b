//! What diagnostics hook into the process: the panic message, and SIGQUIT.

use super::dump::dump;
use crate::executor::{Current, running_executors};
use crate::identity::as_os_thread;
use crate::sys::{self, PerProcess};
use crate::time::Parker;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{LazyLock, Mutex, Once, PoisonError};
use std::{io, panic, thread};

/// std's message can name only the thread, and a task's identity has no name.
pub(super) fn name_tasks_in_panics() {
    static INSTALLED: Once = Once::new();
    if thread::panicking() {
        return;
    }
    INSTALLED.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            Current::with(|current| current.map(|current| introduce_panic(current, info)));
            previous(info);
        }));
    });
}

fn introduce_panic(task: &Current<'_>, info: &panic::PanicHookInfo<'_>) {
    sys::write_to_stderr(format_args!("{} panicked:", task.task()));
    if info.location().is_some_and(|place| place.file().contains("sharded-slab")) {
        sys::write_to_stderr(format_args!(
            "tracing-subscriber's registry serves at most 4,096 threads, and to it each task is one. \
             Turn on greenroom's `tracing` feature, and build the subscriber with greenroom::tracing::subscriber"
        ));
    }
}

/// Has SIGQUIT (`Ctrl-\`) write a [`Dump`](super::Dump) of every runtime to standard error. The process
/// runs on. `GREENROOM_SIGQUIT=1` does the same without a rebuild.
///
/// The dump is written by one thread that belongs to no runtime, so it works when all of theirs are
/// stuck. Calling this again does nothing.
pub fn dump_on_sigquit() -> io::Result<()> {
    static REQUESTED: AtomicBool = AtomicBool::new(false);
    static DUMPER: LazyLock<Parker> = LazyLock::new(Parker::default);
    static HOOKED: PerProcess<Mutex<bool>> = PerProcess::new();

    let mut hooked = HOOKED.get().lock().unwrap_or_else(PoisonError::into_inner);
    if *hooked {
        return Ok(());
    }
    let dumper = &*DUMPER;
    let serve = || {
        loop {
            dumper.park(None);
            if REQUESTED.swap(false, AcqRel) {
                dump_all();
            }
        }
    };
    as_os_thread(|| sys::thread::spawn(c"greenroom-dump", serve))?;
    let request = || {
        REQUESTED.store(true, Release);
        dumper.unpark();
    };
    // SAFETY: the handler makes two atomic writes and a futex call.
    std::mem::forget(unsafe { sys::signal::catch(libc::SIGQUIT, request) }?);
    *hooked = true;
    Ok(())
}

fn dump_all() {
    let mut text = String::new();
    running_executors().for_each(|executor| text += &format!("greenroom: {}\n\n", dump(&*executor)));
    sys::write_all_to_stderr(if text.is_empty() { "greenroom: no runtime is running\n" } else { &text });
}
