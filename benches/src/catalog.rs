//! Every workload's size and targets. The README says what each one does.

use std::time::Duration;

use crate::job::Job;
use crate::options::Options;
use crate::runtimes::Runtime::{Go, Mio, Tokio};
use crate::target::Target::{self, AtMost, Best, Peer};
use crate::target::{LEVEL, Row, Unit};

/// The sizes are those of a [`Job`] at scale 1.
pub struct Workload {
    pub name: &'static str,
    pub driver: Driver,
    pub rows: &'static [Row],
    /// Overrides `--processors` where the method or the target depends on the number.
    processors: Option<usize>,
    count: u64,
    tasks: u64,
    capacity: usize,
    pause: Duration,
}

/// What the harness does while the child runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    /// Waits for the child's own report.
    Wait,
    /// The same, and counts its threads meanwhile.
    Watch,
    /// Loads the child's server with wrk.
    Wrk,
    /// Holds idle connections to the child's server.
    Idle,
    /// Sends the child's server requests at a fixed rate.
    OpenLoop,
}

impl Workload {
    pub fn job(&self, options: &Options) -> Job {
        let count = (self.count as f64 * options.scale).ceil() as u64;
        Job {
            workload: self.name,
            processors: self.processors.unwrap_or(options.processors.get()),
            count: count.next_multiple_of(self.tasks),
            tasks: self.tasks,
            capacity: self.capacity,
            pause: self.pause,
            linger: Duration::from_secs(options.linger),
        }
    }
}

pub fn all() -> impl Iterator<Item = &'static Workload> {
    MAIN.iter().chain(WIDE)
}

const fn time(figure: &'static str, targets: &'static [Target]) -> Row {
    Row { figure, unit: Unit::Nanoseconds, targets }
}

const fn threads(targets: &'static [Target]) -> Row {
    Row { figure: "threads", unit: Unit::Threads, targets }
}

const BASE: Workload = Workload {
    name: "",
    driver: Driver::Wait,
    rows: &[time("time", &[Peer(LEVEL, Go)])],
    processors: None,
    count: 1,
    tasks: 1,
    capacity: 0,
    pause: Duration::ZERO,
};

pub const MAIN: &[Workload] = &[
    Workload { name: "spawn", count: 1_000_000, tasks: 1_000, rows: &[time("time", &[Best(2.0)])], ..BASE },
    Workload { name: "pingpong", count: 1_000_000, capacity: 1, rows: &[time("time", &[Best(2.0)])], ..BASE },
    Workload {
        name: "mpmc",
        count: 4_000_000,
        tasks: 4,
        capacity: 128,
        rows: &[time("time", &[Best(2.0)])],
        ..BASE
    },
    Workload { name: "mutex", count: 5_000_000, tasks: 50, rows: &[time("time", &[Best(2.0)])], ..BASE },
    Workload { name: "skynet", count: 1_000_000, rows: &[time("time", &[Best(4.0)])], ..BASE },
    Workload {
        name: "yield",
        count: 5_000_000,
        tasks: 100,
        rows: &[time("time", &[Peer(3.0, Go), Peer(LEVEL, Tokio)])],
        ..BASE
    },
    Workload { name: "readfile", count: 30_000, capacity: 1024, rows: &[time("time", &[Best(2.0)])], ..BASE },
    Workload {
        name: "sleep",
        count: 500,
        pause: Duration::from_micros(200),
        rows: &[time("median lateness", &[Best(2.0)])],
        ..BASE
    },
    Workload {
        name: "hog",
        count: 800,
        tasks: 2,
        pause: Duration::from_millis(1),
        rows: &[time("mean lateness", &[Peer(10.0, Go)]), time("worst lateness", &[Peer(2.0, Go)])],
        ..BASE
    },
    Workload { name: "syscall", count: 2_000_000, ..BASE },
    Workload {
        name: "nanosleep",
        count: 200,
        pause: Duration::from_millis(500),
        rows: &[time("excess", &[Best(LEVEL)])],
        ..BASE
    },
    Workload {
        name: "unannounced",
        count: 50,
        pause: Duration::from_millis(100),
        rows: &[time("excess", &[Best(LEVEL)])],
        ..BASE
    },
    Workload {
        name: "http",
        driver: Driver::Wrk,
        processors: Some(1),
        count: 1_000,
        tasks: 256,
        rows: &[time("server CPU", &[Peer(1.3, Go), Peer(LEVEL, Mio)]), time("time", &[])],
        ..BASE
    },
    Workload {
        name: "park",
        count: 100_000,
        pause: Duration::from_secs(1),
        rows: &[
            time("time", &[Peer(1.0 / 3.0, Go)]),
            Row { figure: "memory", unit: Unit::Bytes, targets: &[AtMost(10.0 * 1024.0)] },
            time("second wave", &[Peer(2.0, Go)]),
        ],
        ..BASE
    },
    Workload {
        name: "conns",
        driver: Driver::Idle,
        processors: Some(2),
        count: 5_000,
        pause: Duration::from_millis(100),
        rows: &[threads(&[AtMost(4.0)])],
        ..BASE
    },
];

pub const WIDE: &[Workload] = &[
    Workload { name: "select", count: 2_000_000, tasks: 4, capacity: 128, ..BASE },
    Workload { name: "rendezvous", count: 1_000_000, capacity: 0, ..BASE },
    Workload { name: "unbounded", count: 4_000_000, tasks: 4, ..BASE },
    Workload { name: "rwlock", count: 5_000_000, tasks: 50, ..BASE },
    Workload { name: "semaphore", count: 1_000_000, tasks: 50, capacity: 4, ..BASE },
    Workload { name: "scope", count: 1_000_000, tasks: 10, ..BASE },
    Workload { name: "timeout", count: 500_000, capacity: 1, pause: Duration::from_secs(60), ..BASE },
    Workload { name: "accept", count: 10_000, tasks: 4, ..BASE },
    Workload { name: "bulk", count: 16_384, capacity: 64 * 1024, ..BASE },
    Workload { name: "udp", count: 30_000, capacity: 64, ..BASE },
    Workload {
        name: "largefile",
        count: 2_048,
        capacity: 64 * 1024,
        rows: &[time("write", &[Peer(LEVEL, Go)]), time("read", &[Peer(LEVEL, Go)])],
        ..BASE
    },
    Workload { name: "process", count: 600, tasks: 4, ..BASE },
    Workload {
        name: "latency",
        driver: Driver::OpenLoop,
        processors: Some(1),
        count: 16_000,
        tasks: 64,
        pause: Duration::from_micros(50),
        rows: &[time("p99", &[Peer(LEVEL, Go)])],
        ..BASE
    },
    Workload {
        name: "cpubound",
        driver: Driver::Watch,
        count: 800_000,
        tasks: 1_000,
        pause: Duration::from_millis(1),
        rows: &[
            time("time", &[Peer(LEVEL, Go)]),
            time("mean lateness", &[Peer(LEVEL, Go)]),
            time("worst lateness", &[Peer(LEVEL, Go)]),
            threads(&[]),
        ],
        ..BASE
    },
    Workload { name: "plainthread", count: 20_000, rows: &[time("time", &[Peer(LEVEL, Tokio)])], ..BASE },
];
