//! Counts over time, drawn in block characters.

use std::time::Duration;

const COLUMNS: usize = 50;
const ROWS: usize = 3;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A name, and a count at each of a rising list of times.
pub type Series<'a> = (&'a str, &'a [(Duration, usize)]);

/// Draws each series above the next, all to the same scales.
pub fn chart(series: &[Series<'_>]) -> String {
    let samples = || series.iter().flat_map(|(_, samples)| samples.iter());
    let span = samples().map(|(time, _)| *time).max().unwrap_or_default();
    let top = samples().map(|(_, count)| *count).max().unwrap_or(0).max(1);
    let margin = series.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);

    let mut text = String::new();
    for (name, samples) in series {
        let heights = columns(samples, span).map(|count| (count * ROWS * 8).div_ceil(top));
        for row in (0..ROWS).rev() {
            let bars: String =
                heights.iter().map(|height| EIGHTHS[height.saturating_sub(row * 8).min(8)]).collect();
            let (name, scale) = match row {
                0 => (*name, "0 ┤".to_owned()),
                _ if row == ROWS - 1 => ("", format!("{top} ┤")),
                _ => ("", "│".to_owned()),
            };
            text += &format!("  {name:<margin$}{scale:>7}{}\n", bars.trim_end());
        }
    }
    let (indent, end) = (" ".repeat(margin + 8), format!("{:.1} s", span.as_secs_f64()));
    text + &format!("{indent}└{}\n{indent}0{end:>COLUMNS$}\n", "─".repeat(COLUMNS))
}

/// The highest count in each column's time. A count lasts until the next sample.
fn columns(samples: &[(Duration, usize)], span: Duration) -> [usize; COLUMNS] {
    let column = |time: Duration| ((time.div_duration_f64(span) * COLUMNS as f64) as usize).min(COLUMNS - 1);
    let mut highest = [0; COLUMNS];
    for (index, &(time, count)) in samples.iter().enumerate() {
        let until = samples.get(index + 1).map_or(time, |(next, _)| *next);
        highest[column(time)..=column(until)].iter_mut().for_each(|highest| *highest = count.max(*highest));
    }
    highest
}

#[test]
fn a_brief_peak_shows_and_a_gap_between_samples_is_filled() {
    let samples =
        [(0, 3), (501, 200), (502, 3), (790, 3)].map(|(time, count)| (Duration::from_millis(time), count));
    let expected = [&[3; 25][..], &[200], &[3; 14], &[0; 10]].concat();
    assert_eq!(columns(&samples, Duration::from_secs(1))[..], expected);
}
