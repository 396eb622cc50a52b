//! A bad setting gives an error that names it, and says what is allowed.

mod support;

use greenroom::runtime::Builder;
use greenroom::{Runtime, task};
use std::io::{self, ErrorKind};
use std::time::Duration;
use support::parking::panic_message;
use support::{bounded, child_output};

#[track_caller]
fn assert_refused<T>(outcome: io::Result<T>, expected: &str) {
    let error = outcome.err().expect("it was accepted");
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().starts_with(expected), "{error}");
}

/// Runs `body` in a child process for each value of `variable`, and gives it that value.
fn with_each(variable: &str, values: &[&str], body: impl Fn(&str)) {
    for value in values {
        let configure = |child: &mut std::process::Command| {
            child.env_remove("GREENROOM_PROCESSORS").env_remove("GREENROOM_MAX_THREADS").env(variable, value);
        };
        let Some(output) = child_output(configure, || body(&std::env::var(variable).unwrap())) else {
            return;
        };
        assert!(output.status.success(), "{value:?}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn values_out_of_range_are_named_with_their_range() {
    let one = || Runtime::builder().processors(1);
    for (builder, expected) in [
        (one().processors(0), "processors is 0, but must be a whole number from 1 to 4096"),
        (one().processors(4097), "processors is 4097, but must be a whole number from 1 to 4096"),
        (
            one().processors(4).max_threads(9),
            "max_threads is 9, but must be a whole number from 10 (4 for processors",
        ),
        (one().max_threads(0), "max_threads is 0, but must be a whole number from 7"),
        (one().max_threads(usize::MAX), "max_threads is 18446744073709551615, but"),
        (one().stack_size(100), "stack_size is 100, but must be a whole number from 32768 bytes"),
        (one().stack_size(usize::MAX), "stack_size is 18446744073709551615, but"),
        (one().max_blocking_calls(0), "max_blocking_calls is 0, but must be a whole number from 1"),
        (one().max_file_calls(0), "max_file_calls is 0"),
        (one().max_lookups(0), "max_lookups is 0"),
        (one().max_compute_calls(0), "max_compute_calls is 0"),
    ] {
        assert_refused(builder.build(), expected);
    }
}

#[test]
fn a_tasks_own_stack_size_is_checked() {
    for size in [0, 32 * 1024 - 1, usize::MAX] {
        assert_refused(
            task::Builder::new().stack_size(size).spawn(|| ()),
            &format!("stack_size is {size}, but"),
        );
    }
}

#[test]
fn the_ends_of_each_range_work() {
    let ends: [fn(Builder) -> Builder; 7] = [
        |builder| builder.max_threads(7),
        |builder| builder.max_threads(1 << 22),
        |builder| builder.stack_size(32 << 10),
        |builder| builder.stack_size(100_001),
        |builder| builder.stack_size(1 << 30),
        |builder| builder.thread_keep_alive(Duration::ZERO),
        |builder| builder.thread_keep_alive(Duration::MAX),
    ];
    for end in ends {
        bounded(move || {
            let runtime = end(Runtime::builder().processors(1)).build().unwrap();
            let nap = || greenroom::blocking(|| std::thread::sleep(support::millis(5)));
            runtime.spawn(nap).join().unwrap();
            support::crowd::assert_serves(&runtime);
        });
    }
}

#[test]
fn limits_on_calls_show_in_the_stats() {
    let builder = Runtime::builder().processors(2).max_threads(100);
    let stats = builder
        .max_blocking_calls(3)
        .max_file_calls(4)
        .max_lookups(5)
        .max_compute_calls(6)
        .build()
        .unwrap()
        .stats();
    assert_eq!(
        [stats.blocking, stats.files, stats.lookups, stats.compute].map(|calls| calls.limit),
        [3, 4, 5, 2]
    );
}

#[test]
fn a_bad_variable_is_named_wherever_a_runtime_starts() {
    with_each(
        "GREENROOM_PROCESSORS",
        &["abc", "0", "-1", "1.5", "1,5", "99999999999999999999999"],
        |value| {
            let expected =
                format!("GREENROOM_PROCESSORS is {value:?}, but must be a whole number from 1 to 4096");
            assert_refused(Runtime::new(), &expected);
            assert_refused(task::Builder::new().spawn(|| ()), &expected);
            assert!(panic_message(|| greenroom::spawn(|| ())).contains(&expected));
            assert_eq!(Runtime::builder().processors(3).build().unwrap().stats().processors, 3);
        },
    );
}

#[test]
fn a_cap_from_the_environment_may_be_padded_quoted_or_grouped() {
    with_each("GREENROOM_MAX_THREADS", &["2000", " 2000\r\n", "\"2000\"", "2_000", "2,000"], |_| {
        assert_eq!(greenroom::stats().threads.max, 2000);
    });
}

#[test]
fn an_empty_variable_counts_as_unset() {
    with_each("GREENROOM_MAX_THREADS", &["", " "], |_| assert_eq!(greenroom::stats().threads.max, 10_000));
}

#[test]
fn the_default_processor_count_shrinks_to_fit_a_small_cap() {
    with_each("GREENROOM_MAX_THREADS", &["7"], |_| {
        assert_eq!(greenroom::stats().processors, 1);
        assert_refused(Runtime::builder().processors(2).build(), "GREENROOM_MAX_THREADS is \"7\", but");
    });
}

#[test]
fn the_processor_count_comes_from_the_environment() {
    with_each("GREENROOM_PROCESSORS", &["1", "5"], |value| {
        assert_eq!(greenroom::stats().processors.to_string(), value);
    });
}
