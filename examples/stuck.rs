//! Gets stuck on purpose, in several ways, and shows what greenroom says about each.

use clap::{Parser, ValueEnum};
use greenroom::diagnostics::{Stall, StallKind, Timeline};
use greenroom::net::{TcpListener, TcpStream};
use greenroom::sync::{Arc, Barrier, Mutex};
use greenroom::{Runtime, runtime, task};
use greenroom_examples::{Claims, Result, conclude, say};
use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Only turns a hang into an error.
const PATIENCE: Duration = Duration::from_secs(60);

/// Shows each of greenroom's reports.
#[derive(Parser)]
struct Options {
    /// Which to show [default: all]
    scenes: Vec<Scene>,

    /// Also record a timeline here, to open at https://ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Scene {
    /// A dump of a server with 200 idle connections
    Dump,
    /// Two tasks take two locks in opposite orders
    Deadlock,
    /// Tasks that block without saying so fill the thread cap
    Cap,
    /// Which spawn sites made the threads grow, and the scheduler's trace line
    Threads,
    /// A panic names its task
    Panic,
}

fn main() -> ExitCode {
    conclude(show(&Options::parse()))
}

fn show(options: &Options) -> Result<Claims> {
    let timeline = options.timeline.as_ref().map(Timeline::start).transpose()?;
    let mut claims = Claims::default();
    for scene in if options.scenes.is_empty() { Scene::value_variants() } else { &options.scenes } {
        say!("==== {scene:?} ====\n");
        match scene {
            Scene::Dump => dump(&mut claims),
            Scene::Deadlock => deadlock(&mut claims),
            Scene::Cap => cap(&mut claims),
            Scene::Threads => threads(&mut claims),
            Scene::Panic => panic(&mut claims),
        }?;
        say!("");
    }
    timeline.map(Timeline::finish).transpose()?;
    Ok(claims)
}

fn dump(claims: &mut Claims) -> Result<()> {
    let runtime = Runtime::new()?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    runtime.spawn(move || {
        listener.incoming().flatten().for_each(|stream| drop(greenroom::spawn(|| serve(stream))))
    });
    let _clients = (0..200).map(|_| TcpStream::connect(address)).collect::<std::io::Result<Vec<_>>>()?;
    let deadline = Instant::now() + PATIENCE;
    while runtime.stats().tasks.parked < 201 && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(10));
    }

    let dump = runtime.dump().to_string();
    say!("{dump}");
    claims.check(dump.contains("200 parked tasks"), "the dump shows the idle connections as one group");
    Ok(())
}

#[inline(never)]
fn serve(mut stream: TcpStream) {
    while stream.read(&mut [0; 64]).is_ok_and(|count| count > 0) {}
}

/// Without a hook, the same report goes to standard error.
fn first_stall(builder: runtime::Builder, get_stuck: impl FnOnce() + Send + 'static) -> Result<Stall> {
    let (sender, stalls) = mpsc::channel();
    let runtime = builder.on_stall(move |stall| _ = sender.send(stall.clone())).build()?;
    runtime.spawn(get_stuck);
    let stall = stalls.recv_timeout(PATIENCE)?;
    say!("{stall}");
    Ok(stall)
}

fn deadlock(claims: &mut Claims) -> Result<()> {
    #[inline(never)]
    fn transfer(from: &Mutex<u32>, to: &Mutex<u32>, both_started: &Barrier) -> Option<()> {
        let mut from = from.lock().ok()?;
        both_started.wait();
        *to.lock().ok()? += std::mem::take(&mut *from);
        Some(())
    }
    let stall = first_stall(Runtime::builder(), || {
        let bank = Arc::new(([Mutex::new(10), Mutex::new(20)], Barrier::new(2)));
        for (name, from) in [("pay rent", 0), ("refund rent", 1)] {
            let (bank, named) = (Arc::clone(&bank), task::Builder::new().name(name.to_owned()));
            _ = named.spawn(move || transfer(&bank.0[from], &bank.0[1 - from], &bank.1));
        }
    })?;
    claims.check(
        stall.kind == StallKind::Deadlock && stall.tasks.len() == 2,
        "the deadlock names its two tasks",
    );
    Ok(())
}

fn cap(claims: &mut Claims) -> Result<()> {
    let stall = first_stall(Runtime::builder().processors(2).max_threads(12), || {
        (0..50).for_each(|_| drop(greenroom::spawn(|| thread::sleep(PATIENCE))));
    })?;
    claims.check(stall.kind == StallKind::NoThreadToRunOn, "the full cap is reported");
    Ok(())
}

fn threads(claims: &mut Claims) -> Result<()> {
    let runtime = Runtime::builder().processors(2).sched_trace(Duration::from_millis(100)).build()?;
    let nap = Duration::from_millis(250);
    let parkers: Vec<_> = (0..20).map(|_| runtime.spawn(move || greenroom::sleep(nap))).collect();
    let blockers: Vec<_> = (0..20).map(|_| runtime.spawn(move || thread::sleep(nap))).collect();
    let culprit = blockers[0].task().spawn_site();
    parkers.into_iter().chain(blockers).for_each(|task| _ = task.join());

    let stats = runtime.stats();
    say!("\nThreads peaked at {}. Tasks that held one without saying so:", stats.threads.peak);
    stats.unannounced.iter().for_each(|site| say!("  {site}"));
    let first = stats.unannounced.first().map(|site| site.spawn_site);
    claims.check(first == Some(culprit), "the growth is traced to the tasks that call thread::sleep");
    Ok(())
}

fn panic(claims: &mut Claims) -> Result<()> {
    let task = task::Builder::new()
        .name("parse config".to_owned())
        .spawn(|| "eighty".parse::<u16>().expect("a port"))?;
    claims.check(task.join().is_err(), "the panic ends its task alone");
    Ok(())
}
