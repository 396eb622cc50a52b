//! The workloads, written once for each runtime. A failed check is a panic.

pub mod go;
mod greenroom;
pub mod http;
mod may;
mod mio;
pub mod threads;
mod tokio;
mod work;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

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
    /// OS threads, in a program without greenroom
    Threads,
    /// OS threads, in a program that has greenroom's hook and an idle runtime
    Hooked,
}

impl Runtime {
    pub fn name(self) -> &'static str {
        match self {
            Self::Greenroom => "greenroom",
            Self::Go => "Go",
            Self::Tokio => "Tokio",
            Self::May => "may",
            Self::Mio => "mio",
            Self::Threads => "threads",
            Self::Hooked => "hooked",
        }
    }

    /// The bare mio loop is a floor to measure against, not a runtime that one could choose.
    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Greenroom | Self::Mio | Self::Hooked)
    }

    /// Takes one sample in this process, or gives `None` if the runtime lacks the workload.
    pub fn run(self, job: Job) -> Result<Option<Report>> {
        Ok(match self {
            Self::Greenroom => greenroom::run(job)?,
            Self::Go => exec(&go::program()?, go::build, job)?,
            Self::Tokio => tokio::run(job)?,
            Self::May => may::run(job)?,
            Self::Mio => mio::run(job)?,
            Self::Threads => exec(&threads::program()?, threads::build, job)?,
            Self::Hooked => threads::run_hooked(job)?,
        })
    }
}

fn build(compiler: &mut Command) -> Result<()> {
    let name = compiler.get_program().display().to_string();
    let status = compiler.status().map_err(|error| format!("cannot run {name}: {error}"))?;
    if !status.success() {
        return Err(format!("{name} build failed").into());
    }
    Ok(())
}

/// Replaces this process with another program, and so returns only with an error.
fn exec(program: &Path, build: fn() -> Result<()>, job: Job) -> Result<Option<Report>> {
    if !program.exists() {
        build()?;
    }
    let mut command = Command::new(program);
    command.arg(serde_json::to_string(&job)?).env("GOMAXPROCS", job.processors.to_string());
    Err(command.exec().into())
}
