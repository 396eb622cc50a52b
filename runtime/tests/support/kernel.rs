//! Asking the kernel about this process, and lowering its limits. Most of it needs a child process.

use super::{eventually, millis, process_status};
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};
use std::{fs, io, mem, thread};

/// The OS thread that the caller is on at this moment.
pub fn kernel_thread() -> libc::c_long {
    // SAFETY: the call takes no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) }
}

pub fn threads() -> usize {
    process_status("Threads")
}

/// What `RLIMIT_NPROC` counts.
pub fn threads_of_this_user() -> usize {
    let statuses = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok());
    let number = |status: &str, field: &str| {
        status.split_once(field)?.1.split_whitespace().next()?.parse::<usize>().ok()
    };
    let statuses = statuses.filter_map(|entry| fs::read_to_string(entry.path().join("status")).ok());
    let own = statuses.filter(|status| number(status, "Uid:") == Some(process_status("Uid")));
    own.filter_map(|status| number(&status, "Threads:")).sum()
}

/// The most threads that the process is seen to have until `done`.
pub fn peak_threads_until(mut done: impl FnMut() -> bool) -> usize {
    let mut peak = threads();
    while !done() {
        peak = peak.max(threads());
        thread::sleep(millis(1) / 10);
    }
    peak
}

/// Resident memory and page tables, in bytes.
pub fn memory() -> usize {
    (process_status("VmRSS") + process_status("VmPTE")) * 1024
}

/// Waits for a third of a second in which no other thread runs at all.
#[track_caller]
pub fn assert_goes_quiet() {
    assert_goes_quiet_despite(|| ());
}

/// As `assert_goes_quiet`, with `stimulus` in that time.
#[track_caller]
pub fn assert_goes_quiet_despite(mut stimulus: impl FnMut()) {
    let own = kernel_thread().to_string();
    let activity = || -> Vec<String> {
        let others =
            fs::read_dir("/proc/self/task").unwrap().flatten().filter(|entry| entry.file_name() != *own);
        let statuses = others.filter_map(|entry| fs::read_to_string(entry.path().join("status")).ok());
        let tells = |line: &&str| line.starts_with("State") || line.contains("ctxt_switches");
        statuses.map(|status| status.lines().filter(tells).collect()).collect()
    };
    eventually("the process goes quiet", || {
        let before = activity();
        stimulus();
        thread::sleep(millis(333));
        activity() == before && !before.iter().any(|thread| thread.contains("running"))
    });
}

/// Runs `f` under a lower soft limit.
pub fn with_limit<T>(resource: impl Into<i64>, soft: usize, f: impl FnOnce() -> T) -> T {
    // C libraries disagree on its type.
    let resource = resource.into() as _;
    // SAFETY: the limit is a live value.
    let set = |limit: libc::rlimit| assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
    let mut before = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `before` is a live local.
    assert_eq!(unsafe { libc::getrlimit(resource, &mut before) }, 0);
    set(libc::rlimit { rlim_cur: soft as libc::rlim_t, ..before });
    let result = f();
    set(before);
    result
}

/// Makes this thread, and those that it starts, see a kernel from before `MADV_GUARD_INSTALL`.
pub fn refuse_guard_advice() {
    const MADV_GUARD_INSTALL: u32 = 102;
    filter_call(libc::SYS_madvise, 2, MADV_GUARD_INSTALL, libc::SECCOMP_RET_ERRNO | libc::EINVAL as u32);
}

/// Has `verdict` passed on each `call` of this thread, and those that it starts, whose `argument` is `value`.
pub fn filter_call(call: libc::c_long, argument: usize, value: u32, verdict: u32) {
    install_filter(&mut [
        load(mem::offset_of!(seccomp_data, nr)),
        step(BPF_JMP | BPF_JEQ, call as u32, 3),
        load(mem::offset_of!(seccomp_data, args) + argument * size_of::<u64>()),
        step(BPF_JMP | BPF_JEQ, value, 1),
        step(BPF_RET, verdict, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ]);
}

/// Kills the process for any other call of this thread, and those that it starts.
pub fn allow_only(calls: &[libc::c_long]) {
    let allow = |&call| [step(BPF_JMP | BPF_JEQ, call as u32, 1), step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0)];
    let mut steps = vec![load(mem::offset_of!(seccomp_data, nr))];
    steps.extend(calls.iter().flat_map(allow).chain([step(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0)]));
    install_filter(&mut steps);
}

/// A jump skips so many steps if its test fails.
fn step(code: u32, k: u32, skip: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: skip, k }
}

fn load(offset: usize) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0)
}

fn install_filter(steps: &mut [sock_filter]) {
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: `program` points to `len` live steps.
    let installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &program) == 0
    };
    assert!(installed, "cannot install the filter: {}", io::Error::last_os_error());
}
