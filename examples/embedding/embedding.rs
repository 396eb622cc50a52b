//! A threaded program and a Tokio program each start a runtime, work with it, and shut it down.

use clap::{Parser, value_parser};
use greenroom::channel::{self, Receiver, Sender};
use greenroom::net::TcpListener;
use greenroom::runtime::ShutdownReport;
use greenroom::{Cancelled, Runtime};
use greenroom_examples::{Claims, Result, conclude, process};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;
use tokio::sync::{mpsc, oneshot};

/// How long the tasks may take to return once they are cancelled.
const GRACE: Duration = Duration::from_secs(10);
const HOST_THREADS: u64 = 4;

/// Embeds a runtime in a threaded host and in a Tokio host, and checks that each gets its answers
/// and that nothing is left afterwards.
#[derive(Parser)]
struct Options {
    /// How many numbers each host has squared
    #[arg(short, long, default_value_t = 1000, value_parser = value_parser!(u64).range(1..=100_000))]
    jobs: u64,
}

/// What a host got from its runtime.
struct Visit {
    sum: u64,
    /// Why the task that served the host stopped.
    server_stopped: Option<Cancelled>,
    report: ShutdownReport,
}

/// A number, and where its square should go.
type Request = (u64, Sender<u64>);

/// Plain threads use the same channels as tasks, and block where a task would park.
fn threaded_host(jobs: u64) -> Result<Visit> {
    let runtime = Runtime::new()?;
    let (requests, inbox) = channel::bounded(16);
    let server = runtime.spawn(move || serve(&inbox));

    let ask = |number| -> Result<u64> {
        let (reply, answer) = channel::bounded(1);
        requests.send((number, reply))?;
        Ok(answer.recv()?)
    };
    let sum = thread::scope(|scope| {
        let share = |first| (first..=jobs).step_by(HOST_THREADS as usize).map(ask).sum::<Result<u64>>();
        let threads: Vec<_> = (1..=HOST_THREADS).map(|first| scope.spawn(move || share(first))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a host thread panicked")).sum::<Result<u64>>()
    })?;

    let report = runtime.shutdown_timeout(GRACE);
    Ok(Visit { sum, server_stopped: server.join().ok().flatten(), report })
}

/// Starts a task for each request, until it is cancelled.
fn serve(inbox: &Receiver<Request>) -> Option<Cancelled> {
    loop {
        channel::select! {
            recv(inbox) -> request => {
                let (number, reply) = request.ok()?;
                greenroom::spawn(move || reply.send(number * number));
            }
            cancelled -> cause => return Some(cause),
        }
    }
}

/// Async code awaits tasks, and tasks wait for futures.
async fn tokio_host(jobs: u64) -> Result<Visit> {
    let runtime = Runtime::new()?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let idle_server = runtime.spawn(move || Cancelled::of(&listener.accept().err()?));

    // An async service that the tasks call back into.
    let (requests, mut inbox) = mpsc::channel::<(u64, oneshot::Sender<u64>)>(16);
    tokio::spawn(async move {
        while let Some((number, reply)) = inbox.recv().await {
            _ = reply.send(number * number);
        }
    });
    let spawn_asker = |number| {
        let (requests, (reply, answer)) = (requests.clone(), oneshot::channel());
        runtime.spawn(move || -> Result<u64> {
            greenroom::wait(requests.send((number, reply)))?;
            Ok(greenroom::wait(answer)?)
        })
    };
    let mut sum = 0;
    for task in (1..=jobs).map(spawn_asker).collect::<Vec<_>>() {
        sum += task.await.expect("a task panicked")?;
    }

    // A shutdown blocks its caller, so it stays off the executor's own thread.
    let report = tokio::task::spawn_blocking(|| runtime.shutdown_timeout(GRACE)).await?;
    Ok(Visit { sum, server_stopped: idle_server.await.ok().flatten(), report })
}

fn main() -> ExitCode {
    conclude(demonstrate(Options::parse().jobs))
}

fn demonstrate(jobs: u64) -> Result<Claims> {
    let threads = 1 + process::start_diagnostics()?;
    let descriptors = process::descriptors()?;
    let visits = [
        ("threads", threaded_host(jobs)?),
        ("Tokio", tokio::runtime::Builder::new_current_thread().build()?.block_on(tokio_host(jobs))?),
    ];

    let mut claims = Claims::default();
    for (host, Visit { sum, server_stopped, report }) in visits {
        claims.check(
            sum == (1..=jobs).map(|n| n * n).sum::<u64>(),
            format!("{host}: {jobs} squares add up to {sum}"),
        );
        claims.check(
            server_stopped == Some(Cancelled::Shutdown) && report.timed_out == 0 && report.left.is_empty(),
            format!("{host}: the shutdown cancelled the idle server, and left no task"),
        );
    }
    claims.check(process::descriptors()? == descriptors, "every descriptor was given back");
    claims.check(threads_return_to(threads)?, "every thread has gone");
    Ok(claims)
}

/// The kernel counts a host's thread for a moment after it has been joined.
fn threads_return_to(count: usize) -> Result<bool> {
    let began = std::time::Instant::now();
    while process::threads()? > count && began.elapsed() < GRACE {
        thread::sleep(Duration::from_millis(1));
    }
    Ok(process::threads()? == count)
}
