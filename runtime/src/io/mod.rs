//! Input and output, with the API of [`std::io`]. What never waits is std's own.

mod census;
mod duplex;
mod evented;
mod file_call;
mod input;
pub(crate) mod macros;
mod origin;
mod patience;
pub(crate) mod pipe;
mod pollable;
mod sharing;
mod stdin;
mod stdout;
mod watch;

pub use census::{DescriptorGroup, DescriptorKind, OpenDescriptors, open_descriptors};
pub use duplex::{Duplex, copy_bidirectional};
pub use pipe::{PipeReader, PipeWriter, pipe};
pub use pollable::Pollable;
pub use std::io::*;
pub use stdin::{Stdin, StdinLock, stdin};
pub use stdout::{Stderr, StderrLock, Stdout, StdoutLock, stderr, stdout};
pub use watch::readable;

pub(crate) use duplex::both;
pub(crate) use evented::Evented;
pub(crate) use file_call::file_call;
pub(crate) use origin::{Origin, Site};
pub(crate) use patience::{Patience, can_only_block, retry_with_pauses, would_block};
pub(crate) use sharing::Assurance;
pub(crate) use stdin::not_utf8;
pub(crate) use watch::readable_part;
