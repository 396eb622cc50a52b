//! Starting a program.

use super::search::{self, Untold};
use super::streams::{self, Streams};
use super::{Child, CommandArgs, CommandEnvs, ExitStatus, Output, Stdio};
use crate::fs;
use crate::io::macros::setters;
use crate::io::pipe::End;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::panic::Location;
use std::path::Path;
use std::{fmt, io, process};

/// How to start a program, as [`std::process::Command`].
///
/// Only std can implement [`CommandExt`], so its safe methods are inherent here.
///
/// It starts the program without `fork`, whose cost grows with the number of tasks, unless it has a
/// [`uid`](Self::uid) or [`gid`](Self::gid), or was converted from a command for which std forks.
pub struct Command {
    inner: process::Command,
    /// Which of the three streams the caller has set. `output` has its own defaults for the rest.
    chosen: [bool; 3],
    /// `None` if `inner` may have a setting that only a `fork` can apply.
    untold: Option<Untold>,
}

impl Command {
    /// A command that runs `program` with no arguments, and inherits all else.
    pub fn new<S: AsRef<OsStr>>(program: S) -> Self {
        Self { inner: process::Command::new(program), chosen: [false; 3], untold: Some(Untold::default()) }
    }

    setters! {
        /// Adds an argument.
        pub fn arg<S: AsRef<OsStr>>(argument: S);
        /// Adds arguments.
        pub fn args<I: IntoIterator<Item = S>, S: AsRef<OsStr>>(arguments: I);
        /// Sets an environment variable.
        pub fn env<K: AsRef<OsStr>, V: AsRef<OsStr>>(key: K, value: V);
        /// Sets environment variables.
        pub fn envs<I: IntoIterator<Item = (K, V)>, K: AsRef<OsStr>, V: AsRef<OsStr>>(variables: I);
        /// Leaves out an environment variable.
        pub fn env_remove<K: AsRef<OsStr>>(key: K);
        /// Sets the working directory.
        pub fn current_dir<P: AsRef<Path>>(directory: P);
    }

    /// Sets the name that the program sees as its own.
    pub fn arg0<S: AsRef<OsStr>>(&mut self, name: S) -> &mut Self {
        self.inner.arg0(&name);
        self.note(|untold| untold.arg0 = Some(name.as_ref().to_owned()))
    }

    /// Leaves out every environment variable, those set so far too.
    pub fn env_clear(&mut self) -> &mut Self {
        self.inner.env_clear();
        self.note(|untold| untold.env_is_cleared = true)
    }

    /// Sets the process group. Zero is a new one.
    pub fn process_group(&mut self, group: i32) -> &mut Self {
        self.inner.process_group(group);
        self.note(|untold| untold.process_group = Some(group))
    }

    /// Sets the user.
    pub fn uid(&mut self, id: u32) -> &mut Self {
        self.inner.uid(id);
        self.untold = None;
        self
    }

    /// Sets the group.
    pub fn gid(&mut self, id: u32) -> &mut Self {
        self.inner.gid(id);
        self.untold = None;
        self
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
        let child = fs::call(|| match &self.untold {
            Some(untold) => search::spawn(&mut self.inner, untold),
            None => self.inner.spawn(),
        })?;
        Ok(Child::new(child, End::new, Location::caller()))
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

    fn note(&mut self, change: impl FnOnce(&mut Untold)) -> &mut Self {
        self.untold.as_mut().map(change);
        self
    }

    fn choose(&mut self, stream: usize, stdio: Stdio) -> &mut Self {
        self.chosen[stream] = true;
        streams::set(&mut self.inner, stream, stdio);
        self
    }

    fn set_defaults(&mut self, defaults: [Stdio; 3]) {
        for (stream, stdio) in defaults.into_iter().enumerate() {
            if !self.chosen[stream] {
                streams::set(&mut self.inner, stream, stdio);
            }
        }
    }
}

/// For what only std's builder can set, such as `pre_exec`.
impl From<process::Command> for Command {
    fn from(inner: process::Command) -> Self {
        let chosen = Streams::of(&inner).map_or([false; 3], |streams| streams.are_set());
        Self { inner, chosen, untold: None }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
