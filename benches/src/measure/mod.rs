//! Measuring, done the same way under every Rust runtime. `go/measure.go` is its twin.

mod lateness;
mod probes;
pub mod process;
mod stopwatch;
mod turns;
mod wave;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use lateness::Lateness;
pub use probes::{Probe, Probes, Waits};
pub use stopwatch::Stopwatch;
pub use turns::Turns;
pub use wave::Wave;

/// One sample's figures, by the names that the catalog's rows use.
pub type Report = BTreeMap<String, Figure>;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Figure {
    /// In nanoseconds, if it is a time.
    pub value: f64,
    /// The CPU time that goes with it, in nanoseconds.
    pub cpu: Option<f64>,
}

impl Figure {
    pub fn plain(value: f64) -> Self {
        Self { value, cpu: None }
    }
}

pub fn report<const N: usize>(figures: [(&str, Figure); N]) -> Report {
    figures.map(|(name, figure)| (name.into(), figure)).into()
}

/// Prints the one line that the harness reads. `None` says that the runtime lacks the workload.
pub fn publish(report: Option<&Report>) {
    println!("{}", serde_json::json!(report));
}

/// Interpolates between the two nearest values, so that 0.5 gives the usual median.
pub fn quantile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = fraction * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[rank as usize], sorted[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}
