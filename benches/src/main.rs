//! Runs the same workloads on greenroom, Go, Tokio and may, and compares them.
//!
//! The program is both the harness and, with `--child`, the process that takes one sample.

mod catalog;
mod harness;
mod job;
mod measure;
mod options;
mod output;
mod runtimes;
mod target;

use std::process::ExitCode;
use std::thread;

use clap::Parser;

use options::Options;
use runtimes::Runtime;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> ExitCode {
    if let Err(error) = run(&Options::parse()) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(options: &Options) -> Result<()> {
    greenroom::raise_descriptor_limit()?;
    match options.child {
        Some(runtime) => child(runtime, options),
        None => compare(options),
    }
}

fn child(runtime: Runtime, options: &Options) -> Result<()> {
    let [workload] = options.selected()[..] else {
        return Err("--child takes exactly one workload".into());
    };
    let job = workload.job(options);
    measure::publish(runtime.run(job)?.as_ref());
    thread::sleep(job.linger);
    Ok(())
}

fn compare(options: &Options) -> Result<()> {
    let runtimes = harness::installed(&options.runtimes)?;
    let comparisons = harness::compare(&runtimes, options);
    output::print_table(&comparisons, options);
    if let Some(directory) = &options.charts {
        let traces = harness::trace_threads(&runtimes, options)?;
        output::write_charts(directory, &comparisons, &traces)?;
    }
    if comparisons.iter().any(output::Comparison::has_failure) {
        return Err("some samples failed".into());
    }
    Ok(())
}
