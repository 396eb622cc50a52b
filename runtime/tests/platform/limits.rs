//! When the OS refuses something, or a task runs off its stack.

use crate::support;

use greenroom::{Runtime, Stats, blocking, task};
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::{fs, hint, thread};
use support::crowd::*;
use support::kernel::{refuse_guard_advice, with_limit};
use support::{child_output, eventually, isolated, millis, open_descriptors, process_status, runtime};

/// Runs `f` with too little address space left for a thread or a slab of stacks.
fn without_address_space<T>(f: impl FnOnce() -> T) -> T {
    with_limit(libc::RLIMIT_AS, (process_status("VmSize") + 512) * 1024, f)
}

#[track_caller]
fn assert_reported_once(stderr: Option<String>, consequence: &str, cause: &str) {
    let Some(stderr) = stderr else { return };
    let reports: Vec<_> = stderr.lines().filter(|line| line.contains(consequence)).collect();
    assert!(matches!(reports[..], [report] if report.contains(cause)), "{stderr}");
}

/// Runs `body` in a child process, which must die of `signal`. Returns its standard error.
fn crash(signal: i32, body: impl FnOnce()) -> Option<String> {
    let output = child_output(|_| (), || with_limit(libc::RLIMIT_CORE, 0, body))?;
    assert_eq!(output.status.signal(), Some(signal), "{output:?}");
    Some(String::from_utf8_lossy(&output.stderr).into_owned())
}

fn recurse(depth: u64) -> u64 {
    let frame = hint::black_box([depth; 16]);
    if frame[0] == u64::MAX { 0 } else { hint::black_box(recurse(depth + 1)) + frame[1] }
}

fn assert_overflow_names_the_task(prepare: fn(), overflow: fn() -> u64) {
    assert_overflow_is_cured_by("task::Builder::stack_size", prepare, overflow);
}

fn assert_overflow_is_cured_by(cure: &str, prepare: fn(), overflow: fn() -> u64) {
    let stderr = crash(libc::SIGABRT, || {
        prepare();
        let runtime = runtime(1);
        let _neighbours = park_many(&runtime, 3);
        _ = runtime.block_on(|| task::Builder::new().name("parser".into()).spawn(overflow).unwrap().join());
    });
    let site = format!("\"parser\" (spawned at {}", file!());
    assert_reported_once(stderr.clone(), "stack overflow in task", &site);
    assert_reported_once(stderr, "2048 KiB", cure);
}

#[test]
fn a_stack_overflow_names_the_task() {
    assert_overflow_names_the_task(|| (), || recurse(0));
}

#[test]
fn a_stack_overflow_names_the_task_on_an_older_kernel() {
    assert_overflow_names_the_task(refuse_guard_advice, || recurse(0));
}

#[test]
fn a_stack_overflow_inside_blocking_names_the_task() {
    assert_overflow_names_the_task(|| (), || blocking(|| recurse(0)));
}

#[test]
fn a_stack_overflow_inside_as_os_thread_names_the_task() {
    let has_own_thread = support::platform::has_thread_per_task();
    let cure = if has_own_thread { "task::Builder::stack_size" } else { "runtime::Builder::stack_size" };
    assert_overflow_is_cured_by(cure, || (), || greenroom::as_os_thread(|| recurse(0)));
}

#[test]
fn one_frame_larger_than_the_stack_does_not_jump_the_guard() {
    assert_overflow_names_the_task(|| (), || hint::black_box(&[hint::black_box(1_u64); 300_000])[7]);
}

#[test]
fn a_large_frame_without_stack_probes_does_not_jump_the_guard() {
    // As C code does, whose frame begins at the end of the stack and is first touched 60 KB further on.
    fn step_over() -> u64 {
        let top = 0_u8;
        // SAFETY: the write ends the process.
        unsafe { (&raw const top).cast_mut().wrapping_sub((2 << 20) + 60_000).write_volatile(1) };
        0
    }
    assert_overflow_names_the_task(|| (), step_over);
}

#[test]
fn what_fits_a_threads_stack_fits_a_tasks() {
    let deep = || support::with_stack_in_use(1900 << 10, || 7);
    assert_eq!(thread::spawn(deep).join().unwrap(), 7);
    assert_eq!(runtime(1).spawn(deep).join().unwrap(), 7);
    assert_eq!(runtime(1).spawn(move || greenroom::as_os_thread(deep)).join().unwrap(), 7);
}

#[test]
fn a_plain_threads_overflow_still_gets_stds_report() {
    let stderr = crash(libc::SIGABRT, || {
        let _runtime = runtime(1);
        _ = thread::Builder::new().name("plain".into()).spawn(|| recurse(0)).unwrap().join();
    });
    assert_reported_once(stderr, "has overflowed its stack", "plain");
}

#[test]
fn another_fault_in_a_task_is_not_called_an_overflow() {
    let stderr = crash(libc::SIGSEGV, || {
        // SAFETY: the page is mapped for this alone, and the write to it ends the process.
        runtime(1).block_on(|| unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            libc::mmap(std::ptr::null_mut(), 1, libc::PROT_NONE, flags, -1, 0).cast::<u8>().write_volatile(1);
        });
    });
    assert!(stderr.is_none_or(|stderr| !stderr.contains("overflow")));
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn when_threads_are_refused_work_goes_on_and_growth_resumes_later() {
    let stderr = isolated(|| {
        let (runtime, latch) = (runtime(2), Latch::default());
        unpark_all(park_many(&runtime, 40));
        let threads = runtime.stats().threads.total;
        let held = without_address_space(|| {
            join_all(spawn_many(&runtime, 20, |_| blocking(|| thread::sleep(millis(2)))));
            let held = spawn_held(&runtime, 20, &latch, |latch| blocking(|| latch.block()));
            eventually("every worker is held", || runtime.stats().threads.blocked == threads - 1);
            thread::sleep(millis(20));
            assert_eq!(runtime.stats().threads.total, threads);
            held
        });
        eventually("growth resumes", || runtime.stats().blocking.running == 20);
        latch.open();
        join_all(held);
    });
    assert_reported_once(stderr, "going on with the threads that there are", "ulimit -v");
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn when_the_os_allows_fewer_threads_than_the_cap_the_processors_keep_theirs() {
    let stderr = isolated(|| {
        // Root is exempt from the limit, which counts all of a user's threads.
        // SAFETY: the calls take no pointers.
        unsafe { libc::setuid(0x7000_0000 + libc::getpid() as libc::uid_t) };
        let (runtime, latch) = (runtime(2), Latch::default());
        let held = with_limit(libc::RLIMIT_NPROC, support::kernel::threads_of_this_user() + 40, || {
            let held = spawn_held(&runtime, 300, &latch, |latch| blocking(|| latch.block()));
            eventually("admission shrinks", || runtime.stats().blocking.limit < 300);
            assert_serves(&runtime);
            assert!(runtime.block_on(|| greenroom::fs::metadata("/")).is_ok());
            let Stats { blocking, threads, .. } = runtime.stats();
            assert!(
                blocking.running >= 8 && blocking.running + 3 <= threads.total,
                "{blocking:?} {threads:?}"
            );
            held
        });
        eventually("growth resumes", || runtime.stats().blocking.running == 300);
        latch.open();
        join_all(held);
    });
    assert_reported_once(stderr, "going on with the threads that there are", "ulimit -u");
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn when_stacks_are_refused_tasks_wait_for_one_and_growth_resumes_later() {
    let stderr = isolated(|| {
        let runtime = runtime(2);
        assert_serves(&runtime);
        let parked = without_address_space(|| {
            let sleepers = spawn_many(&runtime, 300, |n| (greenroom::sleep(millis(5)), n));
            assert!(join_all(sleepers).into_iter().map(|((), n)| n).eq(0..300));
            let parked = spawn_many(&runtime, 300, |_| task::park());
            eventually("most have no stack", || runtime.stats().queues.stackless > 150);
            parked
        });
        await_parked(&runtime, 300);
        unpark_all(parked);
    });
    assert_reported_once(stderr, "out of stacks", "ulimit -v");
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn on_an_older_kernel_the_limit_on_mappings_is_named_and_loses_no_task() {
    let setting = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
    let mappings: usize = setting.trim().parse().unwrap();
    // Some distributions raise the limit beyond what a test should fill.
    let (count, reachable) = if mappings < 70_000 { (mappings / 2, true) } else { (1000, false) };
    let stderr = isolated(|| {
        refuse_guard_advice();
        let runtime = runtime(2);
        let tasks = spawn_many(&runtime, count, |_| task::park());
        eventually("each is parked or has no stack", || {
            let stats = runtime.stats();
            stats.tasks.parked > count * 3 / 4 && stats.tasks.parked + stats.queues.stackless == count
        });
        assert_eq!(unpark_all(tasks).len(), count);
        // Retiring so many stacks is slow, and is tested elsewhere.
        std::mem::forget(runtime);
    });
    assert_reported_once(stderr.filter(|_| reachable), "out of stacks", "vm.max_map_count");
}

#[test]
fn a_runtime_that_cannot_start_says_why_and_a_later_one_can() {
    isolated(|| {
        let build = || Runtime::builder().processors(2).build();
        let error = without_address_space(build).unwrap_err().to_string();
        assert!(error.contains("ulimit -v"), "{error}");
        let descriptors = open_descriptors();
        // The limit is on numbers, and inherited descriptors can have any. This leaves room for one.
        let error = with_limit(libc::RLIMIT_NOFILE, 4, build).unwrap_err().to_string();
        let cause = std::io::Error::from_raw_os_error(libc::EMFILE).to_string();
        assert!(error.contains("netpoller") && error.contains(&cause), "{error}");
        assert_eq!(open_descriptors(), descriptors);
        assert_serves(&build().unwrap());
    });
}

#[test]
fn blocked_tasks_are_handed_off_with_no_descriptor_left_to_read_proc() {
    isolated(|| {
        let runtime = runtime(1);
        let barrier = std::sync::Arc::new(std::sync::Barrier::new(4));
        let leaders = with_limit(libc::RLIMIT_NOFILE, 3, || {
            join_all(spawn_many(&runtime, 4, move |_| greenroom::as_os_thread(|| barrier.wait().is_leader())))
        });
        assert!(leaders.contains(&true));
    });
}

#[test]
fn raise_descriptor_limit_lifts_the_soft_limit() {
    isolated(|| {
        with_limit(libc::RLIMIT_NOFILE, 32, || {
            let open_many = || (0..64).map(|_| fs::File::open("/dev/null")).collect::<Result<Vec<_>, _>>();
            let descriptors = open_descriptors();
            assert!(open_many().is_err());
            assert!(greenroom::raise_descriptor_limit().unwrap() > 64);
            assert!(open_many().is_ok());
            assert_eq!(open_descriptors(), descriptors);
        });
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_monitor_whose_stderr_is_full_still_hands_off() {
    isolated(|| {
        let (_unread, mut full) = std::io::pipe().unwrap();
        let saved = std::io::stderr().as_fd().try_clone_to_owned().unwrap();
        // SAFETY: the calls take no pointers, and standard error stays open.
        let redirect = |to: BorrowedFd<'_>| assert_eq!(unsafe { libc::dup2(to.as_raw_fd(), 2) }, 2);
        // SAFETY: as above.
        let room = unsafe { libc::fcntl(full.as_raw_fd(), libc::F_GETPIPE_SZ) };
        full.write_all(&vec![0; room as usize]).unwrap();
        redirect(full.as_fd());
        let runtime = Runtime::builder().processors(1).sched_trace(millis(1)).build().unwrap();
        let latch = Latch::default();
        let mut tasks = spawn_held(&runtime, 3, &latch, Latch::block);
        let served = runtime.spawn(|| ()).wait_timeout(support::TIME_LIMIT);
        redirect(saved.as_fd());
        latch.open();
        assert!(served && tasks.iter_mut().all(|task| task.wait_timeout(support::TIME_LIMIT)));
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_runtime_and_its_diagnostics_run_under_systemds_usual_filter() {
    use libc::*;
    /// All are in systemd's `@system-service`, and none is in `@resources` or `@privileged`.
    #[rustfmt::skip]
    const CALLS: &[c_long] = &[
        SYS_accept4, SYS_bind, SYS_brk, SYS_clock_gettime, SYS_clock_nanosleep, SYS_clone, SYS_clone3, SYS_close,
        SYS_connect, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_wait, SYS_eventfd2, SYS_exit,
        SYS_exit_group, SYS_fcntl, SYS_fstat, SYS_futex, SYS_getcwd, SYS_getpeername, SYS_getpid, SYS_getpriority,
        SYS_getrandom, SYS_getrusage, SYS_getsockname, SYS_getsockopt, SYS_gettid, SYS_ioctl, SYS_listen, SYS_lseek,
        SYS_madvise, SYS_membarrier, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_nanosleep, SYS_newfstatat,
        SYS_open, SYS_openat, SYS_poll, SYS_ppoll, SYS_prctl, SYS_pread64, SYS_prlimit64, SYS_pwritev2, SYS_read,
        SYS_readlink, SYS_recvfrom, SYS_rseq, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn,
        SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler, SYS_sched_yield, SYS_sendto,
        SYS_set_robust_list, SYS_set_tid_address, SYS_setsockopt, SYS_shutdown, SYS_sigaltstack, SYS_socket, SYS_stat,
        SYS_statx, SYS_tgkill, SYS_timerfd_create, SYS_timerfd_settime, SYS_waitid, SYS_write,
    ];
    isolated(|| {
        support::kernel::allow_only(CALLS);
        let (runtime, latch) = (thrifty_runtime(2), Latch::default());
        let (parked, held) = (park_many(&runtime, 5), spawn_held(&runtime, 5, &latch, Latch::block));
        assert_serves(&runtime);
        let dump = runtime.dump();
        assert!(dump.resident_stack_bytes > 0 || dump.stats.thread_per_task);
        latch.open();
        join_all(held);
        unpark_all(parked);
        let idle = support::platform::idle_threads(2);
        eventually("all is given back", || {
            runtime.stats().stacks == 0 && runtime.stats().threads.total == idle
        });
        greenroom::spawn(|| ()).join().unwrap();
    });
}
