//! Short work goes ahead of a backlog, and nothing starves. These count progress; the benchmarks time it.

use crate::support::crowd::*;
use crate::support::parking::{connected, spawn_parked};
use crate::support::{bounded, eventually, in_task, millis, runtime};
use greenroom::{Runtime, spawn, task, yield_now};
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// The last has three shards.
const PROCESSORS: [usize; 4] = [1, 2, 4, 20];

/// Work that counts itself, and takes no time once it has been stopped.
#[derive(Clone, Default)]
struct Load {
    done: Arc<AtomicUsize>,
    stop: Latch,
}

impl Load {
    fn compute(&self, time: Duration) {
        let end = Instant::now() + time;
        while Instant::now() < end && !self.stop.is_open() {}
        self.done.fetch_add(1, SeqCst);
    }

    fn tree(&self, height: u32) {
        if height == 0 || self.stop.is_open() {
            return self.compute(Duration::from_micros(20));
        }
        join_all([self.clone(), self.clone()].map(|load| spawn(move || load.tree(height - 1))));
    }

    fn await_done(&self, count: usize) {
        eventually("the load gets under way", || self.done.load(SeqCst) >= count);
    }
}

/// Runs `check` while `load` runs as a task, on each number of processors.
fn beside(load: fn(&Load), check: fn(&Runtime, &Load)) {
    for processors in PROCESSORS {
        bounded(move || {
            let (runtime, shared) = (runtime(processors), Load::default());
            let for_task = shared.clone();
            let task = runtime.spawn(move || load(&for_task));
            check(&runtime, &shared);
            shared.stop.open();
            task.join().unwrap();
        });
    }
}

const CROWD: usize = 6000;

fn assert_passes_the_crowd(runtime: &Runtime, load: &Load) {
    load.await_done(100 + 20 * runtime.stats().processors);
    assert_serves(runtime);
    let (done, stats) = (load.done.load(SeqCst), runtime.stats());
    assert!(done < CROWD / 2, "{done} went first: {stats}");
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn newcomers_are_served_beside_an_endless_tree_whose_stacks_stay_few() {
    beside(
        |load| load.tree(40),
        |runtime, load| {
            load.await_done(20_000);
            assert_serves(runtime);
            let stats = runtime.stats();
            assert!(stats.stacks < 40 * 25 * stats.processors, "{} stacks: {stats}", stats.stacks);
        },
    );
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn newcomers_pass_a_crowd_that_timers_have_woken() {
    let load = |load: &Load| {
        let (wake, woken) = greenroom::channel::unbounded();
        let sleeper = |(load, woken): (Load, greenroom::channel::Receiver<Instant>)| {
            spawn(move || (task::sleep_until(woken.recv().unwrap()), load.compute(millis(3))))
        };
        let crowd = Vec::from_iter(vec![(load.clone(), woken); CROWD].into_iter().map(sleeper));
        eventually("they start", || greenroom::stats().tasks.parked == CROWD);
        let time = Instant::now() + millis(200);
        (0..CROWD).for_each(|_| wake.send(time).unwrap());
        join_all(crowd);
    };
    beside(load, assert_passes_the_crowd);
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn newcomers_pass_a_crowd_of_new_tasks_whether_or_not_they_are_joined() {
    fn crowd(load: &Load) -> impl Iterator<Item = greenroom::JoinHandle<()>> {
        vec![load.clone(); CROWD].into_iter().map(|load| spawn(move || load.compute(millis(2))))
    }
    beside(|load| drop(join_all(Vec::from_iter(crowd(load)))), assert_passes_the_crowd);
    beside(|load| crowd(load).for_each(drop), assert_passes_the_crowd);
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn requests_and_spawns_go_on_beside_endless_computations_without_a_thread_each() {
    let load = |load: &Load| {
        let endless = vec![load.stop.clone(); 2 * greenroom::stats().processors.min(4)];
        join_all(Vec::from_iter(endless.into_iter().map(|stop| spawn(move || stop.spin()))));
    };
    beside(load, |runtime, load| {
        for _ in 0..10 {
            let load = load.clone();
            join_all(spawn_many(runtime, 4, move |_| load.compute(millis(8))));
        }
        runtime.block_on(|| (0..2000).for_each(|_| spawn(|| ()).join().unwrap()));
        let stats = runtime.stats();
        assert!(stats.threads.peak < stats.processors + 25, "{stats:?}");
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn tasks_that_yield_finish_beside_an_endless_tree() {
    beside(
        |load| load.tree(40),
        |runtime, load| {
            load.await_done(1000);
            join_all(spawn_many(runtime, 10, |_| (0..50).for_each(|_| yield_now())));
        },
    );
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn children_start_beneath_an_endless_tree_whether_or_not_their_handles_are_kept() {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let load = |load: &Load| {
        // Its first spawns are fresh. This one has each turn begin with an arrival.
        let stop = load.stop.clone();
        spawn(move || {
            while !stop.is_open() {
                greenroom::sleep(Duration::from_micros(50));
            }
        });
        (0..20).for_each(|_| spawn(|| ()).join().unwrap());
        let start = |_| spawn(|| STARTED.fetch_add(1, SeqCst));
        let kept = Vec::from_iter((0..50).map(start));
        (0..50).map(start).for_each(drop);
        load.tree(40);
        join_all(kept);
    };
    beside(load, |_, _| {
        eventually("they start", || STARTED.compare_exchange(100, 0, SeqCst, SeqCst).is_ok())
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_yield_lets_a_spawned_or_a_woken_task_run_first_wherever_a_turn_ends() {
    in_task(1, || {
        for _ in 0..1000 {
            let woken = spawn_parked(task::park);
            for other in
                [(woken.task().unpark(), woken).1].into_iter().chain(std::iter::once_with(|| spawn(|| ())))
            {
                let handoffs = greenroom::stats().handoffs;
                yield_now();
                // If the kernel stalls the worker for long, a second takes over and order is no longer promised.
                assert!(other.is_finished() || greenroom::stats().handoffs > handoffs || handoffs > 0);
            }
        }
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_task_among_endless_sibling_trees_gets_to_stop_them() {
    for processors in [1, 2, 4] {
        in_task(processors, || {
            let load = Load::default();
            let sibling = |(index, load): (usize, Load)| {
                spawn(move || if index == 28 { load.stop.open() } else { load.tree(40) })
            };
            let siblings = Vec::from_iter(vec![load.clone(); 60].into_iter().enumerate().map(sibling));
            // If the kernel stalled this task, its later children lie above whole trees, and are not the oldest.
            if greenroom::stats().handoffs > 0 {
                load.stop.open();
            }
            join_all(siblings);
        });
    }
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_request_and_its_descendants_pass_computations_that_are_held_back() {
    let load = |load: &Load| {
        (0..20).for_each(|_| spawn(|| ()).join().unwrap());
        join_all(Vec::from_iter(
            vec![load.stop.clone(); 500].into_iter().map(|stop| spawn(move || stop.spin())),
        ));
    };
    for processors in [1, 2] {
        bounded(move || {
            let (runtime, shared) = (runtime(processors), Load::default());
            let for_task = shared.clone();
            let task = runtime.spawn(move || load(&for_task));
            eventually("they are held", || runtime.stats().queues.throttled > 400);
            // If each had to wait for the limit to rise, there would be hundreds of threads at the end.
            for _ in 0..100 {
                runtime
                    .block_on(|| (0..3).for_each(|_| spawn(|| spawn(|| ()).join().unwrap()).join().unwrap()));
            }
            let peak = runtime.stats().threads.peak;
            shared.stop.open();
            task.join().unwrap();
            assert!(peak < 60, "{peak} threads");
        });
    }
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn computations_that_arrive_one_by_one_do_not_get_a_thread_each() {
    bounded(|| {
        let (runtime, stop) = (runtime(2), Latch::default());
        let arrive = |_| (std::thread::sleep(millis(10)), spawn_held(&runtime, 1, &stop, Latch::spin)).1;
        let tasks = Vec::from_iter((0..150).flat_map(arrive));
        let peak = runtime.stats().threads.peak;
        stop.open();
        join_all(tasks);
        assert!(peak < 50, "{peak} threads");
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_ticking_task_stays_out_of_the_backlog_that_new_tasks_become() {
    bounded(|| {
        let (runtime, load) = (runtime(1), Load::default());
        let for_ticker = load.clone();
        let ticker = runtime.spawn(move || {
            for_ticker.await_done(100);
            for_ticker.done.load(SeqCst)
        });
        await_parked(&runtime, 1);
        let for_crowd = load.clone();
        let crowd = spawn_many(&runtime, CROWD, move |_| for_crowd.compute(millis(1)));
        let done = ticker.join().unwrap();
        load.stop.open();
        join_all(crowd);
        assert!(done < CROWD / 2, "{done} went first");
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_deferred_destructor_that_a_thief_runs_may_wait_for_a_task() {
    static STAGE: AtomicUsize = AtomicUsize::new(0);
    crate::support::isolated(|| {
        let (runtime, load) = (runtime(1), Load::default());
        let (latch, for_task) = (Latch::default(), load.clone());
        let for_destructor = latch.clone();
        let guard = crossbeam_epoch::pin();
        guard.defer(move || {
            STAGE.store(1, SeqCst);
            for_destructor.block();
            STAGE.store(2, SeqCst);
        });
        guard.flush();
        drop(guard);
        let tasks = runtime.spawn(move || {
            while !for_task.stop.is_open() {
                greenroom::scope(|scope| {
                    (0..2000).for_each(|_| _ = scope.spawn(|| for_task.compute(millis(1) / 50)))
                });
            }
        });
        eventually("a worker runs the destructor", || STAGE.load(SeqCst) == 1);
        runtime.block_on(|| latch.open());
        eventually("it ends", || STAGE.load(SeqCst) == 2);
        load.stop.open();
        tasks.join().unwrap();
    });
}

#[test]
fn sockets_and_timers_of_every_shard_are_served_from_rest() {
    bounded(|| {
        let runtime = runtime(40);
        let echo = |(client, mut server): (_, greenroom::net::TcpStream)| {
            runtime.spawn(move || {
                while server.read(&mut [0]).unwrap() == 1 {
                    greenroom::blocking(|| std::thread::sleep(millis(1) / 10));
                    greenroom::sleep(millis(1));
                    server.write_all(b"!").unwrap();
                }
            });
            client
        };
        let mut clients = Vec::from_iter((0..25).map(|_| echo(connected())));
        for round in 0..75 {
            await_parked(&runtime, 25);
            let client = &mut clients[round * 7 % 25];
            client.write_all(b"?").and_then(|()| client.read_exact(&mut [0])).unwrap();
        }
    });
}
