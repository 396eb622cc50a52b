//! One sample, in a fresh process, under a timeout.

use std::io::{self, BufRead, BufReader};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::cores::{Side, pinned};
use super::load::Server;
use crate::Result;
use crate::catalog::{Driver, Workload};
use crate::job::Job;
use crate::measure::{Figure, Report, process};
use crate::options::Options;
use crate::runtimes::{Runtime, http};

const WATCH_INTERVAL: Duration = Duration::from_millis(10);

/// Seconds since the child started, and its threads then.
pub type Trace = Vec<(f64, f64)>;

/// Gives `None` if the runtime lacks the workload. The trace is empty unless `driver` watches.
pub fn sample(
    runtime: Runtime,
    workload: &Workload,
    driver: Driver,
    options: &Options,
) -> Result<Option<(Report, Trace)>> {
    let job = workload.job(options);
    let mut command = Command::new(env::current_exe()?);
    command.args(options.child_arguments(runtime, workload)).stdout(Stdio::piped());
    let mut child = match driver {
        Driver::OneCore | Driver::Wrk | Driver::OpenLoop => pinned(Side::Server, || command.spawn())?,
        _ => command.spawn()?,
    };
    let (pid, stdout) = (child.id(), child.stdout.take().expect("piped"));
    let timeout = Duration::from_secs(options.timeout) + job.linger;

    let mut trace = Trace::new();
    let outcome = thread::scope(|scope| {
        let (sender, outcome) = mpsc::channel();
        scope.spawn(move || sender.send(drive(driver, job, pid, stdout)));
        let interval = if driver == Driver::Watch { WATCH_INTERVAL } else { timeout };
        let start = Instant::now();
        let outcome = loop {
            if driver == Driver::Watch {
                trace.push((start.elapsed().as_secs_f64(), process::threads(pid)));
            }
            match outcome.recv_timeout(interval) {
                Ok(outcome) => break outcome,
                Err(RecvTimeoutError::Timeout) if start.elapsed() < timeout => {}
                Err(error) => break Err(format!("no result: {error}").into()),
            }
        };
        // This stops a server, and frees the driver from a child that hangs.
        child.kill()?;
        outcome
    });
    let status = child.wait()?;
    let report = outcome.map_err(|error| format!("{error} ({status})"))?;
    Ok(report.map(|mut report| {
        if let Some(peak) = trace.iter().map(|&(_, threads)| threads).reduce(f64::max) {
            report.insert("threads".into(), Figure::plain(peak));
        }
        (report, trace)
    }))
}

fn drive(driver: Driver, job: Job, pid: u32, stdout: ChildStdout) -> Result<Option<Report>> {
    let mut stdout = BufReader::new(stdout);
    let Some(report) = read_report(&mut stdout)? else {
        return Ok(None);
    };
    let server = || Server { pid, address: http::loopback(report["port"].value as u16) };
    let load = match driver {
        Driver::Wait | Driver::OneCore | Driver::Watch => {
            // A child that lingers is still being watched.
            io::copy(&mut stdout, &mut io::sink())?;
            return Ok(Some(report));
        }
        Driver::Connect => {
            let mut figures = server().probe(job)?;
            figures.extend(read_report(&mut stdout)?.ok_or("the child's second report is empty")?);
            return Ok(Some(figures));
        }
        Driver::Wrk => Server::wrk,
        Driver::Idle => Server::idle,
        Driver::OpenLoop => Server::open_loop,
    };
    pinned(Side::Client, || load(server(), job)).map(Some)
}

fn read_report(stdout: &mut impl BufRead) -> Result<Option<Report>> {
    let line = stdout.lines().next().ok_or("the child gave no report")??;
    Ok(serde_json::from_str(&line)?)
}
