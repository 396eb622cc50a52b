//! A fixed amount of CPU work. `burn` in `go/work.go` is its twin.

use std::hint::black_box;

/// Xorshift: each step needs the one before, so neither compiler can shorten it.
pub fn burn(steps: u64) -> u64 {
    let state = (0..steps).fold(black_box(1), |mut state, _| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^ state << 17
    });
    // So that it runs even where the result is unused.
    black_box(state)
}

pub fn burn_forever() {
    loop {
        burn(u64::MAX);
    }
}
