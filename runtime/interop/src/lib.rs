//! What the tests need outside their own programs: a workload for allocators, and a plugin.

pub mod allocating;
mod plugin;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/libraries.md")]
struct Manual;
