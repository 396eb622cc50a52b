//! The two experiments, at small sizes.

mod support;

use support::{refusal, shell, success};

/// The whole numbers in the first line that starts with `label`.
fn figures(output: &str, label: &str) -> Vec<usize> {
    let row = output.lines().find_map(|line| line.trim_start().strip_prefix(label)).unwrap();
    row.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

#[test]
fn connections_park_on_few_threads_despite_a_low_soft_limit() {
    for processors in [1, 2, 8] {
        let line = format!(r#"ulimit -Sn 64 && "$0" --connections 300 --processors {processors}"#);
        let output = success(&mut shell("parked_connections", &line));
        assert_eq!(figures(&output, "Tasks parked in read"), [300]);
        assert_eq!(figures(&output, "OS threads, whole process"), [processors + 2]);
        assert!(output.contains("300 of 300 replies were right"), "{output}");
    }
}

#[test]
fn a_low_hard_limit_is_explained_and_both_remedies_work() {
    let message = refusal(&mut shell("parked_connections", r#"ulimit -n 100 && "$0" --connections 200"#));
    assert!(message.contains("200 connections need") && message.contains("hard limit is 100"), "{message}");
    let after = |text: &str| message.split(text).nth(1).unwrap().lines().next().unwrap();
    for (limit, connections) in [(after("--nofile="), "200"), ("100", after("--connections "))] {
        success(&mut shell("parked_connections", &format!(r#"ulimit -n {limit} && "$0" -c {connections}"#)));
    }
}

#[test]
fn threads_grow_only_for_calls_that_hold_one() {
    let line = r#""$0" --tasks 12 --wait 300 --cap 11 --keep-alive 20 --processors 1"#;
    let output = success(&mut shell("thread_growth", line));
    for (way, peak) in [
        ("greenroom::sleep", 2..=3),
        ("blocking nanosleep", 12..=15),
        ("bare nanosleep", 12..=15),
        ("slow file read", 12..=15),
        ("blocking, cap 11", 6..=11),
    ] {
        let [seen, after] = figures(&output, way)[..] else { panic!("{way} in {output}") };
        assert!(peak.contains(&seen) && after == 2, "{way} in {output}");
    }
    assert!(output.contains('█'), "{output}");
}

#[test]
fn bad_options_and_settings_are_named() {
    for (name, line, named) in [
        ("parked_connections", r#""$0" --connections 0"#, "--connections"),
        ("parked_connections", r#""$0" -c 1 --processors 0"#, "processors is 0"),
        ("parked_connections", r#"GREENROOM_PROCESSORS=abc "$0" -c 1"#, "GREENROOM_PROCESSORS"),
        ("parked_connections", r#""$0" -c 1 --stack-kib 1"#, "stack_size is 1024"),
        ("thread_growth", r#""$0" --cap 3"#, "--cap"),
        ("thread_growth", r#""$0" --wait soon"#, "--wait"),
        ("thread_growth", r#"GREENROOM_PROCESSORS=abc "$0""#, "GREENROOM_PROCESSORS"),
    ] {
        let message = refusal(&mut shell(name, line));
        assert!(message.contains(named), "{line}: {message}");
    }
}

#[test]
fn help_lists_the_sizes() {
    assert!(success(&mut shell("parked_connections", r#""$0" --help"#)).contains("--connections"));
    assert!(success(&mut shell("thread_growth", r#""$0" --help"#)).contains("--keep-alive"));
}

#[test]
fn parked_connections_runs_under_every_diagnostic_and_into_head() {
    support::assert_runs_under_diagnostics_and_into_head("parked_connections", "--connections 100");
}

#[test]
fn thread_growth_runs_under_every_diagnostic_and_into_head() {
    support::assert_runs_under_diagnostics_and_into_head(
        "thread_growth",
        "--tasks 6 --wait 300 --cap 11 --keep-alive 20 --processors 1",
    );
}
