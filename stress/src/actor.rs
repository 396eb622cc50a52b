//! What an act has to work with: random numbers, places to start work in, and ways to pause.

use crate::invariants::{Occupancy, TOTALS, Tracked, keeping_identity};
use fastrand::Rng;
use greenroom::channel::{self, Receiver, Sender, TrySendError};
use greenroom::runtime::Handle;
use greenroom::{JoinHandle, blocking, compute};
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
        thread::spawn(move || errands.iter().for_each(|errand| errand()));
    }
    sender
}

/// What the actors of a round share.
pub struct Stage {
    pub runtimes: Vec<Handle>,
    pub plain_threads: Option<Sender<Errand>>,
    /// Whether tasks may block unannounced on each other. Under a tight cap that is a deadlock.
    pub has_threads_for_all: bool,
}

pub struct Actor {
    pub stage: Arc<Stage>,
    pub rng: Rng,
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
        Self { stage, rng }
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
        let (mut actor, captured) = (Self::new(Arc::clone(&self.stage), self.rng.fork()), Tracked::new(0));
        move || {
            let _held = (Occupancy::claim(), captured);
            TOTALS.tasks.fetch_add(1, Relaxed);
            f(&mut actor)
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
        let wants_thread = self.one_in(6);
        let Some(threads) = self.stage.plain_threads.clone().filter(|_| wants_thread) else {
            return Started::Task(self.spawn_task(f));
        };
        let (body, (sender, result)) = (self.cast(f), channel::bounded(1));
        if let Err(TrySendError::Full(errand)) = threads.try_send(Box::new(move || _ = sender.send(body()))) {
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
