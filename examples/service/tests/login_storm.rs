//! The example checks order and progress itself. Its timings are not looked at.

#[path = "../../tests/support/mod.rs"]
mod support;

use support::{refusal, shell, success};

#[test]
fn every_probe_overtakes_hashes_large_reads_and_a_full_cap() {
    let output = success(&mut shell("login_storm", r#"timeout 120 "$0" --samples 30 --max-threads 16"#));
    for load in ["9 password hashes", "4 reads of a 64 MB file", "16 blocking calls"] {
        assert!(output.contains(&format!("ok  every probe overtook {load}")), "{output}");
    }
    for probe in ["1 KB file read", "localhost look-up", "1 KB gzip", "loopback request"] {
        assert_eq!(output.matches(probe).count(), 3, "{output}");
    }
}

#[test]
fn bad_options_are_named() {
    assert!(refusal(&mut shell("login_storm", r#""$0" --samples 0"#)).contains("--samples"));
    assert!(refusal(&mut shell("login_storm", r#""$0" --max-threads 2"#)).contains("max_threads is 2"));
}

#[test]
fn it_runs_under_every_diagnostic_and_into_head() {
    support::assert_runs_under_diagnostics_and_into_head("login_storm", "--samples 30 --max-threads 16");
}
