//! Keeps a server and its load on different cores.

use std::thread;

#[derive(Clone, Copy)]
pub enum Side {
    Server,
    Client,
}

/// Runs `work` on a thread pinned to that side's core. A process that it starts stays there too.
pub fn pinned<T: Send>(side: Side, work: impl FnOnce() -> T + Send) -> T {
    let cores = core_affinity::get_core_ids().expect("the affinity mask is readable");
    // Neighbours, because Linux on x86 usually numbers a core's second thread far from its first.
    let core = cores[side as usize % cores.len()];
    thread::scope(|scope| {
        let thread = scope.spawn(|| {
            assert!(core_affinity::set_for_current(core), "cannot pin to {core:?}");
            work()
        });
        thread.join().unwrap()
    })
}
