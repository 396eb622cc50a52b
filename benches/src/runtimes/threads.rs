//! The workloads on OS threads: without greenroom, and beside it.

use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use greenroom_benches::std_sync::{self, OS_THREADS};

use crate::Result;
use crate::job::Job;
use crate::measure::Report;

/// `bin/threads.rs`. Any program that greenroom is linked into has its hook, and so this one does.
const PROGRAM: &str = "greenroom-benches-threads";

pub fn program() -> io::Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(PROGRAM))
}

/// `cargo run` builds only the harness. This builds the other program beside it, in the same profile.
pub fn build() -> Result<()> {
    let program = program()?;
    let folder = program.parent().ok_or("the harness is in no folder")?;
    let profile = folder.file_name().filter(|name| *name != "debug").unwrap_or("dev".as_ref());
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--bin", PROGRAM, "--profile"]).arg(profile);
    super::build(cargo.arg("--target-dir").arg(folder.join("..")).current_dir(env!("CARGO_MANIFEST_DIR")))
}

/// Runs in this program, beside an idle runtime.
pub fn run_hooked(job: Job) -> Result<Option<Report>> {
    let runtime = greenroom::Runtime::builder().processors(job.processors).build()?;
    // The runtime's threads start before the stopwatch does.
    runtime.block_on(|| ());
    if !std_sync::is_hooked() {
        return Err("greenroom was built without its `std-locks` feature".into());
    }
    Ok(std_sync::run(job, &OS_THREADS))
}
