//! A thread for each task, where thread identities cannot be had or are not wanted.
//!
//! A task that parks blocks its thread. One more thread fires the timers and drives the netpoller.

use super::base::monitor::{self, Duties, Outlook, Stop};
use super::base::{
    Config, Current, Executor, Exit, Fiber, Home, Host, Observer, Phase, Registry, Role, Runnable,
    SERVICE_THREADS, Shared, Snapshot, Switch, TaskStats,
};
use crate::policy::CallSpeed;
use crate::record::trace::{self, TraceEvent};
use crate::record::{Claim, Fate, Stamp, contain_panic};
use crate::sys::{Defer, Lock};
use crate::time::{self, Timer, Timers};
use greenroom_netpoll::{Critical, Poller};
use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

/// How long a spawn at the cap waits for the threads of finished tasks to go.
const EXIT_WAIT: Duration = Duration::from_secs(1);

struct Dedicated {
    this: Weak<Self>,
    shared: Shared,
    registry: Registry,
    timers: Timers,
    /// Owned by the monitor, which outlasts every task, so that a stray waker does not keep it open.
    poller: Weak<Poller>,
}

pub(super) fn start(config: Config, observer: Box<dyn Observer>) -> io::Result<Arc<dyn Executor>> {
    let poller = monitor::open_poller()?;
    let executor = Arc::new_cyclic(|this| Dedicated {
        this: Weak::clone(this),
        shared: Shared::new(config),
        registry: Registry::default(),
        timers: Timers::default(),
        poller: Arc::downgrade(&poller),
    });
    let for_monitor = Arc::clone(&poller);
    monitor::start(executor.share(), move || for_monitor, observer)?;
    let (shared, driver) = (&executor.shared, Arc::clone(&executor));
    assert!(shared.threads.reserve(Role::Worker), "the least cap has room for it");
    shared
        .start_worker(c"greenroom", shared.worker_stack_size(), move || driver.drive(&poller))
        .inspect_err(|_| _ = shared.begin_shutdown(Duration::ZERO))?;
    Ok(executor)
}

impl Dedicated {
    fn drive(&self, poller: &Poller) {
        let _leave = Defer(|| self.shared.announce_leaving(Role::Worker));
        Host::for_this_thread(self.share()).serve(|| {
            let mut woken = Vec::new();
            while self.shared.phase() < Phase::Stopped {
                self.timers.earliest().into_iter().for_each(|deadline| poller.wake_by(deadline));
                poller.wait(&mut woken);
                self.timers.expire(time::now(), &mut woken);
                woken.drain(..).for_each(|waker| contain_panic(|| waker.wake()));
            }
        });
    }

    fn run(&self, task: Claim) {
        let fiber = Arc::new(Fiber::new(self.share(), task.stack_size(), self.registry.reserve()));
        self.registry.insert(&fiber);
        let (host, current) = (Host::for_this_thread(self.share()), Current::new(&fiber, self));
        fiber.status.note_stamp(Stamp::new(host.thread, time::now()));
        host.serve(|| current.enter(|| current.run(task)));
        trace::note(|| (host.thread, TraceEvent::Run(None)));
        // First, so that `reserve_thread` always finds it in one place or the other.
        self.shared.announce_leaving(Role::Worker);
        self.registry.remove(fiber.key);
        self.count_finish();
    }

    fn count_finish(&self) {
        self.shared.counts(0).finishes.fetch_add(1, SeqCst);
    }

    /// A task can be joined a moment before its thread is gone, and that must not fail a spawn.
    fn reserve_thread(&self) -> io::Result<()> {
        let (threads, max_threads) = (&self.shared.threads, self.shared.config.max_threads);
        let deadline = time::now() + EXIT_WAIT;
        loop {
            let is_ending = |fiber: &Arc<Fiber>| fiber.task().is_some_and(|task| task.is_finished());
            let at_cap = threads.census().workers + SERVICE_THREADS >= max_threads;
            let room_is_coming = at_cap && self.registry.fibers().iter().any(is_ending) | threads.reap();
            if threads.reserve(Role::Worker) {
                return Ok(());
            }
            if at_cap && !room_is_coming || time::now() >= deadline {
                let message = format!(
                    "each task has a thread of its own here, and max_threads ({max_threads}) has no room for another"
                );
                return Err(io::Error::new(io::ErrorKind::WouldBlock, message));
            }
            std::thread::yield_now();
        }
    }

    fn handle(&self) -> Arc<Self> {
        self.this.upgrade().expect("the caller holds it")
    }
}

impl Home for Dedicated {
    fn shared(&self) -> &Shared {
        &self.shared
    }
}

impl Executor for Dedicated {
    fn share(&self) -> Arc<dyn Executor> {
        self.handle()
    }

    fn spawn(&self, task: Claim) -> io::Result<()> {
        if !self.shared.count_outside_spawn(0) {
            task.discard(Fate::Drop);
            return Ok(());
        }
        let (this, size) = (self.handle(), task.stack_size().unwrap_or(self.shared.config.stack_size));
        // It comes back if there is no thread for it.
        let parcel = Arc::new(Lock::new(Some(task)));
        let delivered = Arc::clone(&parcel);
        let run = move || {
            let task = delivered.lock().take();
            task.into_iter().for_each(|task| this.run(task));
        };
        let started =
            self.reserve_thread().and_then(|()| self.shared.start_worker(c"greenroom-task", size, run));
        started.inspect_err(|_| {
            self.count_finish();
            let task = parcel.lock().take();
            task.into_iter().for_each(|task| task.discard(Fate::Drop));
        })
    }

    fn poller(&self, _: RawFd) -> Option<Arc<Poller>> {
        self.poller.upgrade()
    }

    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn snapshot(&self) -> Snapshot {
        let tasks = TaskStats {
            blocking: self.shared.admission.running(),
            ..TaskStats::tally(|| self.shared.all_counts())
        };
        let (processors, (timers, timers_fired)) = (self.shared.config.processors, self.timers.counts());
        Snapshot {
            tasks: TaskStats { running: tasks.others(), ..tasks },
            idle_processors: processors,
            idle_threads: usize::from(self.shared.phase() < Phase::Stopped),
            local_queues: vec![0; processors],
            timers,
            timers_fired,
            polls: self.poller.upgrade().map_or(0, |poller| poller.polls()),
            ..Snapshot::default()
        }
    }

    fn leave(&self, fiber: &Fiber, exit: Exit) -> Option<Switch> {
        let _critical = Critical::enter();
        fiber.block(fiber.status.thread(), exit);
        None
    }

    fn set_timer(&self, deadline: Instant, waker: Waker) -> Timer<'_> {
        let timer = self.timers.set(deadline, waker);
        self.poller.upgrade().into_iter().for_each(|poller| poller.wake_by(deadline));
        timer
    }

    fn begin_call(&self, fiber: &Fiber, _: &CallSpeed) {
        fiber.status.note_stamp(Stamp::new(fiber.status.thread(), time::now()));
    }
}

/// The monitor has nothing to do for this executor but to keep its poller, and stop it.
impl Duties for Arc<Poller> {
    fn look(&mut self, _: Instant) -> Outlook {
        Outlook::default()
    }
}

impl Stop for Arc<Poller> {
    fn halt(&self) -> Vec<Runnable> {
        self.interrupt();
        Vec::new()
    }

    fn abandon(&self, _: Vec<Runnable>) {
        let mut woken = Vec::new();
        self.shut_down(&mut woken);
        woken.into_iter().for_each(Waker::wake);
    }
}
