//! Starting a program.

use super::{Child, CommandArgs, CommandEnvs, ExitStatus, Output, Stdio};
use crate::fs;
use crate::io::macros::setters;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::panic::Location;
use std::path::Path;
use std::{fmt, io, process};

/// How to start a program, as [`std::process::Command`].
///
/// Only std can implement [`CommandExt`], so its safe methods are inherent here.
pub struct Command {
    inner: process::Command,
    /// Which of the three streams the caller has set. `output` has its own defaults for the rest.
    chosen: [bool; 3],
}

impl Command {
    /// A command that runs `program` with no arguments, and inherits all else.
    pub fn new<S: AsRef<OsStr>>(program: S) -> Self {
        process::Command::new(program).into()
    }

    setters! {
        /// Adds an argument.
        pub fn arg<S: AsRef<OsStr>>(argument: S);
        /// Adds arguments.
        pub fn args<I: IntoIterator<Item = S>, S: AsRef<OsStr>>(arguments: I);
        /// Sets the name that the program sees as its own.
        pub fn arg0<S: AsRef<OsStr>>(name: S);
        /// Sets an environment variable.
        pub fn env<K: AsRef<OsStr>, V: AsRef<OsStr>>(key: K, value: V);
        /// Sets environment variables.
        pub fn envs<I: IntoIterator<Item = (K, V)>, K: AsRef<OsStr>, V: AsRef<OsStr>>(variables: I);
        /// Leaves out an environment variable.
        pub fn env_remove<K: AsRef<OsStr>>(key: K);
        /// Leaves out every environment variable, those set so far too.
        pub fn env_clear();
        /// Sets the working directory.
        pub fn current_dir<P: AsRef<Path>>(directory: P);
        /// Sets the user.
        pub fn uid(id: u32);
        /// Sets the group.
        pub fn gid(id: u32);
        /// Sets the process group. Zero is a new one.
        pub fn process_group(group: i32);
    }

    /// Sets where standard input comes from.
    pub fn stdin<T: Into<Stdio>>(&mut self, source: T) -> &mut Self {
        self.choose(0, source.into())
    }

    /// Sets where standard output goes.
    pub fn stdout<T: Into<Stdio>>(&mut self, target: T) -> &mut Self {
        self.choose(1, target.into())
    }

    /// Sets where standard error goes.
    pub fn stderr<T: Into<Stdio>>(&mut self, target: T) -> &mut Self {
        self.choose(2, target.into())
    }

    /// Starts the program. Loading it is a file call, which hands off if it is slow.
    #[track_caller]
    pub fn spawn(&mut self) -> io::Result<Child> {
        Ok(Child::from(fs::call(|| self.inner.spawn())?))
    }

    /// Runs the program, and parks until it ends. A deadline or cancellation kills it.
    #[track_caller]
    pub fn status(&mut self) -> io::Result<ExitStatus> {
        crate::check_cancelled()?;
        let site = Location::caller();
        self.spawn()?.finish(|child| child.wait_for(site))
    }

    /// Runs the program, as [`Child::wait_with_output`]. Unless they were set, its input is empty and
    /// both of its outputs are collected.
    #[track_caller]
    pub fn output(&mut self) -> io::Result<Output> {
        crate::check_cancelled()?;
        self.set_defaults([Stdio::null(), Stdio::piped(), Stdio::piped()]);
        let child = self.spawn();
        self.set_defaults([Stdio::inherit(), Stdio::inherit(), Stdio::inherit()]);
        child?.wait_with_output()
    }

    /// Replaces this process with the program. It returns only if that fails.
    #[must_use]
    pub fn exec(&mut self) -> io::Error {
        self.inner.exec()
    }

    /// The program.
    pub fn get_program(&self) -> &OsStr {
        self.inner.get_program()
    }

    /// The arguments.
    pub fn get_args(&self) -> CommandArgs<'_> {
        self.inner.get_args()
    }

    /// The environment variables that were set or removed.
    pub fn get_envs(&self) -> CommandEnvs<'_> {
        self.inner.get_envs()
    }

    /// The working directory, if it was set.
    pub fn get_current_dir(&self) -> Option<&Path> {
        self.inner.get_current_dir()
    }

    fn choose(&mut self, stream: usize, stdio: Stdio) -> &mut Self {
        self.chosen[stream] = true;
        self.set(stream, stdio);
        self
    }

    fn set_defaults(&mut self, defaults: [Stdio; 3]) {
        for (stream, stdio) in defaults.into_iter().enumerate() {
            if !self.chosen[stream] {
                self.set(stream, stdio);
            }
        }
    }

    fn set(&mut self, stream: usize, stdio: Stdio) {
        let setters = [process::Command::stdin::<Stdio>, process::Command::stdout, process::Command::stderr];
        setters[stream](&mut self.inner, stdio);
    }
}

/// For what only std's builder can set, such as `pre_exec`. Set the three streams afterwards: std
/// does not tell which it has, so [`output`](Command::output) would replace them.
impl From<process::Command> for Command {
    fn from(inner: process::Command) -> Self {
        Self { inner, chosen: [false; 3] }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
