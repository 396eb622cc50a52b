//! Builds the Go program in `go/`.

use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use crate::Result;

pub fn program() -> io::Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name("greenroom-benches-go"))
}

pub fn build() -> Result<()> {
    let mut go = Command::new("go");
    go.args(["build", "-buildvcs=false", "-o"]).arg(program()?);
    super::build(go.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/go")))
}
