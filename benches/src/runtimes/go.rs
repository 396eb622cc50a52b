//! Builds and starts the Go program in `go/`.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use crate::Result;
use crate::job::Job;

fn program() -> io::Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name("greenroom-benches-go"))
}

pub fn build() -> Result<()> {
    let status = Command::new("go")
        .args(["build", "-buildvcs=false", "-o"])
        .arg(program()?)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/go"))
        .status()
        .map_err(|error| format!("cannot run go: {error}"))?;
    if !status.success() {
        return Err("go build failed".into());
    }
    Ok(())
}

/// Replaces this process with the Go program, and so returns only with an error.
pub fn exec(job: Job) -> Result<io::Error> {
    let program = program()?;
    if !program.exists() {
        build()?;
    }
    Ok(Command::new(program)
        .arg(serde_json::to_string(&job)?)
        .env("GOMAXPROCS", job.processors.to_string())
        .exec())
}
