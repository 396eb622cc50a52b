//! The clock, and points in time as nanoseconds, so that one fits an atomic.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Set before any runtime starts. Earlier times count as zero, which is past all the same.
static EPOCH: LazyLock<Instant> = LazyLock::new(now);

#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}

pub(crate) fn since(time: Instant) -> Duration {
    now() - time
}

pub(crate) fn now_nanos() -> u64 {
    LazyLock::force(&EPOCH);
    nanos(now())
}

/// Saturates after 584 years.
pub(crate) fn nanos(time: Instant) -> u64 {
    time.saturating_duration_since(*EPOCH).as_nanos().try_into().unwrap_or(u64::MAX)
}

pub(crate) fn instant(nanos: u64) -> Instant {
    *EPOCH + Duration::from_nanos(nanos)
}

/// Of two deadlines, either of which may be none.
#[inline]
pub(crate) fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
