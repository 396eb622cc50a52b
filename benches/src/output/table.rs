//! The Markdown table.

use std::collections::BTreeSet;

use super::{Cell, Comparison};
use crate::options::Options;
use crate::runtimes::Runtime;
use crate::target::{Target, Unit};

const ABSENT: &str = "-";

pub fn print_table(comparisons: &[Comparison], options: &Options) {
    let measured = comparisons.iter().flat_map(|comparison| comparison.cells.keys().copied());
    let runtimes: BTreeSet<_> = measured.chain([Runtime::Greenroom]).collect();

    let mut header = vec!["Workload"];
    header.extend(runtimes.iter().map(|runtime| runtime.name()));
    header.extend(["Best peer / greenroom", "Target", "Met"]);
    let mut lines = vec![header.into_iter().map(String::from).collect()];
    lines.extend(comparisons.iter().map(|comparison| line(comparison, &runtimes)));

    println!(
        "Rounds: {}, processors: {}, scale: {}. Median ± half the range (CPU time). Less is better.\n",
        options.rounds, options.processors, options.scale
    );
    print_aligned(lines);
}

fn line(comparison: &Comparison, runtimes: &BTreeSet<Runtime>) -> Vec<String> {
    let unit = comparison.row.unit;
    let mut line = vec![comparison.label()];
    line.extend(runtimes.iter().map(|runtime| cell(comparison.cells.get(runtime), unit)));
    line.push(match comparison.against_best() {
        Some((peer, ratio)) => format!("{ratio:.2}x {}", peer.name()),
        None => ABSENT.into(),
    });
    line.push(targets(comparison));
    let met = comparison.is_met();
    line.push(met.map_or(ABSENT, |met| if met { "yes" } else { "no" }).into());
    line
}

fn cell(cell: Option<&Cell>, unit: Unit) -> String {
    match cell {
        None => ABSENT.into(),
        Some(Cell::Failed) => "failed".into(),
        Some(&Cell::Measured { median, spread, cpu }) => {
            let cpu = cpu.map(|cpu| format!(" ({})", Unit::Nanoseconds.format(cpu)));
            let (median, cpu) = (unit.format(median), cpu.unwrap_or_default());
            format!("{median} ±{:.0}%{cpu}", spread * 100.0)
        }
    }
}

/// A target that names a runtime shows that ratio too, as it may not be the best peer's.
fn targets(comparison: &Comparison) -> String {
    let describe = |&target: &Target| {
        let text = target.describe(comparison.row.unit);
        if let Target::Peer(_, peer) = target
            && let Some(ratio) = comparison.against(peer)
        {
            return format!("{text} ({ratio:.2}x)");
        }
        text
    };
    let targets: Vec<_> = comparison.row.targets.iter().map(describe).collect();
    targets.join(", ")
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
