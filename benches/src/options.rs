//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::catalog::{self, Set, Workload};
use crate::runtimes::Runtime;

/// A difference of a percent shows only over hundreds of pairs.
const PAIRS_PER_ROUND: usize = 50;

/// Runs the same workloads on greenroom, Go, Tokio, may and OS threads, and compares them.
#[derive(Clone, Parser)]
pub struct Options {
    /// Sets or workloads to run
    #[arg(default_value = "main", value_parser = PossibleValuesParser::new(names()))]
    pub workloads: Vec<String>,

    /// Samples of each workload on each runtime; the hook set takes 50 times as many
    #[arg(long, default_value = "5")]
    pub rounds: NonZeroUsize,

    /// Processors that each runtime is given
    #[arg(long, default_value = "2")]
    pub processors: NonZeroUsize,

    /// Factor on the size of each workload
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    pub scale: f64,

    /// Runtimes to compare
    #[arg(long, value_delimiter = ',', default_value = "greenroom,go,tokio,may,mio,threads")]
    pub runtimes: Vec<Runtime>,

    /// Seconds after which a sample is killed
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    pub timeout: u64,

    /// Write the main set's ratios.svg and threads.svg here
    #[arg(long, value_name = "DIR")]
    pub charts: Option<PathBuf>,

    /// Take one sample of one workload in this process, as for a profiler
    #[arg(long, value_name = "RUNTIME")]
    pub child: Option<Runtime>,

    /// Seconds for which a child idles after its sample
    #[arg(long, hide = true, default_value_t = 0)]
    pub linger: u64,
}

impl Options {
    pub fn selected(&self, set: Set) -> Vec<&'static Workload> {
        let is_named = |name: &str| self.workloads.iter().any(|given| given == name);
        set.workloads().iter().filter(|workload| is_named(set.name()) || is_named(workload.name)).collect()
    }

    /// How many samples each runtime gives of a workload in `set`.
    pub fn rounds(&self, set: Set) -> usize {
        self.rounds.get() * if set == Set::Hook { PAIRS_PER_ROUND } else { 1 }
    }

    /// The arguments under which a child works out the same job as its parent.
    pub fn child_arguments(&self, runtime: Runtime, workload: &Workload) -> [String; 5] {
        [
            workload.name.to_owned(),
            format!("--child={}", runtime.name().to_lowercase()),
            format!("--processors={}", self.processors),
            format!("--scale={}", self.scale),
            format!("--linger={}", self.linger),
        ]
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    Set::ALL.map(Set::name).into_iter().chain(catalog::all().map(|workload| workload.name))
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok();
    number.filter(|number: &f64| number.is_finite() && *number > 0.0).ok_or("expected a number above zero")
}
