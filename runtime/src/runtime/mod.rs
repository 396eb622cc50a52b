//! A runtime, and the default one.

mod builder;
mod owner;

pub use builder::Builder;
pub use owner::{Handle, Runtime, ShutdownReport, stats};
