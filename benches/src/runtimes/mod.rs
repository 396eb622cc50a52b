//! The workloads, written once for each runtime. A failed check is a panic.

pub mod go;
mod greenroom;
pub mod http;
mod may;
mod mio;
mod tokio;
mod work;

use clap::ValueEnum;

use crate::Result;
use crate::job::Job;
use crate::measure::Report;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, ValueEnum)]
pub enum Runtime {
    Greenroom,
    Go,
    Tokio,
    May,
    Mio,
}

impl Runtime {
    pub fn name(self) -> &'static str {
        match self {
            Self::Greenroom => "greenroom",
            Self::Go => "Go",
            Self::Tokio => "Tokio",
            Self::May => "may",
            Self::Mio => "mio",
        }
    }

    /// The bare mio loop is a floor to measure against, not a runtime that one could choose.
    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Greenroom | Self::Mio)
    }

    /// Takes one sample in this process, or gives `None` if the runtime lacks the workload.
    pub fn run(self, job: Job) -> Result<Option<Report>> {
        Ok(match self {
            Self::Greenroom => greenroom::run(job)?,
            Self::Go => return Err(go::exec(job)?.into()),
            Self::Tokio => tokio::run(job)?,
            Self::May => may::run(job)?,
            Self::Mio => mio::run(job)?,
        })
    }
}
