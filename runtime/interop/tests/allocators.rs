//! What 10,000 allocating tasks cost under each allocator. `--nocapture` shows the figures.

use std::process::Command;

fn bytes_per_task(program: &str, tasks: usize) -> f64 {
    let output = Command::new(program).arg(tasks.to_string()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
}

fn compare_with_glibc(name: &str, bare: &str, wrapped: &str) {
    let glibc = bytes_per_task(env!("CARGO_BIN_EXE_glibc"), 10_000);
    // Without the wrapper, that many tasks could take gigabytes.
    let (bare, wrapped) = (bytes_per_task(bare, 500), bytes_per_task(wrapped, 10_000));
    println!("bytes for each task: glibc {glibc}, {name} {bare}, PerWorker({name}) {wrapped}");
    assert!(wrapped <= 1.3 * glibc);
    assert!(bare > 1.3 * glibc, "{name} no longer needs the wrapper");
}

#[test]
fn wrapped_mimalloc_needs_about_as_much_memory_as_glibc() {
    compare_with_glibc(
        "mimalloc",
        env!("CARGO_BIN_EXE_mimalloc_bare"),
        env!("CARGO_BIN_EXE_mimalloc_wrapped"),
    );
}

#[test]
fn wrapped_jemalloc_needs_about_as_much_memory_as_glibc() {
    compare_with_glibc(
        "jemalloc",
        env!("CARGO_BIN_EXE_jemalloc_bare"),
        env!("CARGO_BIN_EXE_jemalloc_wrapped"),
    );
}
