//! Input and output, with the API of [`std::io`]. What never waits is std's own.

mod duplex;
mod evented;
pub(crate) mod macros;
mod origin;
pub(crate) mod pipe;
mod watch;

pub use duplex::{Duplex, copy_bidirectional};
pub use pipe::{PipeReader, PipeWriter, pipe};
pub use std::io::*;
pub use watch::readable;

pub(crate) use evented::{Evented, Patience};
pub(crate) use origin::{Origin, Site};
pub(crate) use watch::readable_part;
