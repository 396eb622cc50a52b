//! One round: runtimes with random settings, actors on them, and a shutdown.

use crate::actor::{Actor, Errand, Stage};
use crate::invariants::{self, Baseline, TOTALS};
use crate::sabotage::Sabotage;
use crate::{Options, acts, watchdog};
use fastrand::Rng;
use greenroom::Runtime;
use greenroom::channel::Sender;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

/// What a cap must leave beyond the processors.
const LEAST_SPARE_THREADS: usize = 6;
/// Enough for every task of a round to hold a thread.
const ROOMY_CAP: usize = 1000;

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    runtimes: Vec<Settings>,
    actors: usize,
    acts_each: usize,
    /// When to shut down under the actors' feet, and with what timeout.
    cut_short: Option<(Duration, Duration)>,
    sabotage: Option<Sabotage>,
}

#[derive(Clone, Debug)]
struct Settings {
    processors: usize,
    max_threads: usize,
    keep_alive: Duration,
    call_limit: usize,
    thread_per_task: bool,
}

impl Plan {
    pub fn new(seed: u64, options: &Options) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let micros = |rng: &mut Rng, most| Duration::from_micros(rng.u64(..most));
        Self {
            seed,
            runtimes: (0..rng.usize(1..=2)).map(|_| Settings::new(rng, options)).collect(),
            actors: rng.usize(1..=12),
            acts_each: rng.usize(1..=12) * usize::from(options.sabotage.is_none()),
            cut_short: (rng.u8(..4) == 0).then(|| (micros(rng, 20_000), micros(rng, 2000) * rng.u32(..2))),
            sabotage: options.sabotage,
        }
    }
}

impl Settings {
    fn new(rng: &mut Rng, options: &Options) -> Self {
        let most_processors = 1 << rng.u8(..=5);
        let processors = options.processors.map_or(rng.usize(1..=most_processors), usize::from);
        let thread_per_task = options.thread_per_task.unwrap_or(rng.u8(..8) == 0);
        let tight_cap = processors + LEAST_SPARE_THREADS + rng.usize(..4);
        Self {
            processors,
            max_threads: if rng.u8(..4) == 0 || thread_per_task { ROOMY_CAP } else { tight_cap },
            keep_alive: Duration::from_micros([0, 100, 2000, 20_000, 10_000_000][rng.usize(..5)]),
            call_limit: [1, 2, usize::MAX, usize::MAX][rng.usize(..4)],
            thread_per_task,
        }
    }

    fn build(&self) -> Runtime {
        let builder = Runtime::builder()
            .processors(self.processors)
            .max_threads(self.max_threads)
            .thread_keep_alive(self.keep_alive)
            .max_blocking_calls(self.call_limit)
            .max_file_calls(self.call_limit)
            .thread_per_task(self.thread_per_task)
            .on_stall(|_| _ = TOTALS.stalls.fetch_add(1, Relaxed));
        builder.build().expect("the runtime starts")
    }
}

pub fn play(plan: Plan, plain_threads: &Sender<Errand>, baseline: &Baseline) {
    watchdog::begin_round(&plan);
    let caps = plan.runtimes.iter().map(|settings| settings.max_threads);
    invariants::allow_threads(baseline.threads + caps.sum::<usize>());
    let runtimes: Vec<_> = plan.runtimes.iter().map(Settings::build).collect();
    let stage = Arc::new(Stage {
        runtimes: runtimes.iter().map(|runtime| runtime.handle().clone()).collect(),
        plain_threads: plain_threads.clone(),
        is_cut_short: plan.cut_short.is_some(),
    });
    watchdog::watch(&stage);

    let director = &mut Actor::new(stage, Rng::with_seed(!plan.seed));
    if let Some(sabotage) = plan.sabotage {
        director.spawn_task(move |actor| sabotage.commit(actor)).join().unwrap();
    }
    let perform = move |actor: &mut Actor| (0..plan.acts_each).for_each(|_| acts::perform_any(actor));
    let mut actors: Vec<_> = (0..plan.actors).map(|_| director.spawn_task(perform)).collect();

    let timeout = match plan.cut_short {
        Some((delay, timeout)) => {
            thread::sleep(delay);
            watchdog::excuse_failed_acts();
            TOTALS.cut_short.fetch_add(1, Relaxed);
            timeout
        }
        None => {
            actors.drain(..).for_each(|actor| actor.join().expect("an actor failed"));
            Duration::MAX
        }
    };
    for runtime in runtimes {
        watchdog::note_left(runtime.shutdown_timeout(timeout).left);
    }
    // Whatever became of a task, its joiner must hear.
    actors.into_iter().for_each(|actor| _ = actor.join());
    reap_children();
    TOTALS.rounds.fetch_add(1, Relaxed);
}

/// An act that is cut short does not wait for its child process.
fn reap_children() {
    // SAFETY: the status may be null.
    while unsafe { libc::wait(std::ptr::null_mut()) } > 0 {}
}
