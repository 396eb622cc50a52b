//! What diagnostics hook into the process: the panic message, SIGQUIT, and the timeline's file.

use super::timeline;
use crate::scheduler::{Active, Scheduler};
use crate::sys::futex::Parker;
use crate::sys::{self, Lock, PerProcess};
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Arc, LazyLock, Mutex, Once, PoisonError, Weak};
use std::{io, panic, thread};

static RUNTIMES: PerProcess<Lock<Vec<Weak<Scheduler>>>> = PerProcess::new();

/// Sets up what a new runtime's settings ask for.
pub(in crate::scheduler) fn enrol(scheduler: &Arc<Scheduler>) -> io::Result<()> {
    let settings = &scheduler.config.diagnostics;
    settings.timeline.iter().try_for_each(|path| timeline::record_until_exit(path))?;
    if settings.dump_on_sigquit {
        dump_on_sigquit()?;
    }
    name_tasks_in_panics();
    let mut runtimes = RUNTIMES.get().lock();
    runtimes.retain(|runtime| runtime.strong_count() > 0);
    runtimes.push(Arc::downgrade(scheduler));
    Ok(())
}

/// std's message can name only the thread, and a task's identity has no name.
fn name_tasks_in_panics() {
    static INSTALLED: Once = Once::new();
    if thread::panicking() {
        return;
    }
    INSTALLED.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            Active::with(|active| active.map(|active| introduce_panic(active, info)));
            previous(info);
        }));
    });
}

fn introduce_panic(task: &Active<'_>, info: &panic::PanicHookInfo<'_>) {
    sys::write_to_stderr(format_args!("{} panicked:", task.job()));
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
    crate::as_os_thread(|| sys::thread::spawn(c"greenroom-dump", serve))?;
    let request = || {
        REQUESTED.store(true, Release);
        dumper.unpark();
    };
    // SAFETY: the handler makes two atomic writes and a futex call.
    std::mem::forget(unsafe { sys::signal::catch(libc::SIGQUIT, request) }?);
    *hooked = true;
    Ok(())
}

pub(in crate::scheduler) fn for_each_runtime(f: impl FnMut(Arc<Scheduler>)) {
    let runtimes: Vec<_> = RUNTIMES.get().lock().iter().filter_map(Weak::upgrade).collect();
    runtimes.into_iter().filter(|runtime| !runtime.is_gone()).for_each(f);
}

fn dump_all() {
    let mut text = String::new();
    for_each_runtime(|runtime| text += &format!("greenroom: {}\n\n", runtime.dump()));
    sys::write_all_to_stderr(if text.is_empty() { "greenroom: no runtime is running\n" } else { &text });
}
