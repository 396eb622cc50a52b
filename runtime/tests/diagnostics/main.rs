//! What the runtime says about itself: dumps, stall reports, open descriptors and bad settings.

#[path = "../support/mod.rs"]
mod support;

mod diagnostics;
mod open_descriptors;
mod settings;
mod stalls;
