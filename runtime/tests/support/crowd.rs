//! Many tasks at once, and ways to hold them in one state until the test lets go.

use super::{eventually, millis};
use greenroom::{JoinHandle, Runtime, task};
use std::io::{Read, Write};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// Holds its callers until it is opened.
#[derive(Clone, Default)]
pub struct Latch(Arc<OnceLock<()>>);

impl Latch {
    pub fn open(&self) {
        _ = self.0.set(());
    }

    pub fn is_open(&self) -> bool {
        self.0.get().is_some()
    }

    /// Blocks the OS thread in the kernel.
    pub fn block(&self) {
        greenroom::as_os_thread(|| self.0.wait());
    }

    /// Keeps the OS thread busy.
    pub fn spin(&self) {
        while !self.is_open() {
            std::hint::spin_loop();
        }
    }
}

/// Spawns `count` tasks, and gives each its number.
#[track_caller]
pub fn spawn_many<T: Send + 'static>(
    runtime: &Runtime,
    count: usize,
    body: impl FnOnce(usize) -> T + Clone + Send + 'static,
) -> Vec<JoinHandle<T>> {
    let mut tasks = Vec::with_capacity(count);
    for (number, body) in std::iter::repeat_n(body, count).enumerate() {
        tasks.push(runtime.spawn(move || body(number)));
    }
    tasks
}

/// Spawns `count` tasks that each call `body` with `latch`.
#[track_caller]
pub fn spawn_held(runtime: &Runtime, count: usize, latch: &Latch, body: fn(&Latch)) -> Vec<JoinHandle<()>> {
    let latch = latch.clone();
    spawn_many(runtime, count, move |_| body(&latch))
}

/// Returns once `count` more tasks are in `task::park`, each on a stack of its own.
#[track_caller]
pub fn park_many(runtime: &Runtime, count: usize) -> Vec<JoinHandle<()>> {
    let before = runtime.stats().tasks.parked;
    let tasks = spawn_many(runtime, count, |_| task::park());
    await_parked(runtime, before + count);
    tasks
}

#[track_caller]
pub fn await_parked(runtime: &Runtime, count: usize) {
    eventually("the tasks park", || runtime.stats().tasks.parked == count);
}

pub fn join_all<T>(tasks: impl IntoIterator<Item = JoinHandle<T>>) -> Vec<T> {
    tasks.into_iter().map(|task| task.join().unwrap()).collect()
}

pub fn unpark_all<T>(tasks: Vec<JoinHandle<T>>) -> Vec<T> {
    tasks.iter().for_each(|task| task.task().unpark());
    join_all(tasks)
}

pub fn all_finished<T>(tasks: &[JoinHandle<T>]) -> bool {
    tasks.iter().rev().all(JoinHandle::is_finished)
}

/// A runtime that soon gives back what it does not use.
pub fn thrifty_runtime(processors: usize) -> Runtime {
    const KEEP_ALIVE: Duration = millis(20);
    Runtime::builder().processors(processors).thread_keep_alive(KEEP_ALIVE).build().unwrap()
}

/// Returns once `runtime` has started a task, fired its timer and woken it for a socket, five times.
pub fn assert_serves(runtime: &Runtime) {
    let (mut client, mut server) = super::parking::connected();
    let task = runtime.spawn(move || {
        let mut byte = [0];
        while server.read(&mut byte).unwrap() == 1 {
            greenroom::sleep(millis(1));
            server.write_all(&byte).unwrap();
        }
    });
    for round in 0..5 {
        std::thread::sleep(millis(1));
        let mut reply = [0];
        client.write_all(&[round]).and_then(|()| client.read_exact(&mut reply)).unwrap();
        assert_eq!(reply, [round]);
    }
    drop(client);
    task.join().unwrap();
}

/// Takes turns with a second task, `rounds` times each. Whoever's turn it is not calls `wait`.
pub fn ping_pong(rounds: usize, wait: fn()) {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    let play = move |turn: &AtomicUsize, side: usize, other: &task::Task| {
        for round in 0..rounds {
            while turn.load(SeqCst) != 2 * round + side {
                wait();
            }
            turn.fetch_add(1, SeqCst);
            other.unpark();
        }
    };
    let (turn, first) = (Arc::new(AtomicUsize::new(0)), task::current());
    let shared = Arc::clone(&turn);
    let second = greenroom::spawn(move || play(&shared, 1, &first));
    play(&turn, 0, second.task());
    second.join().unwrap();
}
