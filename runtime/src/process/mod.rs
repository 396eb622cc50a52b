//! Child processes, with the API of [`std::process`].
//!
//! A task that waits for a child, or reads or writes its pipes, parks and obeys its deadline and
//! cancellation. So running children cost no threads.
//!
//! ```
//! use greenroom::process::Command;
//!
//! let output = greenroom::spawn(|| Command::new("echo").arg("hello").output()).join().unwrap()?;
//! assert_eq!(output.stdout, b"hello\n");
//! # std::io::Result::Ok(())
//! ```

mod child;
mod command;
mod search;
mod streams;

pub use child::{Child, ChildStderr, ChildStdin, ChildStdout};
pub use command::Command;
pub use std::os::unix::process::{ExitStatusExt, parent_id};
pub use std::process::{
    CommandArgs, CommandEnvs, ExitCode, ExitStatus, Output, Stdio, Termination, abort, exit, id,
};
