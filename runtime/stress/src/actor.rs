//! What an act has to work with: random numbers, places to start work in, and ways to pause.

use crate::invariants::{Occupancy, TOTALS, Tracked, keeping_identity};
use fastrand::Rng;
use greenroom::channel::{self, Receiver, Sender, TrySendError};
use greenroom::runtime::Handle;
use greenroom::{JoinHandle, blocking, compute, with_timeout};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{hint, thread};

const PLAIN_THREADS: usize = 3;

/// Work for a plain thread.
pub type Errand = Box<dyn FnOnce() + Send>;

/// These last for the whole run, so that any other thread that the kernel counts is a runtime's.
pub fn start_plain_threads() -> Sender<Errand> {
    let (sender, receiver) = channel::bounded::<Errand>(0);
    for errands in std::iter::repeat_n(receiver, PLAIN_THREADS) {
        // The watchdog's hook has judged a panic by the time that it is caught.
        thread::spawn(move || errands.iter().for_each(|errand| _ = catch_unwind(AssertUnwindSafe(errand))));
    }
    sender
}

/// What the actors of a round share.
pub struct Stage {
    pub runtimes: Vec<Handle>,
    pub plain_threads: Sender<Errand>,
    /// Whether the runtimes will shut down under the actors' feet.
    pub is_cut_short: bool,
}

pub struct Actor {
    pub stage: Arc<Stage>,
    pub rng: Rng,
    /// See [`Actor::mixed`].
    is_mixed: bool,
    /// Whether the next work that it starts may run inside `blocking`.
    has_blocking_place: bool,
}

/// Work under way in a task or on a plain thread.
pub enum Started<T> {
    Task(JoinHandle<T>),
    Thread(Receiver<T>),
}

impl<T> Started<T> {
    pub fn join(self) -> T {
        match self {
            Self::Task(task) => task.join().expect("the task returns"),
            Self::Thread(result) => result.recv().expect("the thread returns"),
        }
    }
}

impl Actor {
    pub fn new(stage: Arc<Stage>, rng: Rng) -> Self {
        Self { stage, rng, is_mixed: false, has_blocking_place: false }
    }

    /// An actor for waits that are not greenroom's. What it starts runs in tasks, on plain threads and
    /// inside `blocking`, in every round. No shutdown ends such a wait, so the act must end it when a
    /// partner is dropped or unwound, as it would have to among threads.
    ///
    /// One party at most is inside `blocking`, and no other asks for admission: it could be waiting
    /// for the very place that the first one holds.
    pub fn mixed(&mut self) -> Self {
        Self { is_mixed: true, has_blocking_place: true, ..self.fork() }
    }

    fn fork(&mut self) -> Self {
        Self { is_mixed: self.is_mixed, ..Self::new(Arc::clone(&self.stage), self.rng.fork()) }
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    /// From nothing to about a millisecond, and mostly short.
    pub fn moment(&mut self) -> Duration {
        let most = 1 << self.rng.u8(10..=20);
        Duration::from_nanos(self.rng.u64(..most))
    }

    pub fn runtime(&mut self) -> &Handle {
        &self.stage.runtimes[self.rng.usize(..self.stage.runtimes.len())]
    }

    /// Makes `f` the body of a task, with an actor of its own and the checks that every task gets.
    pub fn cast<T, F: FnOnce(&mut Self) -> T>(&mut self, f: F) -> impl FnOnce() -> T + use<T, F> {
        let (mut actor, captured) = (self.fork(), Tracked::new(0));
        let is_blocking = self.has_blocking_place && self.one_in(3);
        self.has_blocking_place &= !is_blocking;
        move || {
            let _held = (Occupancy::claim(), captured);
            TOTALS.tasks.fetch_add(1, Relaxed);
            if is_blocking {
                blocking(|| f(&mut actor))
            } else if actor.is_mixed && actor.one_in(4) {
                // These waits must take no notice of it.
                with_timeout(actor.moment(), || f(&mut actor))
            } else {
                f(&mut actor)
            }
        }
    }

    /// Starts `f` in any of the runtimes.
    #[track_caller]
    pub fn spawn_task<T: Send + 'static>(
        &mut self,
        f: impl FnOnce(&mut Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let body = self.cast(f);
        self.runtime().spawn(body)
    }

    /// Starts `f` in any of the runtimes, or on a plain thread. So `f` must not call
    /// `greenroom::spawn`, which would start the default runtime there.
    #[track_caller]
    pub fn spawn<T: Send + 'static>(
        &mut self,
        f: impl FnOnce(&mut Self) -> T + Send + 'static,
    ) -> Started<T> {
        // Nothing would unwind a plain thread whose partner a shutdown has ended.
        let may_use_thread = self.is_mixed || !self.stage.is_cut_short;
        if !(self.one_in(6) && may_use_thread) {
            return Started::Task(self.spawn_task(f));
        }
        let (body, (sender, result)) = (self.cast(f), channel::bounded(1));
        let errand = Box::new(move || _ = sender.send(body()));
        if let Err(TrySendError::Full(errand)) = self.stage.plain_threads.try_send(errand) {
            self.runtime().spawn(errand);
        }
        Started::Thread(result)
    }

    /// Runs `count` copies of `f` side by side, each with its index.
    #[track_caller]
    pub fn together<T: Send + 'static>(
        &mut self,
        count: usize,
        f: impl Fn(&mut Self, usize) -> T + Send + Sync + 'static,
    ) -> Vec<T> {
        let mut started = Vec::new();
        for (index, f) in std::iter::repeat_n(Arc::new(f), count).enumerate() {
            started.push(self.spawn(move |actor| f(actor, index)));
        }
        started.into_iter().map(Started::join).collect()
    }

    /// Lets others in, by any of the ways to leave a processor or to hog it, or not at all.
    pub fn pause(&mut self) {
        let (moment, way) = (self.moment(), self.rng.u8(..32));
        keeping_identity(|| match way {
            0..=7 => greenroom::yield_now(),
            8..=10 => greenroom::sleep(moment),
            11..=14 if self.is_mixed => greenroom::yield_now(),
            11 | 12 => blocking(|| ()),
            13 => blocking(|| thread::sleep(moment)),
            14 => compute(|| spin(moment / 8)),
            15 => thread::sleep(moment),
            16 => spin(moment / 8),
            _ => (),
        });
    }
}

pub fn spin(duration: Duration) {
    let began = Instant::now();
    while began.elapsed() < duration {
        hint::spin_loop();
    }
}
