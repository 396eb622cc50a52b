//! Turns a hang, a panic or a broken invariant into a report with the seed, and ends the process.

use crate::actor::Stage;
use crate::invariants::{self, TOTALS};
use crate::round::Plan;
use greenroom::task::Task;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, panic, process, thread};

const SAMPLE_INTERVAL: Duration = Duration::from_micros(500);
/// A runtime that is stuck may not be able to give its dump.
const DUMP_SECONDS: u32 = 10;

/// The payload of a panic that an act makes on purpose.
pub struct Planned;

#[derive(Clone)]
struct Round {
    plan: Plan,
    /// `None` once it is over.
    began: Option<Instant>,
    stage: Option<Arc<Stage>>,
    acts_may_fail: bool,
    left: Vec<Task>,
}

fn round() -> MutexGuard<'static, Option<Round>> {
    static ROUND: Mutex<Option<Round>> = Mutex::new(None);
    ROUND.lock().unwrap_or_else(PoisonError::into_inner)
}

fn update(change: impl FnOnce(&mut Round)) {
    change(round().as_mut().expect("a round has begun"));
}

pub fn start(patience: Duration) {
    panic::set_hook(Box::new(|panic| {
        let is_ours = panic.location().is_some_and(|site| site.file().starts_with("runtime/stress/"));
        let is_excused = is_ours && round().as_ref().is_some_and(|round| round.acts_may_fail);
        if !is_excused && !panic.payload().is::<Planned>() {
            fail(format_args!("{panic}"));
        }
    }));
    thread::spawn(move || {
        loop {
            thread::sleep(SAMPLE_INTERVAL);
            let began = round().as_ref().and_then(|round| round.began);
            match began {
                Some(began) if began.elapsed() > patience => fail(format_args!("the round hangs")),
                Some(_) => invariants::check_cap(),
                None => (),
            }
        }
    });
}

pub fn begin_round(plan: &Plan) {
    let began = Some(Instant::now());
    *round() = Some(Round { plan: plan.clone(), began, stage: None, acts_may_fail: false, left: Vec::new() });
}

pub fn watch(stage: &Arc<Stage>) {
    update(|round| round.stage = Some(Arc::clone(stage)));
}

/// A shutdown fails the acts' waits and ends their partners, so their own assertions no longer hold.
/// The invariants still do, and a panic inside greenroom is still a failure.
pub fn excuse_failed_acts() {
    update(|round| round.acts_may_fail = true);
}

pub fn note_left(tasks: Vec<Task>) {
    TOTALS.left.fetch_add(tasks.len(), Relaxed);
    update(|round| round.left.extend(tasks));
}

pub fn end_round() {
    update(|round| (round.began, round.stage) = (None, None));
}

pub fn fail(what: fmt::Arguments<'_>) -> ! {
    static FIRST: Once = Once::new();
    FIRST.call_once(|| {
        eprintln!("FAILED: {what}\nafter {TOTALS}");
        let Some(Round { plan, stage, left, .. }) = round().clone() else { return };
        eprintln!("repeat the round with --seed {}\n{plan:?}\nleft by the shutdown: {left:?}", plan.seed);
        // SAFETY: the call takes no pointers. The signal ends the process.
        unsafe { libc::alarm(DUMP_SECONDS) };
        for runtime in stage.iter().flat_map(|stage| &stage.runtimes) {
            eprintln!("{}\n{}", runtime.stats(), runtime.dump());
        }
    });
    process::exit(1)
}
