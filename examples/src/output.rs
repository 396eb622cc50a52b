//! Printing that survives a reader who has left, as `head` does.

use std::io::{self, ErrorKind, Write};
use std::{fmt, process};

/// As `println!`, which would panic on a closed pipe. The example runs on unheard, so that it still
/// cleans up, and its exit status still says whether its claims held.
#[macro_export]
macro_rules! say {
    ($($format:tt)+) => { $crate::print_line(format_args!($($format)+)) };
}

#[doc(hidden)]
pub fn print_line(line: fmt::Arguments<'_>) {
    if let Err(error) = writeln!(io::stdout(), "{line}")
        && error.kind() != ErrorKind::BrokenPipe
    {
        complain(format_args!("cannot print: {error}"));
        process::exit(1);
    }
}

/// Prints an error. If that fails, there is nowhere left to say so.
pub fn complain(error: impl fmt::Display) {
    _ = writeln!(io::stderr(), "error: {error}");
}
