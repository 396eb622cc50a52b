//! Small calls stay quick while slow ones pile up, because no queue is shared between them.
//!
//! In Node, a few password hashes fill the one thread pool that files, look-ups and gzip also use.

use clap::{Parser, value_parser};
use flate2::{Compression, write::GzEncoder};
use greenroom::net::{TcpListener, TcpStream, ToSocketAddrs};
use greenroom::{CancelToken, Runtime, fs, task};
use greenroom_examples::{Claims, Result, conclude, say, table};
use greenroom_service::Password;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::Path;
use std::process::ExitCode;
use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

const LOGINS: usize = 9;
const HASH_TIME: Duration = Duration::from_millis(65);
const READERS: usize = 4;
const LARGE_FILE: usize = 64 << 20;
const KILOBYTE: usize = 1024;
const PROBE_INTERVAL: Duration = Duration::from_millis(5);
const TARGET_MEDIAN: Duration = Duration::from_millis(1);
const TARGET_WORST: Duration = Duration::from_millis(8);

/// Times four small calls: idle, under a storm of password hashes, beside four 64 MB file reads,
/// and while plain `blocking` calls fill the thread cap.
#[derive(Parser)]
struct Options {
    /// How many times each probe runs in each condition
    #[arg(short, long, default_value_t = 200, value_parser = value_parser!(u32).range(1..))]
    samples: u32,

    /// The thread cap
    #[arg(short, long, default_value_t = 64)]
    max_threads: usize,
}

type Probe<'a> = (&'static str, &'a (dyn Fn() -> io::Result<()> + Sync));

struct Bench<'a> {
    probes: [Probe<'a>; 4],
    samples: u32,
    /// How many of the slow calls have ended.
    slow_calls: AtomicUsize,
}

/// One probe in one condition.
struct Timing {
    median: Duration,
    worst: Duration,
    /// Whether it ever began and ended before the next slow call ended. In a queue behind them it
    /// never would.
    overtook: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let runtime = Runtime::builder().max_threads(options.max_threads).build();
    conclude(runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(|| experiment(&options))))
}

fn experiment(options: &Options) -> Result<Claims> {
    let folder = tempfile::tempdir()?;
    let (small, large) = (folder.path().join("small"), folder.path().join("large"));
    let text = &include_bytes!("login_storm.rs")[..KILOBYTE];
    fs::write(&small, text)?;
    fs::write(&large, vec![1; LARGE_FILE])?;
    let (password, server) = (slow_password()?, start_echo_server()?);

    let bench = Bench {
        probes: [
            ("1 KB file read", &|| expect(text, &fs::read(&small)?)),
            ("localhost look-up", &|| ("localhost", 80).to_socket_addrs().map(drop)),
            ("1 KB gzip", &|| gzip(text)),
            ("loopback request", &|| request(server, text)),
        ],
        samples: options.samples,
        slow_calls: AtomicUsize::new(0),
    };
    let stats = greenroom::stats();
    say!("{} processors, and at most {} threads.", stats.processors, stats.threads.max);
    say!("Each probe is timed from when its timer is due, in milliseconds.\n");

    let (idle, mut claims) = (bench.probe()?, Claims::default());
    let mut report = |condition: String, loaded: Vec<Timing>| {
        bench.print(&condition, &idle, &loaded);
        claims
            .check(loaded.iter().all(|timing| timing.overtook), format!("every probe overtook {condition}"));
    };
    let log_in = || password.accepts(b"password").then_some(()).ok_or(io::ErrorKind::PermissionDenied.into());
    report(format!("{LOGINS} password hashes of {HASH_TIME:?}"), bench.probe_beside(LOGINS, log_in)?);
    report(format!("{READERS} reads of a 64 MB file"), bench.probe_beside(READERS, || read_large(&large))?);
    let calls = stats.threads.max;
    report(format!("{calls} blocking calls that fill the thread cap"), bench.probe_at_the_cap(calls)?);
    Ok(claims)
}

impl Bench<'_> {
    /// Runs each probe in a task of its own.
    fn probe(&self) -> io::Result<Vec<Timing>> {
        greenroom::scope(|scope| {
            let tasks = self.probes.map(|(_, probe)| scope.spawn(move || self.time(probe)));
            tasks.into_iter().map(|task| task.join().expect("a probe panicked")).collect()
        })
    }

    fn time(&self, probe: impl Fn() -> io::Result<()>) -> io::Result<Timing> {
        let (mut times, mut overtook) = (Vec::new(), false);
        for _ in 0..self.samples {
            let due = Instant::now() + PROBE_INTERVAL;
            greenroom::sleep(PROBE_INTERVAL);
            let ended_before = self.slow_calls.load(SeqCst);
            probe()?;
            times.push(due.elapsed());
            overtook |= self.slow_calls.load(SeqCst) == ended_before;
        }
        times.sort();
        Ok(Timing { median: times[times.len() / 2], worst: times[times.len() - 1], overtook })
    }

    /// Probes while `count` tasks each make one slow call after another.
    fn probe_beside(
        &self,
        count: usize,
        slow_call: impl Fn() -> io::Result<()> + Sync,
    ) -> io::Result<Vec<Timing>> {
        let (started, done) = (AtomicUsize::new(0), CancelToken::new());
        let load = || {
            started.fetch_add(1, SeqCst);
            while !done.is_cancelled() {
                slow_call()?;
                self.slow_calls.fetch_add(1, SeqCst);
            }
            io::Result::Ok(())
        };
        greenroom::scope(|scope| {
            let tasks: Vec<_> = (0..count).map(|_| scope.spawn(load)).collect();
            wait_until(|| started.load(SeqCst) == count);
            let timings = self.probe();
            done.cancel();
            tasks.into_iter().try_for_each(|task| task.join().expect("a slow call panicked")).and(timings)
        })
    }

    /// Probes while `calls` blocking calls hold or wait for threads. None ends until the probes have.
    fn probe_at_the_cap(&self, calls: usize) -> io::Result<Vec<Timing>> {
        let gate = RwLock::new(());
        greenroom::scope(|scope| {
            let _closed = gate.write();
            for _ in 0..calls {
                scope.spawn(|| greenroom::blocking(|| drop(gate.read())));
            }
            wait_until(|| {
                let blocking = greenroom::stats().blocking;
                blocking.running + blocking.queued == calls
            });
            self.probe()
        })
    }

    fn print(&self, condition: &str, idle: &[Timing], loaded: &[Timing]) {
        let mut rows = vec![["", "idle median", "idle worst", "median", "worst"].map(String::from)];
        for (((name, _), idle), loaded) in self.probes.iter().zip(idle).zip(loaded) {
            let cell = |time: Duration| format!("{:.2}", time.as_secs_f64() * 1e3);
            rows.push([
                name.to_string(),
                cell(idle.median),
                cell(idle.worst),
                cell(loaded.median),
                cell(loaded.worst),
            ]);
        }
        let met = loaded.iter().all(|timing| timing.median < TARGET_MEDIAN && timing.worst < TARGET_WORST);
        say!("Beside {condition}:\n{}", table(&rows).trim_end());
        say!(
            "  The target, a median under {TARGET_MEDIAN:?} and a worst case under {TARGET_WORST:?}, was {}.\n",
            if met { "met" } else { "missed" }
        );
    }
}

fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        task::sleep(Duration::from_millis(1));
    }
}

/// A password with as many rounds as take `HASH_TIME` on this machine.
fn slow_password() -> io::Result<Password> {
    const TRIAL: NonZeroU32 = NonZeroU32::new(2000).unwrap();
    let mut fastest = Duration::MAX;
    for _ in 0..10 {
        let start = Instant::now();
        black_box(Password::new(b"password", TRIAL)?);
        fastest = fastest.min(start.elapsed());
    }
    let rounds = f64::from(TRIAL.get()) * HASH_TIME.div_duration_f64(fastest);
    Password::new(b"password", NonZeroU32::new(rounds as u32).unwrap_or(NonZeroU32::MIN))
}

fn read_large(path: &Path) -> io::Result<()> {
    fs::read(path).map(|contents| drop(black_box(contents)))
}

/// Work this short runs in place. `compute` is for work that is worth a turn in its queue.
fn gzip(text: &[u8]) -> io::Result<()> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text)?;
    encoder.finish().map(|packed| drop(black_box(packed)))
}

fn start_echo_server() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    greenroom::spawn(move || {
        while let Ok((socket, _)) = listener.accept() {
            greenroom::spawn(move || io::copy(&mut (&socket).take(KILOBYTE as u64), &mut &socket));
        }
    });
    Ok(address)
}

/// Connects, sends `text` and reads it back.
fn request(server: SocketAddr, text: &[u8]) -> io::Result<()> {
    let (mut socket, mut reply) = (TcpStream::connect(server)?, Vec::new());
    socket.write_all(text)?;
    socket.read_to_end(&mut reply)?;
    expect(text, &reply)
}

fn expect(expected: &[u8], got: &[u8]) -> io::Result<()> {
    if got == expected { Ok(()) } else { Err(io::Error::other("a probe got the wrong bytes")) }
}
