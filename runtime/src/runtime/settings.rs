//! One numeric setting, from code or from the environment, and the error that names it.

use crate::identity::MIN_STACK;
use std::ops::RangeInclusive;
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

    /// An empty variable counts as unset, which is how scripts pass on "no value".
    pub(super) fn find(name: &'static str, given: Option<usize>, variable: &'static str) -> Option<Self> {
        given.map(|value| Self::given(name, value)).or_else(|| {
            let text = env::var_os(variable)?.to_string_lossy().into_owned();
            // Env files and container settings often keep their quotes and line ends.
            let bare = text.trim().trim_matches(['"', '\'']).trim();
            (!bare.is_empty()).then(|| Self {
                name: variable,
                value: parse_count(bare),
                shown: format!("{text:?}"),
            })
        })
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

/// Digits, which may be grouped in thousands: `10000`, `10_000`, `10,000` or `10 000`.
fn parse_count(text: &str) -> Option<usize> {
    let groups: Vec<_> = text.split(['_', ',', ' ']).collect();
    let well_grouped = !groups[0].is_empty() && groups[1..].iter().all(|group| group.len() == 3);
    well_grouped.then(|| groups.concat().parse().ok())?
}

pub(crate) fn check_stack_size(size: usize) -> io::Result<usize> {
    Setting::given("stack_size", size).within(MIN_STACK..=MAX_STACK, " bytes")
}
