//! The harness, at sizes too small to measure anything.

use std::process::Command;

/// The cells of each row of the tables for `sets`.
fn rows(sets: &[&str]) -> Vec<Vec<String>> {
    let mut harness = Command::new(env!("CARGO_BIN_EXE_greenroom-benches"));
    harness.args(sets).args(["--rounds=1", "--scale=0.01", "--runtimes=greenroom,threads"]);
    let output = harness.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let cells = |line: &str| line.split_terminator('|').skip(1).map(|cell| cell.trim().to_owned()).collect();
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .filter(|line| line.starts_with('|'))
        .map(cells)
        .collect()
}

#[test]
fn stds_primitives_are_timed_on_tasks_beside_os_threads() {
    let rows = rows(&["std"]);
    assert_eq!(rows[0], ["Workload", "greenroom", "threads", "Best peer / greenroom"]);
    assert!(rows.len() == 5 && rows[2..].iter().all(|row| row[3].ends_with("x threads")), "{rows:?}");
}

/// Each child fails unless it has the hook, or lacks it, as its column says.
#[test]
fn a_program_with_the_hook_is_compared_with_one_without() {
    let rows = rows(&["hook"]);
    assert!(rows.len() == 6 && rows[2..].iter().all(|row| row[3].ends_with('%')), "{rows:?}");
}

#[test]
fn memory_is_read_after_each_step() {
    let rows = rows(&["smallstack"]);
    assert!(rows.len() == 5 && rows[2..].iter().all(|row| row[1].contains("KB")), "{rows:?}");
}

/// A starved probe counts at its limit, so every row has a figure however the scheduler behaves.
#[test]
fn every_fairness_row_has_a_figure() {
    let rows = rows(&["fairness"]);
    assert!(rows.len() == 16 && rows[2..].iter().all(|row| row[1].contains('±')), "{rows:?}");
    let on_threads = |row: &Vec<String>| row[2] != "-";
    assert!(rows[2..].iter().all(|row| on_threads(row) == row[0].starts_with("endless")), "{rows:?}");
}
