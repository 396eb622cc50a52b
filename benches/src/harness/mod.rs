//! Takes the samples, round by round.

mod child;
mod cores;
mod load;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::process::Command;

use crate::Result;
use crate::catalog::{self, Driver, Set, Workload};
use crate::measure::Report;
use crate::options::Options;
use crate::output::{Cell, Comparison};
use crate::runtimes::{Runtime, go, threads};

pub use child::Trace;

/// Seconds to go on counting threads: past the ten for which greenroom and Tokio keep spares.
const LINGER: u64 = 12;

/// Those of `wanted` that can run here, built and ready.
pub fn installed(wanted: &[Runtime]) -> Result<Vec<Runtime>> {
    let mut runtimes = wanted.to_vec();
    runtimes.sort();
    runtimes.dedup();
    threads::build()?;
    if runtimes.contains(&Runtime::Go) {
        if is_on_path("go") {
            go::build()?;
        } else {
            eprintln!("Skipping Go: put go on PATH, from https://go.dev/dl or conda-forge's go-nocgo.");
            runtimes.retain(|&runtime| runtime != Runtime::Go);
        }
    }
    Ok(runtimes)
}

fn is_on_path(program: &str) -> bool {
    let output = Command::new(program).arg("--version").output();
    !output.is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

pub fn compare(set: Set, runtimes: &[Runtime], options: &Options) -> Vec<Comparison> {
    let runtimes = if set == Set::Hook { &[Runtime::Threads, Runtime::Hooked] } else { runtimes };
    let mut comparisons = Vec::new();
    for workload in options.selected(set) {
        if workload.driver == Driver::Wrk && !is_on_path("wrk") {
            eprintln!("Skipping {}: install wrk, as with `apt-get install wrk`.", workload.name);
            continue;
        }
        eprintln!("Running {}", workload.name);
        let samples = take_samples(workload, runtimes, options.rounds(set), options);
        comparisons.extend(workload.rows.iter().map(|row| {
            let cell = |reports: &Option<Vec<_>>| match reports {
                Some(reports) => Cell::of(reports, row.figure),
                None => Some(Cell::Failed),
            };
            let cells = samples.iter().filter_map(|(&runtime, reports)| Some((runtime, cell(reports)?)));
            Comparison { workload: workload.name, row, cells: cells.collect() }
        }));
    }
    comparisons
}

/// Each runtime that has the workload, with its reports, or `None` if a sample failed.
fn take_samples(
    workload: &Workload,
    runtimes: &[Runtime],
    rounds: usize,
    options: &Options,
) -> BTreeMap<Runtime, Option<Vec<Report>>> {
    let mut samples: BTreeMap<_, Option<Vec<_>>> = BTreeMap::new();
    let mut order = runtimes.to_vec();
    for _ in 0..rounds {
        order.retain(|&runtime| match child::sample(runtime, workload, workload.driver, options) {
            Ok(Some((report, _))) => {
                samples.entry(runtime).or_default().get_or_insert_default().push(report);
                true
            }
            Ok(None) => false,
            Err(error) => {
                eprintln!("{} failed on {}: {error}", workload.name, runtime.name());
                samples.insert(runtime, None);
                false
            }
        });
        // No runtime should always go first.
        if !order.is_empty() {
            order.rotate_left(1);
        }
    }
    samples
}

/// Threads over time under `nanosleep`, in runs of their own, since counting disturbs the timing.
pub fn trace_threads(runtimes: &[Runtime], options: &Options) -> Result<Vec<(Runtime, Trace)>> {
    let nanosleep = catalog::all().find(|workload| workload.name == "nanosleep");
    let nanosleep = nanosleep.expect("the catalog has nanosleep");
    let options = Options { linger: LINGER, ..options.clone() };
    eprintln!("Counting threads, for {LINGER} s on each runtime that hands off");
    let mut traces = Vec::new();
    for &runtime in runtimes {
        let sample = child::sample(runtime, nanosleep, Driver::Watch, &options)?;
        traces.extend(sample.map(|(_, trace)| (runtime, trace)));
    }
    Ok(traces)
}
