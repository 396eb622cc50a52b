//! Every workload's size and rows. The README says what each one does.

use std::time::Duration;

use crate::job::Job;
use crate::measure::Probes;
use crate::options::Options;
use crate::unit::Unit;

/// Workloads that share a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Set {
    Main,
    Wide,
    Std,
    Hook,
    Memory,
    Fairness,
}

impl Set {
    pub const ALL: [Self; 6] = [Self::Main, Self::Wide, Self::Std, Self::Hook, Self::Memory, Self::Fairness];

    pub fn name(self) -> &'static str {
        match self {
            Self::Main => "main",
            Self::Wide => "wide",
            Self::Std => "std",
            Self::Hook => "hook",
            Self::Memory => "memory",
            Self::Fairness => "fairness",
        }
    }

    pub fn workloads(self) -> &'static [Workload] {
        match self {
            Self::Main => MAIN,
            Self::Wide => WIDE,
            Self::Std => STD,
            Self::Hook => HOOK,
            Self::Memory => MEMORY,
            Self::Fairness => FAIRNESS,
        }
    }
}

/// One line of a table: a figure that a workload reports. Less is always better.
pub struct Row {
    pub figure: &'static str,
    pub unit: Unit,
}

/// The sizes are those of a [`Job`] at scale 1.
pub struct Workload {
    pub name: &'static str,
    pub driver: Driver,
    pub rows: &'static [Row],
    /// Overrides `--processors` where the method depends on the number.
    processors: Option<usize>,
    count: u64,
    tasks: u64,
    capacity: usize,
    pause: Duration,
    steps: u64,
    probes: Probes,
}

/// What the harness does while the child runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    /// Waits for the child's own report.
    Wait,
    /// The same, with the child on one core, where no wake-up has to cross to another.
    OneCore,
    /// Waits, and counts its threads meanwhile.
    Watch,
    /// Loads the child's server with wrk.
    Wrk,
    /// Holds idle connections to the child's server.
    Idle,
    /// Sends the child's server requests at a fixed rate.
    OpenLoop,
    /// Probes the child's echo server with new connections, and adds the child's own report.
    Connect,
}

impl Workload {
    pub fn job(&self, options: &Options) -> Job {
        let count = (self.count as f64 * options.scale).ceil() as u64;
        let probes = (f64::from(self.probes.count) * options.scale).ceil() as u32;
        // The server must outlast the last probe's limit, though the harness's schedule lags its own.
        let serving = if self.driver == Driver::Connect { self.probes.limit * 2 } else { Duration::ZERO };
        Job {
            workload: self.name,
            processors: self.processors.unwrap_or(options.processors.get()),
            count: count.next_multiple_of(self.tasks),
            tasks: self.tasks,
            capacity: self.capacity,
            pause: self.pause,
            steps: self.steps,
            probes: Probes { count: probes, ..self.probes },
            linger: Duration::from_secs(options.linger) + serving,
        }
    }
}

pub fn all() -> impl Iterator<Item = &'static Workload> {
    Set::ALL.into_iter().flat_map(Set::workloads)
}

const fn time(figure: &'static str) -> Row {
    Row { figure, unit: Unit::Nanoseconds }
}

const fn bytes(figure: &'static str) -> Row {
    Row { figure, unit: Unit::Bytes }
}

const THREADS: Row = Row { figure: "threads", unit: Unit::Count };

/// The steps of `burn` that take about a microsecond. A step is six dependent instructions.
const MICROSECOND: u64 = 600;

const PROBES: Probes = Probes {
    count: 80,
    warm_up: Duration::from_millis(100),
    delay: Duration::from_millis(200),
    interval: Duration::from_millis(25),
    limit: Duration::from_secs(2),
    sleep: Duration::from_millis(5),
    steps: 8_000 * MICROSECOND,
};

const BASE: Workload = Workload {
    name: "",
    driver: Driver::Wait,
    rows: &[time("time")],
    processors: None,
    count: 1,
    tasks: 1,
    capacity: 0,
    pause: Duration::ZERO,
    steps: 0,
    probes: PROBES,
};

const MAIN: &[Workload] = &[
    Workload { name: "spawn", count: 1_000_000, tasks: 1_000, ..BASE },
    Workload { name: "pingpong", count: 1_000_000, capacity: 1, ..BASE },
    Workload { name: "mpmc", count: 4_000_000, tasks: 4, capacity: 128, ..BASE },
    Workload { name: "mutex", count: 5_000_000, tasks: 50, ..BASE },
    Workload { name: "skynet", count: 1_000_000, ..BASE },
    Workload { name: "yield", count: 5_000_000, tasks: 100, ..BASE },
    Workload { name: "readfile", count: 30_000, capacity: 1024, ..BASE },
    Workload {
        name: "sleep",
        count: 500,
        pause: Duration::from_micros(200),
        rows: &[time("median lateness")],
        ..BASE
    },
    Workload {
        name: "hog",
        count: 800,
        tasks: 2,
        pause: Duration::from_millis(1),
        rows: &[time("mean lateness"), time("worst lateness")],
        ..BASE
    },
    Workload { name: "syscall", count: 2_000_000, ..BASE },
    Workload {
        name: "nanosleep",
        count: 200,
        pause: Duration::from_millis(500),
        rows: &[time("excess")],
        ..BASE
    },
    Workload {
        name: "unannounced",
        count: 50,
        pause: Duration::from_millis(100),
        rows: &[time("excess")],
        ..BASE
    },
    Workload {
        name: "http",
        driver: Driver::Wrk,
        processors: Some(1),
        count: 1_000,
        tasks: 256,
        rows: &[time("server CPU"), time("time")],
        ..BASE
    },
    Workload {
        name: "park",
        count: 100_000,
        pause: Duration::from_secs(1),
        rows: &[time("time"), bytes("memory"), time("second wave")],
        ..BASE
    },
    Workload {
        name: "conns",
        driver: Driver::Idle,
        processors: Some(2),
        count: 5_000,
        pause: Duration::from_millis(100),
        rows: &[THREADS],
        ..BASE
    },
];

const WIDE: &[Workload] = &[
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
        rows: &[time("write"), time("read")],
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
        rows: &[time("p99")],
        ..BASE
    },
    Workload {
        name: "cpubound",
        driver: Driver::Watch,
        count: 800_000,
        tasks: 1_000,
        pause: Duration::from_millis(1),
        rows: &[time("time"), time("mean lateness"), time("worst lateness"), THREADS],
        ..BASE
    },
    Workload { name: "plainthread", count: 20_000, ..BASE },
];

const STD: &[Workload] = &[
    Workload { name: "stdmpsc", count: 200_000, ..BASE },
    Workload { name: "stdmutex", count: 5_000_000, tasks: 50, ..BASE },
    Workload { name: "stdheld", count: 200_000, tasks: 50, ..BASE },
];

/// Each sample is short, so that the two of a pair meet the same machine.
const PAIRED: Workload = Workload { driver: Driver::OneCore, ..BASE };

const HOOK: &[Workload] = &[
    Workload { name: "hookmpsc", count: 4_000, ..PAIRED },
    Workload { name: "hookheld", count: 4_000, tasks: 4, ..PAIRED },
    Workload { name: "hookcondvar", count: 4_000, tasks: 2, ..PAIRED },
    Workload { name: "hooknotify", count: 40_000, ..PAIRED },
];

const PARKED: Workload = Workload {
    count: 10_000,
    pause: Duration::from_secs(1),
    rows: &[bytes("new"), bytes("after freeing"), bytes("after a deep call")],
    ..BASE
};

const MEMORY: &[Workload] = &[
    Workload { name: "defaultstack", ..PARKED },
    Workload { name: "smallstack", capacity: 256 << 10, ..PARKED },
];

/// `count` is the leaves, rounded down to a power of two, and `capacity` bounds their memory.
const TREE: Workload = Workload { count: 1 << 30, capacity: 600_000_000, steps: 20 * MICROSECOND, ..BASE };

const PIPELINE: Workload = Workload { count: 120_000, tasks: 6, steps: MICROSECOND, ..BASE };

const FAIRNESS: &[Workload] = &[
    Workload {
        name: "tree",
        driver: Driver::Connect,
        rows: &[
            time("median connection"),
            time("worst connection"),
            Row { figure: "stacks", unit: Unit::Count },
        ],
        ..TREE
    },
    Workload {
        name: "woken",
        driver: Driver::Connect,
        count: 800,
        pause: Duration::from_millis(100),
        steps: 10_000 * MICROSECOND,
        // The usual delay, counted from the end of the pause.
        probes: Probes { delay: Duration::from_millis(300), ..PROBES },
        rows: &[time("worst lateness"), time("worst connection")],
        ..BASE
    },
    Workload {
        name: "fresh",
        driver: Driver::Connect,
        count: 4_000,
        steps: 2_000 * MICROSECOND,
        rows: &[time("median connection"), time("worst connection")],
        ..BASE
    },
    Workload {
        name: "endless",
        driver: Driver::Watch,
        tasks: 2,
        rows: &[time("median request"), time("worst request"), THREADS],
        ..BASE
    },
    Workload { name: "yielders", tasks: 10, rows: &[time("longest gap")], ..TREE },
    Workload { name: "pipeline1", capacity: 1, ..PIPELINE },
    Workload { name: "pipeline16", capacity: 16, ..PIPELINE },
    Workload { name: "pipeline128", capacity: 128, ..PIPELINE },
];
