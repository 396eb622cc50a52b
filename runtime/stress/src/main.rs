//! Mixes every feature of greenroom at random, and checks that nothing is lost.
//!
//! A run is a series of **rounds**. Each builds one or two runtimes from its seed, has a few
//! **actors** perform random **acts** side by side, shuts down, and waits for the process to be as
//! it was. The seed fixes the settings and the acts, though not how they interleave.

mod actor;
mod acts;
mod invariants;
mod round;
mod sabotage;
mod watchdog;

use clap::Parser;
use invariants::{Baseline, TOTALS};
use round::Plan;
use std::time::{Duration, Instant};

/// std keeps the debug information of each piece of code that a dump has shown, which comes to about the
/// heap's whole slack. Most of it has been read by this round, so the baseline is taken again then.
const WARM_ROUNDS: u64 = 50;

/// Mixes every feature of greenroom at random, and checks that nothing is lost.
#[derive(Parser)]
struct Options {
    /// The first round's seed; each later round adds one [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Start no round after this long
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    /// Processors in each runtime [default: 1 to 32, by the seed]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=256))]
    processors: Option<u16>,
    /// Whether each task has a thread of its own [default: now and then, by the seed]
    #[arg(long)]
    thread_per_task: Option<bool>,
    /// Seconds after which a round counts as hung
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    patience: u32,
    /// Break an invariant on purpose, to see its check fail
    #[arg(long)]
    sabotage: Option<sabotage::Sabotage>,
}

fn main() {
    let options = Options::parse();
    let first_seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let patience = Duration::from_secs(options.patience.into());
    println!("seed {first_seed}");

    warm_up();
    watchdog::start(patience);
    let plain_threads = actor::start_plain_threads();
    let mut baseline = Baseline::take();
    let began = Instant::now();
    for round in 0.. {
        round::play(Plan::new(first_seed.wrapping_add(round), &options), &plain_threads, &baseline);
        baseline.await_return(patience);
        if round == WARM_ROUNDS {
            baseline = Baseline::take();
        }
        if began.elapsed().as_secs() >= options.seconds {
            break;
        }
    }
    println!("ok in {:.0?}: {TOTALS}; {}", began.elapsed(), baseline.growth());
}

/// Sets up what lasts as long as the process: greenroom's panic hook, which the watchdog's is to
/// replace, and the debug information that a dump's backtraces are read from.
fn warm_up() {
    let runtime = greenroom::Runtime::new().expect("the runtime starts");
    runtime.block_on(|| drop(std::backtrace::Backtrace::force_capture().to_string()));
    runtime.shutdown_timeout(Duration::MAX);
}
