//! Why is it stuck, and where did the threads come from?
//!
//! | Question | In code | Without a rebuild |
//! |---|---|---|
//! | What is every task waiting for? | [`dump`], [`dump_on_sigquit`] | `GREENROOM_SIGQUIT=1`, then `Ctrl-\` |
//! | Is it deadlocked, or out of threads? | [`on_stall`](crate::runtime::Builder::on_stall) | A [`Stall`] goes to standard error |
//! | Which tasks hold threads? | [`Stats::unannounced`] | The end of a dump |
//! | How busy is the scheduler? | [`stats`](crate::stats) | `GREENROOM_SCHEDTRACE=1000` |
//! | What ran when? | [`Timeline`] | `GREENROOM_TRACE=file` |

pub use crate::executor::{CallStats, TaskStats};
pub use crate::inspect::{
    Dump, QueueStats, SiteStats, Stall, StallKind, Stats, TaskSnapshot, TaskState, ThreadStats, Timeline,
    dump_on_sigquit,
};
pub use crate::record::Histogram;

/// Lists every task of the caller's runtime, or else of the default one. As with [`stats`](crate::stats),
/// asking starts nothing.
///
/// It blocks the caller while it walks each parked task's stack, and the first call in a process
/// also reads the program's debug information. Other tasks run on.
///
/// ```
/// let sleeper = greenroom::spawn(|| greenroom::sleep(std::time::Duration::from_secs(60)));
/// let dump = greenroom::dump();
/// println!("{dump}");
/// ```
pub fn dump() -> Dump {
    crate::launch::running().map(|executor| crate::inspect::dump(&*executor)).unwrap_or_default()
}
