//! The server that runs out of descriptors.

mod support;

use support::{refusal, shell, success};

#[test]
fn a_server_at_its_limit_serves_on_shows_its_leak_and_recovers() {
    let source = include_str!("../descriptor_limit.rs");
    let line = source.lines().position(|line| line.contains("listener.incoming()")).unwrap() + 1;
    for processors in [1, 4] {
        let output = success(&mut shell(
            "descriptor_limit",
            &format!(r#"GREENROOM_PROCESSORS={processors} "$0" --limit 64"#),
        ));
        let leak = output.lines().skip_while(|line| !line.contains("the limit is 64")).nth(1).unwrap();
        assert!(
            leak.ends_with(&format!("CLOSE_WAIT, opened at examples/descriptor_limit.rs:{line}")),
            "{output}"
        );
    }
}

#[test]
fn a_limit_too_low_to_start_with_is_refused() {
    assert!(refusal(&mut shell("descriptor_limit", r#""$0" --limit 3"#)).contains("32..=1000"));
}

#[test]
fn it_runs_under_every_diagnostic_and_into_head() {
    support::assert_runs_under_diagnostics_and_into_head("descriptor_limit", "--limit 64");
}
