//! The same wait done five ways, and what each costs in threads.

use clap::{Parser, value_parser};
use greenroom::net::TcpListener;
use greenroom::{JoinHandle, Runtime};
use greenroom_examples::{Claims, Result, chart, conclude, grouped, process, say, table};
use rustix::event::{EventfdFlags, eventfd};
use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, net, thread};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(2);
/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(30);
/// The experiment's own threads: main, which counts, and the echo client.
const OBSERVERS: usize = 2;

/// Puts many tasks in a wait five ways, and shows for each how the threads grow and shrink, and how
/// soon a socket is served meanwhile.
#[derive(Parser)]
struct Options {
    /// How many tasks wait
    #[arg(short, long, default_value_t = 200, value_parser = value_parser!(u32).range(1..=5000))]
    tasks: u32,

    /// How long each waits, in milliseconds
    #[arg(short, long, value_name = "MS", default_value_t = 500, value_parser = value_parser!(u32).range(1..))]
    wait: u32,

    /// The thread cap for the last way
    #[arg(short, long, default_value_t = 32, value_parser = value_parser!(u32).range(7..=10_000))]
    cap: u32,

    /// How long a spare thread is kept, in milliseconds
    #[arg(short, long, value_name = "MS", default_value_t = 500)]
    keep_alive: u32,

    /// How many tasks may run at once; the last way uses at most a quarter of its cap
    /// [default: GREENROOM_PROCESSORS, or one for each CPU]
    #[arg(short, long)]
    processors: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Sleep,
    Blocking,
    Bare,
    File,
    Capped,
}

impl Way {
    /// What each task does. std's `thread::sleep` is `nanosleep`.
    fn wait(self, duration: Duration, mut file: &greenroom::fs::File) -> io::Result<()> {
        match self {
            Self::Sleep => greenroom::sleep(duration),
            Self::Blocking | Self::Capped => greenroom::blocking(|| thread::sleep(duration)),
            Self::Bare => thread::sleep(duration),
            Self::File => file.read_exact(&mut [0; 8])?,
        }
        Ok(())
    }

    fn name(self, cap: u32) -> String {
        match self {
            Self::Sleep => "greenroom::sleep".into(),
            Self::Blocking => "blocking nanosleep".into(),
            Self::Bare => "bare nanosleep".into(),
            Self::File => "slow file read".into(),
            Self::Capped => format!("blocking, cap {cap}"),
        }
    }
}

struct Trial {
    name: String,
    /// The threads of an idle runtime: one for each processor, and the monitor.
    baseline: usize,
    /// The process's threads that are not the runtime's, which the samples leave out.
    observers: usize,
    /// How many tasks the runtime's cap lets hold a thread at once.
    room: usize,
    samples: Vec<(Duration, usize)>,
    elapsed: Duration,
    /// Sorted, and never empty.
    echoes: Vec<Duration>,
}

impl Trial {
    /// While tasks waited.
    fn peak(&self) -> usize {
        let waiting = self.samples.iter().filter(|(time, _)| *time <= self.elapsed);
        waiting.map(|(_, threads)| *threads).max().unwrap_or(0)
    }

    fn threads_after(&self) -> usize {
        self.samples.last().map_or(0, |(_, threads)| *threads)
    }

    fn row(&self) -> [String; 6] {
        let millis = |time: Duration| format!("{:.2} ms", time.as_secs_f64() * 1000.0);
        [
            self.name.clone(),
            grouped(self.peak()),
            format!("{:.2} s", self.elapsed.as_secs_f64()),
            millis(self.echoes[self.echoes.len() / 2]),
            millis(self.echoes[self.echoes.len() - 1]),
            grouped(self.threads_after()),
        ]
    }
}

fn main() -> ExitCode {
    conclude(experiment(&Options::parse()))
}

fn experiment(options: &Options) -> Result<Claims> {
    let observers = OBSERVERS + process::start_diagnostics()?;
    let builder = options.processors.into_iter().fold(Runtime::builder(), |builder, n| builder.processors(n));
    let processors = builder.build()?.stats().processors;
    let Options { tasks, wait, keep_alive, .. } = options;
    say!("\n  Tasks: {tasks}   Wait: {wait} ms   Processors: {processors}   Keep-alive: {keep_alive} ms\n");

    let run = |way| trial(way, options, processors, observers);
    let trials = [run(Way::Sleep)?, run(Way::Blocking)?, run(Way::Bare)?, run(Way::File)?, run(Way::Capped)?];
    let heading = [
        ["", "peak", "", "median", "slowest", "threads after"],
        ["", "threads", "elapsed", "echo", "echo", "keep-alive"],
    ];
    let rows = heading.map(|row| row.map(String::from)).into_iter().chain(trials.iter().map(Trial::row));
    say!("{}", table(&rows.collect::<Vec<_>>()));
    say!("  Threads over time, from /proc/self/status, less the {observers} that observe:\n");
    say!("{}", chart(&trials.each_ref().map(|trial| (&*trial.name, &*trial.samples))));
    Ok(judge(&trials, options))
}

fn judge(trials: &[Trial; 5], options: &Options) -> Claims {
    let [sleep, growing @ .., capped] = trials;
    let mut claims = Claims::default();
    // A short keep-alive can start the thread that retires spare stacks while tasks still wait.
    let retiring = usize::from(options.keep_alive <= sleep.elapsed.as_millis() as u32);
    claims
        .check(sleep.peak() <= sleep.baseline + retiring, format!("{}: no thread for any task", sleep.name));
    for trial in growing {
        let waiting = trial.room.min(options.tasks as usize);
        let about = waiting * 9 / 10..=options.tasks as usize + trial.baseline + 1;
        let hint =
            if trial.peak() < *about.start() { " (a longer --wait gives them time to start)" } else { "" };
        claims.check(
            about.contains(&trial.peak()),
            format!("{}: about a thread for each task{hint}", trial.name),
        );
    }
    claims.check(
        capped.samples.iter().all(|(_, threads)| *threads <= options.cap as usize),
        format!("{}: the cap held, and every task finished", capped.name),
    );
    claims.check(
        trials.iter().all(|trial| trial.threads_after() <= trial.baseline),
        "every spare thread left after the keep-alive",
    );
    claims
}

/// Runs one way in a runtime of its own, while another thread times echoes from it.
fn trial(way: Way, options: &Options, processors: usize, observers: usize) -> Result<Trial> {
    let builder = Runtime::builder().thread_keep_alive(Duration::from_millis(options.keep_alive.into()));
    let cap = options.cap as usize;
    let runtime = match way {
        Way::Capped => builder.max_threads(cap).processors(processors.min(cap / 4)),
        _ => builder.processors(processors),
    }
    .build()?;
    let stats = runtime.stats();
    let mut trial = Trial {
        name: way.name(options.cap),
        baseline: stats.processors + 1,
        observers,
        room: stats.blocking.limit,
        samples: Vec::new(),
        elapsed: Duration::ZERO,
        echoes: Vec::new(),
    };

    let client = start_echo_server(&runtime)?;
    let (waiting, watching) = (AtomicBool::new(true), AtomicBool::new(true));
    trial.echoes = thread::scope(|scope| -> Result<_> {
        let echoes =
            thread::Builder::new().spawn_scoped(scope, || time_echoes(client, &waiting, &watching))?;
        let watched = watch(&runtime, way, options, &waiting, &mut trial);
        watching.store(false, Relaxed);
        watched.and(echoes.join().expect("the echo client panicked"))
    })?;
    Ok(trial)
}

/// Starts the tasks, and counts threads until the tasks have ended and the spare threads have left.
fn watch(
    runtime: &Runtime,
    way: Way,
    options: &Options,
    waiting: &AtomicBool,
    trial: &mut Trial,
) -> Result<()> {
    let wait = Duration::from_millis(options.wait.into());
    let (file, mut feed) = open_slow_file()?;
    let began = Instant::now();
    let mut sample_until = |done: &dyn Fn(usize) -> bool| -> Result<Duration> {
        loop {
            let threads = process::threads()?.saturating_sub(trial.observers);
            trial.samples.push((began.elapsed(), threads));
            if done(threads) {
                return Ok(began.elapsed());
            }
            thread::sleep(SAMPLE_INTERVAL);
        }
    };

    let files = std::iter::repeat_n(Arc::new(file), options.tasks as usize);
    let tasks: Vec<_> = files.map(|file| runtime.spawn(move || way.wait(wait, &file))).collect();
    if way == Way::File {
        sample_until(&|_| began.elapsed() >= wait)?;
        feed.write_all(&u64::from(options.tasks).to_ne_bytes())?;
    }
    trial.elapsed = sample_until(&|_| tasks.iter().all(JoinHandle::is_finished))?;
    waiting.store(false, Relaxed);
    tasks.into_iter().try_for_each(|task| task.join().expect("a waiting task panicked"))?;

    let expiry = trial.elapsed + Duration::from_millis(options.keep_alive.into());
    sample_until(&|_| began.elapsed() >= expiry + expiry.min(Duration::from_millis(200)))?;
    sample_until(&|threads| threads <= trial.baseline || began.elapsed() >= expiry + PATIENCE)?;
    Ok(())
}

/// Stands for a file on a slow disk: each read blocks in the kernel until the second handle adds one to
/// its count. A pipe would not do, since reading one parks.
fn open_slow_file() -> io::Result<(greenroom::fs::File, fs::File)> {
    let feed = fs::File::from(eventfd(0, EventfdFlags::SEMAPHORE | EventfdFlags::CLOEXEC)?);
    Ok((feed.try_clone()?.into(), feed))
}

/// Returns a connection to a task that sends back what it reads.
fn start_echo_server(runtime: &Runtime) -> io::Result<net::TcpStream> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let client = net::TcpStream::connect(listener.local_addr()?)?;
    client.set_read_timeout(Some(PATIENCE))?;
    let (stream, _) = listener.accept()?;
    runtime.spawn(move || io::copy(&mut &stream, &mut &stream));
    Ok(client)
}

/// Times round trips while tasks are `waiting`. It stays while main is `watching`, so that the
/// count of observers does not change.
fn time_echoes(
    mut client: net::TcpStream,
    waiting: &AtomicBool,
    watching: &AtomicBool,
) -> Result<Vec<Duration>> {
    let mut echoes = Vec::new();
    while echoes.is_empty() || watching.load(Relaxed) {
        thread::sleep(SAMPLE_INTERVAL);
        if echoes.is_empty() || waiting.load(Relaxed) {
            let sent = Instant::now();
            let echo = client.write_all(b"?").and_then(|()| client.read_exact(&mut [0]));
            echo.map_err(|error| format!("the echo was not served: {error}"))?;
            echoes.push(sent.elapsed());
        }
    }
    echoes.sort();
    Ok(echoes)
}
