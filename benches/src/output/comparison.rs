//! One row's samples, and how greenroom's stands against the others.

use std::collections::BTreeMap;

use crate::catalog::Row;
use crate::measure::{Figure, Report, quantile};
use crate::runtimes::Runtime;

pub struct Comparison {
    pub workload: &'static str,
    pub row: &'static Row,
    /// A runtime that lacks the workload, or this figure of it, has no cell.
    pub cells: BTreeMap<Runtime, Cell>,
}

pub enum Cell {
    Failed,
    /// A figure from each round.
    Measured(Vec<Figure>),
}

impl Cell {
    /// Gives `None` if the runtime does not report the figure.
    pub fn of(reports: &[Report], figure: &str) -> Option<Self> {
        reports.iter().map(|report| report.get(figure).copied()).collect::<Option<_>>().map(Self::Measured)
    }
}

impl Comparison {
    pub fn label(&self) -> String {
        match self.row.figure {
            "time" => self.workload.to_owned(),
            figure => format!("{}: {figure}", self.workload),
        }
    }

    pub fn has_failure(&self) -> bool {
        self.cells.values().any(|cell| matches!(cell, Cell::Failed))
    }

    /// The best peer, and how many times better than it greenroom is.
    pub fn against_best(&self) -> Option<(Runtime, f64)> {
        let peers = self.cells.keys().filter(|runtime| runtime.is_peer());
        peers.filter_map(|&peer| Some((peer, self.against(peer)?))).min_by(|(_, a), (_, b)| a.total_cmp(b))
    }

    fn against(&self, other: Runtime) -> Option<f64> {
        let median = |runtime| Some(quantile(&values(self.figures(runtime)?), 0.5));
        Some(median(other)? / median(Runtime::Greenroom)?)
    }

    pub fn cpu_times(&self, runtime: Runtime) -> Option<Vec<f64>> {
        cpu_times(self.figures(runtime)?)
    }

    fn figures(&self, runtime: Runtime) -> Option<&[Figure]> {
        match self.cells.get(&runtime)? {
            Cell::Measured(figures) => Some(figures),
            Cell::Failed => None,
        }
    }
}

pub fn values(figures: &[Figure]) -> Vec<f64> {
    figures.iter().map(|figure| figure.value).collect()
}

pub fn cpu_times(figures: &[Figure]) -> Option<Vec<f64>> {
    figures.iter().map(|figure| figure.cpu).collect()
}

/// By what fraction `after` exceeds `before`: the median over the rounds, between the ends of its 95%
/// confidence interval. Each round is compared with itself, so the machine's drift cancels out.
pub fn paired_change(before: &[f64], after: &[f64]) -> [f64; 3] {
    let changes: Vec<_> = before.iter().zip(after).map(|(before, after)| after / before - 1.0).collect();
    // How many lie below the true median is binomial, whatever the noise is like.
    let reach = (1.96 * 0.5 / (changes.len() as f64).sqrt()).min(0.5);
    [0.5 - reach, 0.5, 0.5 + reach].map(|fraction| quantile(&changes, fraction))
}

#[test]
fn a_change_of_two_percent_shows_through_drift_and_outliers() {
    let before: Vec<_> = (0..200).map(|round| 100.0 + f64::from(round)).collect();
    let noise = [0.5, 0.99, 0.995, 0.999, 1.001, 1.005, 1.01, 3.0].into_iter().cycle();
    let after: Vec<_> = before.iter().zip(noise).map(|(time, noise)| time * 1.02 * noise).collect();
    let [low, median, high] = paired_change(&before, &after);
    assert!(0.015 < low && low < median && median < high && high < 0.025, "{low} {median} {high}");
}
