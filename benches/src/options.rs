//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::catalog::{self, Workload};
use crate::runtimes::Runtime;

/// Runs the same workloads on greenroom, Go, Tokio and may, and compares them.
#[derive(Clone, Parser)]
pub struct Options {
    /// Workloads to run [default: the main set]
    #[arg(value_parser = PossibleValuesParser::new(catalog::all().map(|workload| workload.name)))]
    pub workloads: Vec<String>,

    /// Add the wide set
    #[arg(long)]
    pub wide: bool,

    /// Samples of each workload on each runtime
    #[arg(long, default_value = "5")]
    pub rounds: NonZeroUsize,

    /// Processors that each runtime is given
    #[arg(long, default_value = "2")]
    pub processors: NonZeroUsize,

    /// Factor on the size of each workload
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    pub scale: f64,

    /// Runtimes to compare
    #[arg(long, value_delimiter = ',', default_value = "greenroom,go,tokio,may,mio")]
    pub runtimes: Vec<Runtime>,

    /// Seconds after which a sample is killed
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    pub timeout: u64,

    /// Write ratios.svg and threads.svg here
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
    pub fn selected(&self) -> Vec<&'static Workload> {
        let named = |workload: &Workload| self.workloads.iter().any(|name| name == workload.name);
        let main = catalog::MAIN.iter();
        let wide = catalog::WIDE.iter();
        main.filter(|workload| self.workloads.is_empty() || named(workload))
            .chain(wide.filter(|workload| self.wide || named(workload)))
            .collect()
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

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok();
    number.filter(|number: &f64| number.is_finite() && *number > 0.0).ok_or("expected a number above zero")
}
