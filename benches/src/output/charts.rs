//! The charts that the docs show.

use std::path::Path;
use std::{fs, io};

use super::Comparison;
use super::svg::{BLUE, GREEN, GREY, ORANGE, Svg, WIDTH};
use crate::harness::Trace;
use crate::runtimes::Runtime;

/// Where the plot starts, below the titles.
const TOP: f64 = 64.0;

pub fn write_charts(
    directory: &Path,
    comparisons: &[Comparison],
    traces: &[(Runtime, Trace)],
) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    fs::write(directory.join("ratios.svg"), ratios(comparisons))?;
    fs::write(directory.join("threads.svg"), threads(traces))
}

/// Bars on a log scale, so that a loss looks as large as a win by the same factor.
fn ratios(comparisons: &[Comparison]) -> String {
    const PITCH: f64 = 22.0;
    const DOUBLINGS: i32 = 4;
    let (left, right, limit) = (200.0, WIDTH - 110.0, f64::from(DOUBLINGS));
    let x = |ratio: f64| left + (right - left) * (ratio.log2().clamp(-limit, limit) / limit + 1.0) / 2.0;

    let bars: Vec<_> =
        comparisons.iter().filter_map(|comparison| Some((comparison, comparison.against_best()?))).collect();
    let bottom = TOP + PITCH * bars.len() as f64;
    let mut svg = Svg::new(
        bottom + 30.0,
        "greenroom against the best peer in each row",
        "Right of 1x, greenroom is ahead.",
    );
    for power in -DOUBLINGS..=DOUBLINGS {
        let (at, factor) = (x(2f64.powi(power)), 1 << power.abs());
        let label = if power < 0 { format!("1/{factor}") } else { format!("{factor}x") };
        svg.grid_line((at, TOP), (at, bottom));
        svg.text((at, bottom + 14.0), "middle", &label);
    }
    for (index, (comparison, (peer, ratio))) in bars.into_iter().enumerate() {
        let y = TOP + PITCH * (index as f64 + 0.5);
        let colour = if ratio >= 1.0 { GREEN } else { ORANGE };
        svg.text((left - 10.0, y), "end", &comparison.label());
        svg.line(&[(x(1.0), y), (x(ratio), y)], colour, 14.0);
        svg.text((right + 10.0, y), "start", &format!("{ratio:.2}x {}", peer.name()));
    }
    svg.line(&[(x(1.0), TOP), (x(1.0), bottom)], GREY, 1.5);
    svg.finish()
}

/// A panel for each runtime, because on shared axes the lines would hide each other.
fn threads(traces: &[(Runtime, Trace)]) -> String {
    const PITCH: f64 = 120.0;
    const PLOT: f64 = 80.0;
    let (left, right) = (48.0, WIDTH - 24.0);
    let points = traces.iter().flat_map(|(_, trace)| trace);
    let (end, most) = points.fold((1.0, 1.0), |(end, most), point| (point.0.max(end), point.1.max(most)));
    let x = |seconds: f64| left + (right - left) * seconds / end;

    let bottom = TOP + PITCH * traces.len() as f64;
    let mut svg = Svg::new(
        bottom + 16.0,
        "Threads over time",
        "A burst of blocking nanosleep calls, and then nothing to do.",
    );
    for (index, (runtime, trace)) in traces.iter().enumerate() {
        let top = TOP + PITCH * index as f64;
        let y = |threads: f64| top + 24.0 + PLOT * (1.0 - threads / most);
        let peak = trace.iter().map(|point| point.1).fold(0.0, f64::max);
        // The very last count may find the process already on its way out.
        let trace = &trace[..trace.len() - 1];
        let last = trace.last().map_or(0.0, |point| point.1);
        let caption = format!("{}: {peak} at the peak, {last} at the end", runtime.name());
        svg.text((left, top + 8.0), "start", &caption);
        for level in [0.0, most] {
            svg.grid_line((left, y(level)), (right, y(level)));
            svg.text((left - 8.0, y(level)), "end", &level.to_string());
        }
        // Only the ends of a flat stretch are needed, which keeps the file small.
        let stretches = trace.chunk_by(|a, b| a.1 == b.1);
        let corners = stretches.flat_map(|stretch| [stretch[0], stretch[stretch.len() - 1]]);
        let line: Vec<_> = corners.map(|(seconds, threads)| (x(seconds), y(threads))).collect();
        let colour = if *runtime == Runtime::Greenroom { GREEN } else { BLUE };
        svg.line(&line, colour, 2.0);
    }
    for second in (0..=end as u32).step_by(2) {
        svg.text((x(second.into()), bottom), "middle", &format!("{second} s"));
    }
    svg.finish()
}
