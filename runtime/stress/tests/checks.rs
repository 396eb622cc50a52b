//! Each of the stress program's checks can fail, and says so with the seed.

use std::process::Command;

/// The patience is short only where the check is one that waits it out.
fn report(sabotage: &str, patience: &str) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_greenroom-stress"))
        .args(["--seed=1", "--seconds=0", "--sabotage", sabotage, "--patience", patience])
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.code() == Some(1) && report.contains("--seed 1"), "{output:?}");
    report
}

#[test]
fn each_sabotage_is_caught_by_its_own_check() {
    let cases = [
        ("wake-up", "4", "the round hangs"),
        ("message", "60", "lost or repeated messages"),
        ("lock", "60", "a lock let two in"),
        ("identity", "60", "an identity is shared"),
        ("errno", "60", "an identity changed in a wait"),
        ("cap", "60", "the cap is passed"),
        ("drop", "4", "1 values not dropped exactly once"),
        ("thread", "4", "threads, over the limit"),
        ("descriptor", "4", "descriptors, over the limit"),
        ("heap", "4", "heap bytes, over the limit"),
        ("stack", "4", "resident bytes, over the limit"),
    ];
    let runs = cases.map(|(sabotage, patience, _)| std::thread::spawn(move || report(sabotage, patience)));
    for (run, (sabotage, _, expected)) in runs.into_iter().zip(cases) {
        let report = run.join().unwrap();
        assert!(report.contains(expected), "{sabotage}: {report}");
        assert!(sabotage != "wake-up" || report.contains("runtime/stress/src/round.rs"), "no dump: {report}");
    }
}
