//! One setting, from code or from the environment, and the error that names it.

use crate::identity::MIN_STACK;
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io, process, thread};

const MAX_STACK: usize = 1 << 30;
/// What std gives a thread.
const DEFAULT_STACK: usize = 2 << 20;
/// For an interval that is only switched on.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Setting {
    name: &'static str,
    /// `None` if the text is no number.
    value: Option<usize>,
    shown: String,
}

impl Setting {
    pub(super) fn given(name: &'static str, value: usize) -> Self {
        Self { name, value: Some(value), shown: value.to_string() }
    }

    pub(super) fn find(name: &'static str, given: Option<usize>, variable: &'static str) -> Option<Self> {
        let from_environment = || {
            text(variable).map(|text| Self {
                name: variable,
                value: parse_count(&text),
                shown: format!("{text:?}"),
            })
        };
        given.map(|value| Self::given(name, value)).or_else(from_environment)
    }

    /// `reason` explains the lower bound.
    pub(super) fn within(self, allowed: RangeInclusive<usize>, reason: &str) -> io::Result<usize> {
        self.value.filter(|value| allowed.contains(value)).ok_or_else(|| {
            let (Self { name, shown, .. }, (least, most)) = (self, allowed.into_inner());
            let message =
                format!("{name} is {shown}, but must be a whole number from {least}{reason} to {most}");
            io::Error::new(io::ErrorKind::InvalidInput, message)
        })
    }
}

/// A set-user-id program's environment comes from a user with fewer rights, who could otherwise have it
/// overwrite any file with a timeline, or print its tasks.
fn raw(variable: &str) -> Option<OsString> {
    // SAFETY: the call takes no pointers.
    let privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    env::var_os(variable).filter(|_| !privileged)
}

/// Env files and container settings often keep their quotes and line ends. An empty variable counts as
/// unset, which is how scripts pass on "no value".
fn text(variable: &str) -> Option<String> {
    let bare = raw(variable)?.to_string_lossy().trim().trim_matches(['"', '\'']).trim().to_owned();
    (!bare.is_empty()).then_some(bare)
}

fn invalid(variable: &str, text: &str, allowed: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("{variable} is {text:?}, but must be {allowed}"))
}

/// The words that every switch takes, whatever else it takes.
fn parse_switch(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "1" | "on" | "true" | "t" | "yes" | "y" | "enable" | "enabled" => Some(true),
        "0" | "off" | "false" | "f" | "no" | "n" | "disable" | "disabled" | "none" | "" => Some(false),
        _ => None,
    }
}

/// Off if unset.
pub(super) fn switch(variable: &str) -> io::Result<bool> {
    let text = text(variable).unwrap_or_default();
    parse_switch(&text).ok_or_else(|| invalid(variable, &text, "on or off"))
}

/// Zero if off or unset.
pub(super) fn interval(variable: &str) -> io::Result<Duration> {
    let text = text(variable).unwrap_or_default();
    let switched = parse_switch(&text).map(|on| if on { DEFAULT_INTERVAL } else { Duration::ZERO });
    parse_interval(&text.to_lowercase()).or(switched).ok_or_else(|| {
        invalid(variable, &text, "on, off, a whole number of milliseconds, or such as 500ms or 2s")
    })
}

/// `None` if off or unset. The name for "on" has the process's id, since children inherit the variable.
pub(super) fn trace_file(variable: &str) -> Option<PathBuf> {
    // A path need not be text.
    if let Err(path) = raw(variable)?.into_string() {
        return Some(path.into());
    }
    let text = text(variable)?;
    match parse_switch(&text) {
        Some(on) => on.then(|| format!("greenroom-trace-{}.json", process::id()).into()),
        None => Some(text.into()),
    }
}

fn parse_interval(text: &str) -> Option<Duration> {
    let (count, unit) = match (text.strip_suffix("ms"), text.strip_suffix('s')) {
        (None, Some(seconds)) => (seconds, Duration::from_secs(1)),
        (millis, _) => (millis.unwrap_or(text), Duration::from_millis(1)),
    };
    unit.checked_mul(parse_count(count.trim_end())?.try_into().ok()?)
}

/// Digits, which may be grouped in thousands: `10000`, `10_000`, `10,000` or `10 000`.
fn parse_count(text: &str) -> Option<usize> {
    let groups: Vec<_> = text.split(['_', ',', ' ']).collect();
    let well_grouped = !groups[0].is_empty() && groups[1..].iter().all(|group| group.len() == 3);
    well_grouped.then(|| groups.concat().parse().ok())?
}

pub(crate) fn check_stack_size(size: usize) -> io::Result<usize> {
    Setting::given("stack_size", size).within(MIN_STACK..=MAX_STACK, " bytes")
}

/// The variable is std's, so it is read as std reads it: a value that std accepts is never an error.
pub(super) fn default_stack_size() -> usize {
    let asked = env::var("RUST_MIN_STACK").ok().and_then(|bytes| bytes.parse().ok());
    asked.unwrap_or(DEFAULT_STACK).clamp(MIN_STACK, MAX_STACK)
}

/// Only std sees a quota on a parent cgroup. num_cpus answers where std cannot.
pub(super) fn usable_cpus() -> usize {
    num_cpus::get().min(thread::available_parallelism().map_or(usize::MAX, usize::from))
}
