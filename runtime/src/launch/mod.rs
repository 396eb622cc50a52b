//! Starting a runtime, and finding the one that a caller should use.

mod default;
mod setting;
mod settings;
mod start;

pub(crate) use default::{running, with_executor};
pub(crate) use setting::check_stack_size;
pub(crate) use settings::Settings;
pub(crate) use start::start;
