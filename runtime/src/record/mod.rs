//! What is known of a task, whichever executor runs it: its closure and result, whether it is parked, and
//! what it writes down for the diagnostics to read.

mod lag;
mod park_state;
mod status;
mod task;
pub(crate) mod trace;

pub use lag::Histogram;
pub(crate) use park_state::{ParkState, Woken};
pub(crate) use status::{Awaited, Cause, Parking, Stamp, Status};
pub use task::ShutDown;
pub(crate) use task::{
    Claim, CleanUp, Fate, Options, Outcome, Signal, Site, TASK_CALLER, TaskRecord, contain_panic,
};
