//! Runs the examples as a user would.

#![allow(dead_code, reason = "each test program uses a different part")]

use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

/// All but `GREENROOM_TRACE`, which needs a file.
pub const DIAGNOSTICS: [(&str, &str); 2] = [("GREENROOM_SCHEDTRACE", "20"), ("GREENROOM_SIGQUIT", "on")];

/// An example's program. `cargo test` builds it, but not when `--test` picks one test program.
pub fn example_path(name: &str) -> PathBuf {
    let path = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(path.exists(), "{} is missing: run `cargo build --examples`", path.display());
    path
}

/// Runs an example from a shell. In `line`, `"$0"` stands for its program.
pub fn shell(name: &str, line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]).arg(example_path(name));
    command.env_remove("GREENROOM_PROCESSORS").env_remove("GREENROOM_MAX_THREADS");
    command
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn success(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{}:\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    stdout
}

/// What `head` leaves a program with.
pub fn closed_pipe() -> io::PipeWriter {
    io::pipe().unwrap().1
}

/// Runs an example with every diagnostic on, and then with nobody to read what it prints.
#[track_caller]
pub fn assert_runs_under_diagnostics_and_into_head(name: &str, options: &str) {
    let (line, timeline) =
        (&format!(r#"timeout 120 "$0" {options}"#), tempfile::NamedTempFile::new().unwrap());
    success(shell(name, line).envs(DIAGNOSTICS).env("GREENROOM_TRACE", timeline.path()));
    assert_ne!(timeline.as_file().metadata().unwrap().len(), 0, "{name} wrote no timeline");
    success(shell(name, line).envs(DIAGNOSTICS).stdout(closed_pipe()).stderr(closed_pipe()));
}

/// The standard error of a command that must fail without a panic or a crash.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    String::from_utf8_lossy(&output.stderr).into_owned()
}
