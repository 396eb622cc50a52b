//! Runs the same workloads on greenroom, Go, Tokio, may and OS threads, and compares them.
//!
//! The program is both the harness and, with `--child`, the process that takes one sample.

mod catalog;
mod harness;
mod options;
mod output;
mod runtimes;
mod unit;

use std::process::ExitCode;
use std::thread;

use clap::Parser;
use greenroom_benches::{job, measure};

use catalog::Set;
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
    let [workload] = Set::ALL.map(|set| options.selected(set)).concat()[..] else {
        return Err("--child takes exactly one workload".into());
    };
    let job = workload.job(options);
    measure::publish(runtime.run(job)?.as_ref());
    thread::sleep(job.linger);
    Ok(())
}

fn compare(options: &Options) -> Result<()> {
    if options.charts.is_some() && options.selected(Set::Main).is_empty() {
        return Err("--charts draws the main set, and none of it is selected".into());
    }
    let runtimes = harness::installed(&options.runtimes)?;
    let mut comparisons = Vec::new();
    for set in Set::ALL.into_iter().filter(|&set| !options.selected(set).is_empty()) {
        let table = harness::compare(set, &runtimes, options);
        output::print_table(set, &table, options);
        if let (Set::Main, Some(directory)) = (set, &options.charts) {
            output::write_charts(directory, &table, &harness::trace_threads(&runtimes, options)?)?;
        }
        comparisons.extend(table);
    }
    if comparisons.iter().any(output::Comparison::has_failure) {
        return Err("some samples failed".into());
    }
    Ok(())
}
