//! Recording a timeline: a thread that moves the runtimes' trace events to a file.

use super::timeline_file::TimelineFile;
use crate::executor::running_executors;
use crate::identity::as_os_thread;
use crate::record::trace::{self, RECORDING};
use crate::sys::PerProcess;
use crate::time::{self, Parker};
use greenroom_netpoll::Process;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, io, mem, thread};

const WRITE_INTERVAL: Duration = Duration::from_millis(10);

/// Set from a timeline's start until its file is complete.
static CLAIMED: PerProcess<AtomicBool> = PerProcess::new();

/// Records what every runtime in the process does, in a file that [Perfetto](https://ui.perfetto.dev)
/// opens: a track for each thread with its task slices, wakes, steals and hand-offs, and a count of
/// threads. `GREENROOM_TRACE=file` does the same from the first runtime's start until exit.
///
/// One thread that belongs to no runtime writes the file as events come, so it can be opened even
/// if the process is killed. Memory is bounded: events that come faster than they can be written
/// are dropped, which the timeline shows. Recording ends by itself when the file reaches 1 GB.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("timeline.json");
/// let timeline = greenroom::diagnostics::Timeline::start(&path)?;
/// greenroom::spawn(greenroom::yield_now).join().unwrap();
/// timeline.finish()?;
/// # std::io::Result::Ok(())
/// ```
#[must_use = "recording ends when this is dropped"]
pub struct Timeline {
    alarm: Arc<Parker>,
    writer: Option<thread::JoinHandle<io::Result<()>>>,
    process: Process,
}

impl Timeline {
    /// Creates the file and starts recording. Fails if a timeline is being recorded already.
    pub fn start(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        if CLAIMED.get().swap(true, Acquire) {
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, "a timeline is being recorded already"));
        }
        let alarm = Arc::new(Parker::default());
        let writer = as_os_thread(|| {
            let (file, alarm) = (TimelineFile::create(path)?, Arc::clone(&alarm));
            trace::take_events().for_each(drop);
            RECORDING.store(true, Relaxed);
            running_executors().for_each(|executor| executor.shared().threads.note_count());
            thread::Builder::new()
                .name("greenroom-trace".to_owned())
                .spawn(move || write_events(file, &alarm))
        });
        writer.map(|writer| Self { alarm, writer: Some(writer), process: Process::current() }).map_err(
            |error| {
                RECORDING.store(false, Relaxed);
                CLAIMED.get().store(false, Release);
                io::Error::new(error.kind(), format!("cannot record a timeline in {path:?}: {error}"))
            },
        )
    }

    /// Ends the recording, and blocks until the file is complete. Dropping it does the same, but
    /// can only print an error.
    pub fn finish(mut self) -> io::Result<()> {
        self.stop()
    }

    fn stop(&mut self) -> io::Result<()> {
        let Some(writer) = self.writer.take() else { return Ok(()) };
        if !self.process.is_current() {
            mem::forget(writer);
            return Ok(());
        }
        RECORDING.store(false, Relaxed);
        self.alarm.unpark();
        let written = writer.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload));
        CLAIMED.get().store(false, Release);
        written
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            crate::sys::write_to_stderr(format_args!("the timeline is incomplete: {error}"));
        }
    }
}

impl fmt::Debug for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timeline").finish_non_exhaustive()
    }
}

fn write_events(mut file: TimelineFile, alarm: &Parker) -> io::Result<()> {
    let _stop = crate::sys::Defer(|| RECORDING.store(false, Relaxed));
    loop {
        let (last_round, began) = (!RECORDING.load(Relaxed), time::now());
        trace::take_events().try_for_each(|event| file.write(event))?;
        file.end_round(trace::take_dropped())?;
        if last_round || file.is_full() {
            return file.finish();
        }
        alarm.park(Some(began + WRITE_INTERVAL));
    }
}

/// Starts the process's one timeline from the environment, unless that has been done.
pub(super) fn record_until_exit(path: &Path) -> io::Result<()> {
    static UNTIL_EXIT: Mutex<Option<Timeline>> = Mutex::new(None);
    extern "C" fn finish() {
        if let Ok(mut started) = UNTIL_EXIT.try_lock() {
            drop(started.take());
        }
    }
    let mut started = UNTIL_EXIT.lock().unwrap_or_else(PoisonError::into_inner);
    if started.is_none() {
        let timeline = Timeline::start(path)
            .map_err(|error| io::Error::new(error.kind(), format!("GREENROOM_TRACE: {error}")))?;
        *started = Some(timeline);
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(finish) };
    }
    Ok(())
}
