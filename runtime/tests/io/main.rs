//! Sockets, special files, the standard streams, child processes and signals.

#[path = "../support/mod.rs"]
mod support;
#[path = "../parity/terminal.rs"]
mod terminal;

mod children;
mod descriptors;
mod readiness;
mod signals;
mod special_files;
mod stdio;
mod tcp;
