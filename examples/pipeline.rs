//! Bounded fan-out and fan-in, cancelled on the first error.
//!
//! ```text
//!                    ┌─ worker ─┐
//! source ── jobs ────┼─ worker ─┼──── results ── sink
//!                    └─ worker ─┘
//! ```

use clap::{Parser, value_parser};
use greenroom::channel::{self, Receiver, Sender};
use greenroom::task::{self, Group};
use greenroom::{Runtime, check_cancelled};
use greenroom_examples::{Claims, Result, conclude, grouped, say, table};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// Stands for a call to another service.
const LATENCY: Duration = Duration::from_millis(1);

/// Squares numbers in a pipeline of bounded channels. It runs twice: to the end, and with one item
/// that fails and so cancels every stage.
#[derive(Parser)]
struct Options {
    /// How many numbers to square
    #[arg(short, long, default_value_t = 10_000, value_parser = value_parser!(u64).range(1..=1_000_000))]
    items: u64,

    /// How many tasks square them
    #[arg(short, long, default_value_t = 32, value_parser = value_parser!(u16).range(1..))]
    workers: u16,

    /// How many messages each channel holds
    #[arg(short, long, default_value_t = 8)]
    capacity: u16,

    /// The item that fails in the second run, counted from 1 [default: a tenth of the way]
    #[arg(short, long, value_name = "ITEM", value_parser = value_parser!(u64).range(1..))]
    fail_at: Option<u64>,
}

#[derive(Default)]
struct Tally {
    produced: AtomicU64,
    collected: AtomicU64,
    sum: AtomicU64,
    /// The most items that were ever between the source and the sink.
    most_in_flight: AtomicU64,
}

/// Each stage owns its sender, so the next stage's loop ends when it returns. The receiver of `jobs`
/// stays open here, or the source could fail on a disconnect before a worker's error is recorded.
fn pipeline(options: &Options, bad_item: Option<u64>, tally: &Arc<Tally>) -> Result<()> {
    let (job_sender, jobs) = channel::bounded(options.capacity.into());
    let (result_sender, results) = channel::bounded(options.capacity.into());
    let group = Group::new();

    let (items, source_tally, sink_tally) = (options.items, Arc::clone(tally), Arc::clone(tally));
    group.spawn(move || source(items, &job_sender, &source_tally));
    for result_sender in vec![result_sender; options.workers.into()] {
        let jobs = jobs.clone();
        group.spawn(move || worker(&jobs, &result_sender, bad_item));
    }
    group.spawn(move || sink(&results, &sink_tally));
    group.wait()
}

fn source(items: u64, jobs: &Sender<u64>, tally: &Tally) -> Result<()> {
    for item in 1..=items {
        jobs.send_cancellable(item)?;
        tally.produced.store(item, SeqCst);
        tally.most_in_flight.fetch_max(item - tally.collected.load(SeqCst), SeqCst);
    }
    Ok(())
}

fn worker(jobs: &Receiver<u64>, results: &Sender<u64>, bad_item: Option<u64>) -> Result<()> {
    for item in jobs {
        if bad_item == Some(item) {
            return Err(format!("item {item} is bad").into());
        }
        task::sleep_cancellable(LATENCY)?;
        results.send_cancellable(item * item)?;
    }
    Ok(())
}

fn sink(results: &Receiver<u64>, tally: &Tally) -> Result<()> {
    for square in results {
        check_cancelled()?;
        tally.sum.fetch_add(square, SeqCst);
        tally.collected.fetch_add(1, SeqCst);
    }
    Ok(())
}

fn main() -> ExitCode {
    conclude(demonstrate(&Options::parse()))
}

fn demonstrate(options: &Options) -> Result<Claims> {
    let (items, bad_item) = (options.items, options.fail_at.unwrap_or(options.items.div_ceil(10)));
    if bad_item > items {
        return Err(format!("--fail-at is {bad_item}, but there are only {items} items").into());
    }
    let runtime = Runtime::new()?;
    let [(finished, whole), (failed, cut)] = [None, Some(bad_item)].map(|bad_item| {
        let tally = Arc::<Tally>::default();
        let outcome = runtime.block_on(|| pipeline(options, bad_item, &tally));
        (outcome.map_or_else(|error| error.to_string(), |()| "finished".to_owned()), tally)
    });
    let row = |outcome: &str, tally: &Tally| {
        let count = |count: &AtomicU64| grouped(count.load(SeqCst) as usize);
        [outcome.to_owned(), count(&tally.produced), count(&tally.collected), count(&tally.most_in_flight)]
    };
    let heading = ["", "produced", "collected", "most in flight"].map(String::from);
    say!("\n{}", table(&[heading, row(&finished, &whole), row(&failed, &cut)]));

    // Two channels, an item in each worker, and one in the sink.
    let room = 2 * u64::from(options.capacity) + u64::from(options.workers) + 1;
    let mut claims = Claims::default();
    claims.check(
        finished == "finished" && whole.sum.load(SeqCst) == (1..=items).map(|item| item * item).sum::<u64>(),
        "every square arrived once",
    );
    claims.check(
        [&whole, &cut].iter().all(|tally| tally.most_in_flight.load(SeqCst) <= room),
        format!("the source never ran more than {room} items ahead of the sink"),
    );
    claims.check(failed == format!("item {bad_item} is bad"), "the first error was the one returned");
    claims.check(Arc::strong_count(&cut) == 1, "the source and the sink had ended by then");
    Ok(claims)
}
