//! Settings from code or from the environment, and the errors that name them.

use crate::identity::MIN_STACK;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

const MAX_STACK: usize = 1 << 30;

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

/// Env files and container settings often keep their quotes and line ends. An empty variable counts as
/// unset, which is how scripts pass on "no value".
fn text(variable: &str) -> Option<String> {
    let bare = env::var_os(variable)?.to_string_lossy().trim().trim_matches(['"', '\'']).trim().to_owned();
    (!bare.is_empty()).then_some(bare)
}

fn invalid(variable: &str, text: &str, allowed: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("{variable} is {text:?}, but must be {allowed}"))
}

/// Off if unset.
pub(super) fn switch(variable: &str) -> io::Result<bool> {
    let text = text(variable).unwrap_or_default();
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" | "" => Ok(false),
        _ => Err(invalid(variable, &text, "1 or 0")),
    }
}

/// Zero if unset.
pub(super) fn interval(variable: &str) -> io::Result<Duration> {
    let Some(text) = text(variable) else { return Ok(Duration::ZERO) };
    let (count, unit) = match (text.strip_suffix("ms"), text.strip_suffix('s')) {
        (None, Some(seconds)) => (seconds, Duration::from_secs(1)),
        (millis, _) => (millis.unwrap_or(&text), Duration::from_millis(1)),
    };
    let interval = parse_count(count.trim_end()).and_then(|count| unit.checked_mul(count.try_into().ok()?));
    interval.ok_or_else(|| invalid(variable, &text, "a whole number of milliseconds, or such as 500ms or 2s"))
}

pub(super) fn path(variable: &str) -> Option<PathBuf> {
    // A path need not be text.
    let raw = env::var_os(variable)?;
    if raw.to_str().is_some() { text(variable).map(PathBuf::from) } else { Some(raw.into()) }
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
