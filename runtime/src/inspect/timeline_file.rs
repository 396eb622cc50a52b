//! The timeline's file: a JSON array in the Trace Event Format, one event to a line. Viewers accept
//! it without its closing bracket, so it is whole after every round.

use crate::record::TaskRecord;
use crate::record::trace::{Stamped, TraceEvent};
use crate::sys::thread::KernelThread;
use crate::time;
use std::collections::hash_map::{Entry, HashMap};
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;
use std::{fmt, process};

/// About the most that a viewer in a browser can load.
const MAX_BYTES: u64 = 1_000_000_000;

pub(super) struct TimelineFile {
    out: BufWriter<File>,
    pid: u32,
    bytes: u64,
    /// Each thread that has a track, and whether a slice is open on it.
    tracks: HashMap<i32, bool>,
    /// Small numbers for runtimes, by address.
    runtimes: HashMap<usize, usize>,
}

impl TimelineFile {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let (mut out, pid) = (BufWriter::with_capacity(1 << 20, File::create(path)?), process::id());
        write!(out, r#"[{{"ph":"M","pid":{pid},"name":"process_name","args":{{"name":"greenroom"}}}}"#)?;
        out.flush()?;
        Ok(Self { out, pid, bytes: 0, tracks: HashMap::new(), runtimes: HashMap::new() })
    }

    pub(super) fn write(
        &mut self,
        Stamped { time, thread: KernelThread(thread), event }: Stamped,
    ) -> io::Result<()> {
        if let Entry::Vacant(track) = self.tracks.entry(thread) {
            track.insert(false);
            let name = fs::read_to_string(format!("/proc/self/task/{thread}/comm"))
                .unwrap_or_else(|_| "ended".to_owned());
            self.line('M', time, thread, "thread_name", format_args!(r#""name":{}"#, Text(name.trim_end())))?;
        }
        match event {
            TraceEvent::Run(task) => {
                if self.tracks.insert(thread, task.is_some()) == Some(true) {
                    self.line('E', time, thread, "", format_args!(""))?;
                }
                task.map_or(Ok(()), |task| {
                    let site = task.site().to_string();
                    let details = format_args!(r#""task":{},"spawned at":{}"#, task.id(), Text(&site));
                    self.line('B', time, thread, task.name().unwrap_or(&site), details)
                })
            }
            TraceEvent::Wake(task) => {
                let id = task.as_deref().map_or(0, TaskRecord::id);
                self.line('i', time, thread, "wake", format_args!(r#""task":{id}"#))
            }
            TraceEvent::Steal { from } => {
                self.line('i', time, thread, "steal", format_args!(r#""from processor":{from}"#))
            }
            TraceEvent::Handoff { processor } => {
                self.line('i', time, thread, "hand-off", format_args!(r#""processor":{processor}"#))
            }
            TraceEvent::Threads { runtime, count } => {
                let known = self.runtimes.len();
                let name = format!("runtime {}", self.runtimes.entry(runtime).or_insert(known + 1));
                self.line('C', time, thread, &name, format_args!(r#""threads":{count}"#))
            }
        }
    }

    fn line(
        &mut self,
        phase: char,
        time: u64,
        thread: i32,
        name: &str,
        details: fmt::Arguments<'_>,
    ) -> io::Result<()> {
        let (pid, micros, nanos, name) = (self.pid, time / 1000, time % 1000, Text(name));
        write!(
            self.out,
            ",\n{{\"ph\":\"{phase}\",\"ts\":{micros}.{nanos:03},\"pid\":{pid},\"tid\":{thread},\"name\":{name},\"args\":{{{details}}}}}"
        )
    }

    pub(super) fn end_round(&mut self, dropped: u64) -> io::Result<()> {
        if dropped > 0 {
            self.line(
                'i',
                time::now_nanos(),
                self.pid as i32,
                "events dropped",
                format_args!(r#""count":{dropped}"#),
            )?;
        }
        self.out.flush()?;
        // A pipe has no position, and no size to keep to.
        self.bytes = self.out.stream_position().unwrap_or(0);
        Ok(())
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        let now = time::now_nanos();
        for thread in self.tracks.keys().copied().collect::<Vec<_>>() {
            self.write(Stamped { time: now, thread: KernelThread(thread), event: TraceEvent::Run(None) })?;
        }
        if self.is_full() {
            self.line('i', now, self.pid as i32, "recording ended: the file is full", format_args!(""))?;
        }
        self.out.write_all(b"]\n")?;
        self.out.flush()
    }
}

/// Displays as a JSON string.
struct Text<'a>(&'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self.0).map_err(|_| fmt::Error)?)
    }
}
