//! Ways to see into a runtime. They read what an executor and its tasks write down, and the runtime decides
//! nothing from them.

mod backtrace;
mod deadlock;
mod dump;
mod hooks;
mod observer;
mod stall;
mod stats;
mod timeline;
mod timeline_file;

pub(crate) use dump::dump;
pub use dump::{Dump, TaskSnapshot, TaskState};
pub use hooks::dump_on_sigquit;
pub(crate) use observer::observer;
pub(crate) use stall::StallHook;
pub use stall::{Stall, StallKind};
pub(crate) use stats::stats;
pub use stats::{QueueStats, SiteStats, Stats, ThreadStats};
pub use timeline::Timeline;
