//! One row's medians, and how greenroom's stands against the others.

use std::collections::BTreeMap;

use crate::measure::{Report, quantile};
use crate::runtimes::Runtime;
use crate::target::{Row, Target};

pub struct Comparison {
    pub workload: &'static str,
    pub row: &'static Row,
    /// A runtime that lacks the workload has no cell.
    pub cells: BTreeMap<Runtime, Cell>,
}

pub enum Cell {
    Failed,
    Measured {
        median: f64,
        /// Half the range of the samples, as a fraction of the median.
        spread: f64,
        cpu: Option<f64>,
    },
}

impl Cell {
    pub fn of(reports: &[Report], figure: &str) -> Self {
        let figures = reports.iter().map(|report| report[figure]);
        let values: Vec<_> = figures.clone().map(|figure| figure.value).collect();
        let cpu: Option<Vec<_>> = figures.map(|figure| figure.cpu).collect();
        let median = quantile(&values, 0.5);
        Self::Measured {
            median,
            spread: (quantile(&values, 1.0) - quantile(&values, 0.0)) / 2.0 / median,
            cpu: cpu.map(|cpu| quantile(&cpu, 0.5)),
        }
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

    /// Whether every target is met. `None` if there is none, or a missing figure leaves it open.
    pub fn is_met(&self) -> Option<bool> {
        let verdicts: Vec<_> = self.row.targets.iter().map(|&target| self.meets(target)).collect();
        if verdicts.contains(&Some(false)) {
            return Some(false);
        }
        (!verdicts.is_empty() && !verdicts.contains(&None)).then_some(true)
    }

    pub fn against(&self, other: Runtime) -> Option<f64> {
        Some(self.median(other)? / self.median(Runtime::Greenroom)?)
    }

    fn meets(&self, target: Target) -> Option<bool> {
        Some(match target {
            Target::Best(ratio) => self.against_best()?.1 >= ratio,
            Target::Peer(ratio, peer) => self.against(peer)? >= ratio,
            Target::AtMost(limit) => self.median(Runtime::Greenroom)? <= limit,
        })
    }

    fn median(&self, runtime: Runtime) -> Option<f64> {
        match self.cells.get(&runtime)? {
            Cell::Measured { median, .. } => Some(*median),
            Cell::Failed => None,
        }
    }
}
