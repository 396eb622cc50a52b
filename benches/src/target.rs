//! What greenroom's figures are held to. In every row, less is better.

use crate::runtimes::Runtime;

/// The ratio that counts as level with a peer: within 5%.
pub const LEVEL: f64 = 1.0 / 1.05;

/// One line of the table: a figure that a workload reports, and its targets.
pub struct Row {
    pub figure: &'static str,
    pub unit: Unit,
    pub targets: &'static [Target],
}

#[derive(Clone, Copy)]
pub enum Target {
    /// This many times better than the best peer.
    Best(f64),
    /// This many times better than one runtime.
    Peer(f64, Runtime),
    AtMost(f64),
}

impl Target {
    pub fn describe(self, unit: Unit) -> String {
        let versus = |ratio: f64, whom| match ratio {
            LEVEL => format!("level with {whom}"),
            ..1.0 => format!("within {:.0}x of {whom}", ratio.recip()),
            _ => format!("{ratio}x {whom}"),
        };
        match self {
            Self::Best(ratio) => versus(ratio, "the best"),
            Self::Peer(ratio, peer) => versus(ratio, peer.name()),
            Self::AtMost(limit) => format!("at most {}", unit.format(limit)),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Unit {
    Nanoseconds,
    Bytes,
    Threads,
}

impl Unit {
    /// Writes `value` to about three digits.
    pub fn format(self, mut value: f64) -> String {
        let (step, names): (f64, &[&str]) = match self {
            Self::Nanoseconds => (1000.0, &["ns", "µs", "ms", "s"]),
            Self::Bytes => (1024.0, &["B", "KB", "MB"]),
            Self::Threads => return value.to_string(),
        };
        let mut index = 0;
        while value >= step && index + 1 < names.len() {
            value /= step;
            index += 1;
        }
        let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
        format!("{value:.decimals$} {}", names[index])
    }
}
