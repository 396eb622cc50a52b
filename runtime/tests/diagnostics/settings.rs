//! Defaults, the environment, and the errors that name a bad setting and say what is allowed.

use crate::support;

use greenroom::runtime::Builder;
use greenroom::{Runtime, task};
use std::hint::black_box;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, fs, ptr, thread};
use support::parking::panic_message;
use support::{bounded, child_output};

#[track_caller]
fn assert_refused<T>(outcome: io::Result<T>, expected: &str) {
    let error = outcome.err().expect("it was accepted");
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().starts_with(expected), "{error}");
}

const ON: &[&str] = &["1", "on", "True", "YES", "y", "enabled", "\"on\"\r\n"];
const OFF: &[&str] = &["0", "off", "False", "NO", "n", "disabled", "none", "'0' ", ""];

/// Runs `body` in a child process, in an empty folder and with only the settings that `configure` makes.
fn in_child(configure: impl FnOnce(&mut Command), body: impl FnOnce()) -> Option<()> {
    let folder = std::cell::LazyCell::new(|| tempfile::tempdir().unwrap());
    let configure = |child: &mut Command| {
        child.env_remove("GREENROOM_PROCESSORS").env_remove("GREENROOM_MAX_THREADS");
        configure(child.env_remove("RUST_MIN_STACK").current_dir(&*folder));
    };
    let output = child_output(configure, body)?;
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    Some(())
}

/// Runs `body` in a child process for each value of `variable`, and gives it that value.
fn with_each(variable: &str, values: &[&str], body: impl Fn(&str)) {
    values.iter().try_for_each(|value| {
        println!("{variable}={value:?}");
        in_child(|child| _ = child.env(variable, value), || body(&env::var(variable).unwrap()))
    });
}

fn default_stats() -> greenroom::Stats {
    Runtime::new().unwrap().stats()
}

/// Checks a setting as `Debug` shows it.
#[track_caller]
fn assert_set(builder: Builder, expected: &str) {
    let shown = format!("{:?}", builder.build().unwrap());
    assert!(shown.contains(expected), "no {expected:?} in {shown}");
}

fn files_written() -> Vec<String> {
    drop(Runtime::new().unwrap());
    fs::read_dir(".").unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
}

/// Goes `bytes` deep into the stack.
fn descend(bytes: usize) {
    fn down_to(floor: usize) {
        let frame = black_box([0_u8; 512]);
        if frame.as_ptr().addr() > floor {
            down_to(floor);
        }
        black_box(&frame);
    }
    down_to((&raw const bytes).addr() - bytes);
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
        assert_eq!(default_stats().threads.max, 2000);
    });
}

#[test]
fn an_empty_variable_counts_as_unset() {
    with_each("GREENROOM_MAX_THREADS", &["", " "], |_| assert_eq!(default_stats().threads.max, 10_000));
}

#[test]
fn the_default_processor_count_shrinks_to_fit_a_small_cap() {
    with_each("GREENROOM_MAX_THREADS", &["7"], |_| {
        assert_eq!(default_stats().processors, 1);
        assert_refused(Runtime::builder().processors(2).build(), "GREENROOM_MAX_THREADS is \"7\", but");
    });
}

#[test]
fn the_processor_count_comes_from_the_environment() {
    with_each("GREENROOM_PROCESSORS", &["1", "5"], |value| {
        assert_eq!(default_stats().processors.to_string(), value);
    });
}

#[test]
fn a_call_that_fits_a_threads_stack_fits_a_tasks() {
    with_each("RUST_MIN_STACK", &["", "8388608"], |value| {
        let depth = value.parse().unwrap_or(2 << 20) - (64 << 10);
        thread::spawn(move || descend(depth)).join().unwrap();
        greenroom::spawn(move || descend(depth)).join().unwrap();
    });
}

#[test]
fn rust_min_stack_is_read_as_std_reads_it_and_brought_into_range() {
    let sizes =
        [("", 2 << 20), ("8M", 2 << 20), ("100000", 100_000), ("0", 32 << 10), ("1073741825", 1 << 30)];
    // Set only once the test's own thread has its stack.
    with_each("ASKED", &sizes.map(|(asked, _)| asked), |value| {
        // SAFETY: no other thread is using the environment.
        unsafe { env::set_var("RUST_MIN_STACK", value) };
        let (_, size) = sizes.iter().find(|(asked, _)| *asked == value).unwrap();
        assert_set(Runtime::builder(), &format!("stack_size: {size},"));
        assert_set(Runtime::builder().stack_size(65_536), "stack_size: 65536,");
    });
}

#[test]
fn sigquit_takes_the_usual_words() {
    with_each("GREENROOM_SIGQUIT", &[ON, OFF].concat(), |value| {
        assert_set(Runtime::builder(), &format!("dump_on_sigquit: {}", ON.contains(&value)));
    });
}

#[test]
fn thread_per_task_takes_the_usual_words() {
    with_each("GREENROOM_THREAD_PER_TASK", &[ON, OFF].concat(), |value| {
        let expected = ON.contains(&value) || !support::platform::supports_identities();
        assert_set(Runtime::builder(), &format!("thread_per_task: {expected}"));
    });
}

#[test]
fn the_scheduler_trace_takes_the_usual_words_and_on_is_every_second() {
    with_each("GREENROOM_SCHEDTRACE", &[ON, OFF].concat(), |value| {
        let expected = match value.trim().trim_matches(['"', '\'']) {
            "1" => "sched_trace: Some(1ms)",
            _ if ON.contains(&value) => "sched_trace: Some(1s)",
            _ => "sched_trace: None",
        };
        assert_set(Runtime::builder(), expected);
    });
}

#[test]
fn the_scheduler_trace_takes_an_interval_with_or_without_its_unit() {
    with_each("GREENROOM_SCHEDTRACE", &["2000", "2,000", "2000ms", "2000 MS", "2s"], |_| {
        assert_set(Runtime::builder(), "sched_trace: Some(2s)");
    });
}

#[test]
fn a_timeline_that_is_switched_off_writes_no_file() {
    with_each("GREENROOM_TRACE", OFF, |_| assert_eq!(files_written(), [""; 0]));
}

#[test]
fn a_timeline_that_is_switched_on_is_named_for_its_process() {
    with_each("GREENROOM_TRACE", ON, |_| {
        assert_eq!(files_written(), [format!("greenroom-trace-{}.json", process::id())]);
    });
}

#[test]
fn any_other_word_is_the_timelines_path() {
    with_each("GREENROOM_TRACE", &["./off", "Timeline.json"], |path| {
        assert_eq!(files_written(), [path.trim_start_matches("./")]);
    });
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[test]
#[ignore = "needs root"]
fn a_set_user_id_program_ignores_every_variable() {
    let configure = |child: &mut Command| {
        for name in ["PROCESSORS", "MAX_THREADS", "THREAD_PER_TASK", "SIGQUIT", "SCHEDTRACE", "TRACE"] {
            child.env(format!("GREENROOM_{name}"), "nonsense");
        }
        // SAFETY: the call takes no pointers. It leaves the ids as a set-user-id file would.
        unsafe { child.pre_exec(|| check(libc::setreuid(65_534, 0))) };
    };
    in_child(configure, || assert_eq!(files_written(), [""; 0]));
}

#[test]
#[ignore = "needs root"]
fn a_cpu_quota_on_a_parent_cgroup_limits_the_processors() {
    // The child sees a made-up hierarchy, in a mount namespace of its own.
    let configure = |child: &mut Command| {
        let mount = |kind: &std::ffi::CStr, target: &std::ffi::CStr, flags| {
            // SAFETY: the strings are live, and end in a zero byte.
            check(unsafe { libc::mount(kind.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, ptr::null()) })
        };
        let isolate = move || {
            // SAFETY: the call takes no pointers.
            check(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
            mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE)?;
            mount(c"tmpfs", c"/sys/fs/cgroup", 0)?;
            mount(c"tmpfs", c"/proc", 0)
        };
        // SAFETY: the closure makes only system calls.
        unsafe { child.pre_exec(isolate) };
    };
    in_child(configure, || {
        for (path, text) in [
            ("/proc/self/cgroup", "0::/pod/service\n"),
            ("/proc/self/mountinfo", "1 1 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"),
            ("/sys/fs/cgroup/cgroup.controllers", "cpu\n"),
            ("/sys/fs/cgroup/pod/cgroup.controllers", "cpu\n"),
            ("/sys/fs/cgroup/pod/cpu.max", "100000 100000\n"),
            ("/sys/fs/cgroup/pod/service/cgroup.controllers", "cpu\n"),
            ("/sys/fs/cgroup/pod/service/cpu.max", "max 100000\n"),
        ] {
            fs::create_dir_all(path.rsplit_once('/').unwrap().0).unwrap();
            fs::write(path, text).unwrap();
        }
        assert_eq!(default_stats().processors, 1);
    });
}
