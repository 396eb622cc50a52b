//! What each platform must get: identities or a thread for each task, and guarded stacks.

use crate::support;

use greenroom::{Runtime, task};
use std::env;
use std::os::unix::process::ExitStatusExt;
use support::*;

#[test]
#[ignore = "needs .ci/matrix to name a platform"]
fn a_child_process_is_on_the_platform_that_the_matrix_names() {
    let expected = env::var("GREENROOM_TEST_PLATFORM").expect("GREENROOM_TEST_PLATFORM names no platform");
    isolated(|| {
        let tasks = if runtime(1).stats().thread_per_task { "threads" } else { "identities" };
        assert_eq!(format!("{}, {tasks}", platform::name()), expected);
    });
}

#[test]
fn identities_are_used_where_supported_and_their_absence_is_said_once() {
    assert_eq!(
        cfg!(thread_per_task),
        platform::has_thread_per_task(),
        "build the tests with `--cfg thread_per_task` if and only if tasks get threads; see docs/platforms.md"
    );
    let supported = platform::supports_identities();
    let Some(stderr) = isolated(|| {
        for _ in 0..2 {
            let runtime = Runtime::builder().thread_per_task(false).build().unwrap();
            assert_eq!(runtime.stats().thread_per_task, !supported);
            assert_eq!(runtime.spawn(|| 7).join().unwrap(), 7);
        }
    }) else {
        return;
    };
    assert_eq!(stderr.matches("an OS thread of its own").count(), usize::from(!supported), "{stderr}");
}

#[test]
fn the_smallest_stack_works_and_is_guarded() {
    let body = || {
        in_task(1, || {
            let small = || task::Builder::new().name("small".to_owned()).stack_size(32 << 10);
            small().spawn(|| greenroom::sleep(millis(1))).unwrap().join().unwrap();
            eprintln!("it works");
            drop(small().spawn(|| overflow_the_stack(0)).unwrap().join());
        })
    };
    let Some(output) = child_output(|_| (), body) else { return };
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output:?}");
    assert!(stderr.contains("it works") && stderr.contains("\"small\""), "{stderr}");
}
