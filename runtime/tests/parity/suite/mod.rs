//! The cases. They take `fs`, `io`, `net` and the rest from whichever module includes them.

mod datagrams;
mod files;
mod pipes;
mod processes;
mod streams;

use super::{fs, io, net, process, run, thread, unix, unix_fs};
