//! The Markdown table.

use std::collections::BTreeSet;

use super::comparison::{cpu_times, paired_change, values};
use super::{Cell, Comparison};
use crate::catalog::Set;
use crate::measure::quantile;
use crate::options::Options;
use crate::runtimes::Runtime;
use crate::unit::Unit;

const ABSENT: &str = "-";
const FAILED: &str = "failed";

pub fn print_table(set: Set, comparisons: &[Comparison], options: &Options) {
    let (name, rounds, Options { processors, scale, .. }) = (set.name(), options.rounds(set), options);
    let (legend, lines) = match set {
        Set::Hook => ("Median CPU time, on one core", hook_lines(comparisons)),
        _ => ("Median ± half the range (CPU time)", lines(comparisons)),
    };
    println!("Set: {name}, rounds: {rounds}, processors: {processors}, scale: {scale}. {legend}.\n");
    print_aligned(lines);
    println!();
}

fn lines(comparisons: &[Comparison]) -> Vec<Vec<String>> {
    let measured = comparisons.iter().flat_map(|comparison| comparison.cells.keys().copied());
    let runtimes: BTreeSet<_> = measured.chain([Runtime::Greenroom]).collect();
    let has_peers = runtimes.iter().any(|runtime| runtime.is_peer());

    let mut header = vec!["Workload".to_owned()];
    header.extend(runtimes.iter().map(|runtime| runtime.name().to_owned()));
    header.extend(has_peers.then(|| "Best peer / greenroom".to_owned()));
    let line = |comparison: &Comparison| {
        let mut line = vec![comparison.label()];
        line.extend(runtimes.iter().map(|runtime| cell(comparison.cells.get(runtime), comparison.row.unit)));
        line.extend(has_peers.then(|| match comparison.against_best() {
            Some((peer, ratio)) => format!("{ratio:.2}x {}", peer.name()),
            None => ABSENT.into(),
        }));
        line
    };
    [header].into_iter().chain(comparisons.iter().map(line)).collect()
}

fn cell(cell: Option<&Cell>, unit: Unit) -> String {
    match cell {
        None => ABSENT.into(),
        Some(Cell::Failed) => FAILED.into(),
        Some(Cell::Measured(figures)) => {
            let [least, median, most] = [0.0, 0.5, 1.0].map(|fraction| quantile(&values(figures), fraction));
            let cpu = cpu_times(figures).map(|times| format!(" ({})", median_time(&times)));
            let spread = (most - least) / 2.0 / median;
            format!("{} ±{:.0}%{}", unit.format(median), spread * 100.0, cpu.unwrap_or_default())
        }
    }
}

fn hook_lines(comparisons: &[Comparison]) -> Vec<Vec<String>> {
    let header =
        ["Workload", "Without greenroom", "With the hook", "Change", "95% interval"].map(String::from);
    let line = |comparison: &Comparison| {
        let times = comparison.cpu_times(Runtime::Threads).zip(comparison.cpu_times(Runtime::Hooked));
        let cells = times.map_or([FAILED; 4].map(String::from), |(bare, hooked)| {
            let [low, change, high] =
                paired_change(&bare, &hooked).map(|part| format!("{:+.1}%", part * 100.0));
            [median_time(&bare), median_time(&hooked), change, format!("{low} to {high}")]
        });
        [comparison.label()].into_iter().chain(cells).collect()
    };
    [header.to_vec()].into_iter().chain(comparisons.iter().map(line)).collect()
}

fn median_time(times: &[f64]) -> String {
    Unit::Nanoseconds.format(quantile(times, 0.5))
}

/// Pads the columns, so that the table reads in a terminal too.
fn print_aligned(mut lines: Vec<Vec<String>>) {
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..lines[0].len()).filter_map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    for line in lines {
        for (text, &width) in line.iter().zip(&widths) {
            print!("| {text:width$} ");
        }
        println!("|");
    }
}
