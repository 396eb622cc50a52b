//! What the kernel keeps for each thread, and hands down to the threads that it starts.

use super::thread::KernelThread;
use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::{fs, mem, ptr};

const NAMESPACES: [&CStr; 7] = [
    c"/proc/thread-self/ns/cgroup",
    c"/proc/thread-self/ns/ipc",
    c"/proc/thread-self/ns/mnt",
    c"/proc/thread-self/ns/net",
    c"/proc/thread-self/ns/pid_for_children",
    c"/proc/thread-self/ns/time_for_children",
    c"/proc/thread-self/ns/uts",
];

/// The signals that a thread blocks, a bit for each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct SignalMask(pub u64);

impl SignalMask {
    pub(crate) fn current() -> Self {
        let mut mask = 0_u64;
        // SAFETY: the kernel writes as many bytes as it is told of.
        unsafe {
            libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, ptr::null::<u64>(), &mut mask, 8_usize)
        };
        Self(mask)
    }

    pub(crate) fn blocks(self, signal: libc::c_int) -> bool {
        self.0 >> (signal - 1) & 1 != 0
    }

    pub(crate) fn apply(self) {
        // SAFETY: the kernel reads as many bytes as it is told of.
        unsafe {
            libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &self.0, ptr::null::<u64>(), 8_usize)
        };
    }

    /// `None` unless it is sure to be the thread's own, and not one that a call such as `sigwait` has
    /// put there while it waits.
    fn of(thread: KernelThread) -> Option<Self> {
        let read = |file| fs::read_to_string(format!("/proc/self/task/{}/{file}", thread.0)).ok();
        let swapping = [
            libc::SYS_rt_sigtimedwait,
            libc::SYS_rt_sigsuspend,
            libc::SYS_pselect6,
            libc::SYS_ppoll,
            libc::SYS_epoll_pwait,
            libc::SYS_epoll_pwait2,
        ];
        let mask = || {
            u64::from_str_radix(read("status")?.split_once("SigBlk:")?.1.split_whitespace().next()?, 16).ok()
        };
        let (before, call, after) = (mask()?, read("syscall")?, mask()?);
        let swapped = call.split(' ').next()?.parse().is_ok_and(|number| swapping.contains(&number));
        (before == after && !swapped).then_some(Self(before))
    }
}

/// Where a thread may run, and how much.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Scheduling {
    /// Room for 8,192 CPUs, which is the kernel's own most.
    cpus: [u64; 128],
    policy: libc::c_long,
    real_time_priority: libc::c_int,
    nice: libc::c_int,
}

impl Scheduling {
    pub(crate) fn of(KernelThread(thread): KernelThread) -> Self {
        let (mut cpus, mut real_time_priority) = ([0; 128], 0);
        // SAFETY: each call writes no more than the local that it is given.
        unsafe {
            libc::syscall(libc::SYS_sched_getaffinity, thread, size_of_val(&cpus), &mut cpus);
            libc::syscall(libc::SYS_sched_getparam, thread, &mut real_time_priority);
            let policy = libc::syscall(libc::SYS_sched_getscheduler, thread);
            Self {
                cpus,
                policy,
                real_time_priority,
                nice: libc::getpriority(libc::PRIO_PROCESS, thread as _),
            }
        }
    }

    /// As far as the kernel allows: without privileges, a priority can only be lowered.
    fn apply(&self) {
        // SAFETY: each call only reads the field that it is given.
        unsafe {
            libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(&self.cpus), &self.cpus);
            libc::syscall(libc::SYS_sched_setscheduler, 0, self.policy, &self.real_time_priority);
            libc::syscall(libc::SYS_setpriority, libc::PRIO_PROCESS, 0, self.nice);
        }
    }
}

/// The calling thread's namespaces, by inode. Zero for one that the kernel lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Namespaces([u64; NAMESPACES.len()]);

impl Namespaces {
    /// `None` without `/proc`. It does not allocate.
    pub(crate) fn current() -> Option<Self> {
        // SAFETY: all zeroes is a valid `stat`, which is all that the call writes.
        let inodes = NAMESPACES.map(|path| unsafe {
            let mut status: libc::stat = mem::zeroed();
            libc::stat(path.as_ptr(), &mut status);
            status.st_ino as u64
        });
        inodes.iter().any(|&inode| inode != 0).then_some(Self(inodes))
    }
}

/// What it would take for a thread that the caller starts to be as if the main thread had.
pub(crate) struct MainThreadState {
    mask: Option<SignalMask>,
    scheduling: Option<Scheduling>,
    namespaces: Vec<String>,
}

impl MainThreadState {
    /// `None` if the caller is like the main thread already.
    pub(crate) fn if_different() -> Option<Self> {
        let (own, main) = (KernelThread::current(), KernelThread::main());
        let own_mask = SignalMask::current();
        // The main thread blocks everything for a moment whenever it starts a thread.
        let mask = (own_mask.0 != 0)
            .then(|| SignalMask::of(main))
            .flatten()
            .map(|main| SignalMask(main.0 & own_mask.0));
        let if_other = |own: &CStr| {
            let (own, main) = (own.to_str().ok()?, own.to_str().ok()?.replace("thread-self", "self"));
            (fs::read_link(own).ok()? != fs::read_link(&main).ok()?).then_some(main)
        };
        let state = Self {
            mask: mask.filter(|&mask| mask != own_mask),
            scheduling: Some(Scheduling::of(main)).filter(|&main| main != Scheduling::of(own)),
            namespaces: NAMESPACES.into_iter().filter_map(if_other).collect(),
        };
        (state.mask.is_some() || state.scheduling.is_some() || !state.namespaces.is_empty()).then_some(state)
    }

    /// Changes the calling thread, as far as the kernel allows.
    pub(crate) fn apply(&self) {
        self.mask.into_iter().for_each(SignalMask::apply);
        self.scheduling.iter().for_each(Scheduling::apply);
        let namespaces: Vec<_> = self.namespaces.iter().flat_map(fs::File::open).collect();
        for namespace in namespaces {
            // SAFETY: the call takes no pointers.
            unsafe { libc::syscall(libc::SYS_setns, namespace.as_raw_fd(), 0) };
        }
    }
}
