//! The pipeline example.

mod support;

use support::{refusal, shell, success};

#[test]
fn its_claims_hold_for_any_shape() {
    for shape in ["-i 1", "-i 300 -w 8 -c 2", "-i 300 -w 500 -c 0 -f 300"] {
        success(&mut shell("pipeline", &format!(r#""$0" {shape}"#)));
    }
}

#[test]
fn an_error_stops_the_source() {
    let output = success(&mut shell("pipeline", r#""$0" --items 50 --workers 1 --capacity 0 --fail-at 7"#));
    let row = output.lines().find_map(|line| line.trim().strip_prefix("item 7 is bad")).unwrap();
    assert_eq!(row.split_whitespace().next(), Some("7"), "{output}");
}

#[test]
fn bad_options_are_named() {
    for (options, named) in [("--workers 0", "--workers"), ("--items 3 --fail-at 4", "--fail-at")] {
        assert!(refusal(&mut shell("pipeline", &format!(r#""$0" {options}"#))).contains(named));
    }
    assert!(success(&mut shell("pipeline", r#""$0" --help"#)).contains("--capacity"));
}

#[test]
fn it_runs_under_every_diagnostic_and_into_head() {
    support::assert_runs_under_diagnostics_and_into_head("pipeline", "--items 100");
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    assert!(
        refusal(&mut shell("pipeline", r#""$0" --items 1 >/dev/full"#)).contains("cannot print: No space")
    );
}
