//! What the test programs share. Time limits here only turn a hang into a failure.

#![allow(dead_code, unused_imports, reason = "each test program uses a different part")]

pub mod crowd;
pub mod kernel;
pub mod mix;
pub mod parking;
pub mod platform;

use greenroom::Runtime;
use std::hint::black_box;
use std::process::{Command, Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, fs, panic, thread};

pub const TIME_LIMIT: Duration = Duration::from_secs(60);
const CHILD_MARK: &str = "GREENROOM_TEST_CHILD";

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn runtime(processors: usize) -> Runtime {
    Runtime::builder().processors(processors).build().unwrap()
}

/// Runs `test` on a plain thread, and fails if it hangs.
pub fn bounded<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _running = running;
        test()
    });
    assert_ne!(ended.recv_timeout(TIME_LIMIT), Err(RecvTimeoutError::Timeout), "the test hangs");
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Runs `test` as the main task of a runtime of its own, and fails if it hangs.
pub fn in_task<T: Send + 'static>(processors: usize, test: impl FnOnce() -> T + Send + 'static) -> T {
    bounded(move || runtime(processors).block_on(test))
}

/// Waits, as a task or as a thread, until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIME_LIMIT / 2;
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        greenroom::sleep(millis(1));
    }
}

/// Runs the calling test again, alone in a child process that `configure` may adjust. There it runs
/// `body` and returns `None`; here it returns what the child did.
pub fn child_output(configure: impl FnOnce(&mut Command), body: impl FnOnce()) -> Option<Output> {
    if env::var_os(CHILD_MARK).is_some() {
        restart_child_time_limit();
        body();
        return None;
    }
    let mut command = platform::this_program();
    let name = thread::current().name().expect("call this from the test's own thread").to_owned();
    command
        .args([&name, "--exact", "--nocapture", "--include-ignored"])
        .env(CHILD_MARK, "1")
        .stdin(Stdio::null());
    if platform::has_thread_per_task() {
        // Asked for, the fallback is not announced on standard error, which some tests read.
        command.env("GREENROOM_THREAD_PER_TASK", "1");
    }
    configure(&mut command);
    let output = command.output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("running 1 test"),
        "the child ran no test: {output:?}"
    );
    let stderr = String::from_utf8_lossy(&output.stderr);
    stderr
        .lines()
        .filter(|line| line.contains(platform::DOES_NOT_APPLY))
        .for_each(platform::print_uncaptured);
    Some(output)
}

/// A signal ends a child process that hangs.
pub fn restart_child_time_limit() {
    // SAFETY: the call takes no pointers.
    unsafe { libc::alarm(2 * TIME_LIMIT.as_secs() as u32) };
}

/// Runs `body` alone in a child process, which must pass. Here it returns the child's standard error.
pub fn isolated(body: impl FnOnce()) -> Option<String> {
    let output = child_output(|_| (), body)?;
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "the child ended with {}:\n{stderr}", output.status);
    Some(stderr)
}

/// A number from `/proc/self/status`, such as `Threads` or `VmRSS` (in KiB).
pub fn process_status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn overflow_the_stack(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(overflow_the_stack(depth + 1)) + 1 }
}

/// Calls `f` with `bytes` more of the stack in use, all of them touched.
#[inline(never)]
pub fn with_stack_in_use<T>(bytes: usize, f: impl FnOnce() -> T) -> T {
    fn descend<T>(floor: usize, f: impl FnOnce() -> T) -> T {
        let frame = [1_u8; 2048];
        let result = if black_box(&frame).as_ptr().addr() <= floor { f() } else { descend(floor, f) };
        black_box(&frame);
        result
    }
    descend((&raw const bytes).addr() - bytes, f)
}

pub fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Counts how many of its guards have been dropped.
#[derive(Clone, Default)]
pub struct Drops(Arc<AtomicUsize>);

#[derive(Debug)]
pub struct DropGuard(Arc<AtomicUsize>);

impl Drops {
    pub fn guard(&self) -> DropGuard {
        DropGuard(Arc::clone(&self.0))
    }

    pub fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Drop for DropGuard {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Bytes in which a lost or repeated run shows.
pub fn pattern(length: usize) -> Vec<u8> {
    let cycle = Vec::from_iter(0..251);
    let mut bytes = cycle.repeat(length.div_ceil(cycle.len()));
    bytes.truncate(length);
    bytes
}

/// Makes a named pipe in `folder`.
pub fn fifo(folder: &std::path::Path) -> std::path::PathBuf {
    let path = folder.join("fifo");
    let name = std::ffi::CString::new(path.to_str().unwrap()).unwrap();
    // SAFETY: `name` is a live C string.
    assert_eq!(unsafe { libc::mkfifo(name.as_ptr(), 0o600) }, 0);
    path
}

pub fn is_nonblocking(fd: &impl std::os::fd::AsFd) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe {
        libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&fd.as_fd()), libc::F_GETFL) & libc::O_NONBLOCK != 0
    }
}

/// Lowers the limit on descriptors, and opens files until it is reached. For an isolated test.
pub fn exhaust_descriptors(limit: u64) -> Vec<fs::File> {
    let limits = libc::rlimit { rlim_cur: limit, rlim_max: limit };
    // SAFETY: `limits` is a live local.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limits) }, 0);
    std::iter::from_fn(|| fs::File::open("/dev/null").ok()).collect()
}
