//! What figures are counted in, and how they are written.

#[derive(Clone, Copy)]
pub enum Unit {
    Nanoseconds,
    Bytes,
    Count,
}

impl Unit {
    /// Writes `value` to about three digits.
    pub fn format(self, mut value: f64) -> String {
        let names: &[&str] = match self {
            Self::Nanoseconds => &["ns", "µs", "ms", "s"],
            Self::Bytes => &["B", "KB", "MB"],
            Self::Count => return value.to_string(),
        };
        let mut index = 0;
        while value >= 1000.0 && index + 1 < names.len() {
            value /= 1000.0;
            index += 1;
        }
        let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
        format!("{value:.decimals$} {}", names[index])
    }
}
