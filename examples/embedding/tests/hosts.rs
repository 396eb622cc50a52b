//! The embedding example.

#[path = "../../tests/support/mod.rs"]
mod support;

use support::{refusal, shell, success};

#[test]
fn both_hosts_get_their_answers_and_nothing_is_left() {
    for processors in [1, 4] {
        let line = format!(r#"GREENROOM_PROCESSORS={processors} "$0" --jobs 100"#);
        let output = success(&mut shell("embedding", &line));
        assert_eq!(output.matches("100 squares add up to 338350").count(), 2, "{output}");
    }
}

#[test]
fn bad_options_and_settings_are_named() {
    assert!(refusal(&mut shell("embedding", r#""$0" --jobs 0"#)).contains("--jobs"));
    assert!(
        refusal(&mut shell("embedding", r#"GREENROOM_PROCESSORS=x "$0""#)).contains("GREENROOM_PROCESSORS")
    );
    assert!(success(&mut shell("embedding", r#""$0" --help"#)).contains("--jobs"));
}

#[test]
fn it_runs_under_every_diagnostic_and_into_head() {
    support::assert_runs_under_diagnostics_and_into_head("embedding", "--jobs 100");
}
