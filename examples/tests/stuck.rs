//! The example that shows each report.

mod support;

#[test]
fn every_report_is_shown() {
    let output = support::success(&mut support::shell("stuck", r#""$0" 2>&1"#));
    for words in ["serve at", "deadlock:", "\"pay rent\"", "no task can run", "SCHED ", "\"parse config\""] {
        assert!(output.contains(words), "no {words} in {output}");
    }
}

#[test]
fn it_runs_under_every_diagnostic_and_into_head() {
    support::assert_runs_under_diagnostics_and_into_head("stuck", "");
}
