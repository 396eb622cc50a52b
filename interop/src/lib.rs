//! What the tests need outside their own programs: a workload for allocators, and a plugin.

pub mod allocating;
mod plugin;
