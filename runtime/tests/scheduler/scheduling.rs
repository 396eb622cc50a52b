//! Who runs next, and that nobody is left waiting behind a task that will not stop.

use crate::support;

use greenroom::{spawn, task, yield_now};
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::{hint, thread};
use support::crowd::*;
use support::kernel::assert_goes_quiet;
use support::parking::{connected, spawn_parked};
use support::{bounded, eventually, in_task, isolated, millis, runtime};

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn tasks_that_yield_take_turns() {
    // If the kernel stalls the worker for long, a second takes over and order is no longer promised.
    let (turns, handoffs) = in_task(1, || {
        let turns = Arc::new(Mutex::new(Vec::new()));
        let take_turns = |name| {
            let turns = Arc::clone(&turns);
            spawn(move || {
                for _ in 0..4 {
                    turns.lock().unwrap().push(name);
                    yield_now();
                }
            })
        };
        let tasks = ['a', 'b', 'c'].map(take_turns);
        yield_now();
        join_all(tasks);
        (String::from_iter(&*turns.lock().unwrap()), greenroom::stats().handoffs)
    });
    assert!(turns == "abcabcabcabc" || handoffs > 0, "{turns}");
}

#[test]
fn a_task_that_wakes_another_and_then_spins_does_not_strand_it() {
    for processors in [1, 2, 4] {
        in_task(processors, || {
            let ran = Latch::default();
            let latch = ran.clone();
            let woken = spawn_parked(move || {
                task::park();
                latch.open();
            });
            woken.task().unpark();
            ran.spin();
        });
    }
}

#[test]
fn a_task_that_spins_after_a_socket_wakes_it_starves_nobody() {
    for processors in [1, 2] {
        bounded(move || {
            let (runtime, stop) = (runtime(processors), Latch::default());
            let ((mut client, mut server), latch) = (connected(), stop.clone());
            let spinner = runtime.spawn(move || {
                server.read_exact(&mut [0]).and_then(|()| server.write_all(b"!")).unwrap();
                latch.spin();
            });
            await_parked(&runtime, 1);
            client.write_all(b"?").and_then(|()| client.read_exact(&mut [0])).unwrap();
            assert_serves(&runtime);
            stop.open();
            spinner.join().unwrap();
        });
    }
}

#[test]
fn tasks_meet_at_a_spinning_barrier() {
    for (processors, tasks) in [(1, 1), (2, 2), (4, 4), (1, 5)] {
        bounded(move || {
            let arrived = Arc::new(AtomicUsize::new(0));
            join_all(spawn_many(&runtime(processors), tasks, move |_| {
                arrived.fetch_add(1, SeqCst);
                while arrived.load(SeqCst) < tasks {
                    hint::spin_loop();
                }
            }));
        });
    }
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_ping_pong_pair_mostly_stays_on_one_processor() {
    let steals = in_task(4, || {
        ping_pong(50_000, task::park);
        greenroom::stats().steals
    });
    assert!(steals < 25_000, "{steals} steals in 100,000 turns");
}

#[test]
fn tasks_that_never_have_to_wait_starve_nobody() {
    let always_ready = || {
        let (mut client, mut server) = connected();
        (0..1000).for_each(|_| client.write_all(b".").and_then(|()| server.read_exact(&mut [0])).unwrap());
    };
    let busy: [fn(); 5] = [
        || ping_pong(1000, task::park),
        || spawn(|| ()).join().unwrap(),
        || greenroom::blocking(|| ()),
        yield_now,
        always_ready,
    ];
    for step in busy {
        bounded(move || {
            let (runtime, stop) = (runtime(1), Latch::default());
            let latch = stop.clone();
            let hog = runtime.spawn(move || {
                while !latch.is_open() {
                    step();
                }
            });
            assert_serves(&runtime);
            stop.open();
            hog.join().unwrap();
        });
    }
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn an_idle_processor_steals_from_a_busy_one() {
    in_task(2, || {
        let done = Latch::default();
        let latch = done.clone();
        spawn(move || latch.open());
        done.spin();
        let stats = greenroom::stats();
        assert!(stats.steals > 0, "{stats:?}");
    });
}

#[test]
fn no_wake_from_a_plain_thread_is_lost_as_the_workers_go_to_rest() {
    for processors in [1, 3] {
        bounded(move || {
            let (runtime, mut random) = (runtime(processors), fastrand::Rng::with_seed(1));
            for round in 0..2000 {
                let task = runtime.spawn(move || (task::park(), round));
                (0..random.u32(..1000)).for_each(|_| hint::spin_loop());
                task.task().unpark();
                assert_eq!(task.join().unwrap().1, round);
            }
        });
    }
}

#[test]
fn a_random_mix_of_waits_loses_no_task() {
    fn wander(seed: u64, depth: u32) -> usize {
        let (mut random, mut children) = (fastrand::Rng::with_seed(seed), Vec::new());
        for _ in 0..6 {
            let nap = millis(1) * random.u32(..300) / 1000;
            match random.u8(..8) {
                0 => greenroom::sleep(nap),
                1 => greenroom::blocking(|| thread::sleep(nap)),
                2 => thread::sleep(nap),
                3 => task::park_timeout(nap),
                4 => greenroom::compute(|| ()),
                5 => ping_pong(3, task::park),
                _ => yield_now(),
            }
            if depth > 0 {
                let seed = random.u64(..);
                children.push(spawn(move || wander(seed, depth - 1)));
            }
        }
        1 + join_all(children).iter().sum::<usize>()
    }
    for processors in [1, 2, 5] {
        bounded(move || {
            let runtime = thrifty_runtime(processors);
            assert_eq!(runtime.block_on(|| wander(processors as u64, 4)), 1 + 6 + 36 + 216 + 1296);
            eventually("the counts settle", || runtime.stats().tasks.alive == 0);
        });
    }
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_thousand_cpu_bound_tasks_neither_starve_others_nor_get_a_thread_each() {
    bounded(|| {
        let (runtime, stop) = (runtime(1), Latch::default());
        let tasks = spawn_held(&runtime, 1000, &stop, Latch::spin);
        eventually("most are held back", || runtime.stats().queues.throttled > 900);
        assert_serves(&runtime);
        let peak = runtime.stats().threads.peak;
        stop.open();
        join_all(tasks);
        assert!(peak < 60, "{peak} threads");
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_spawn_tree_needs_far_fewer_stacks_than_it_has_joiners() {
    fn leaves(depth: u32) -> usize {
        if depth == 0 { 1 } else { join_all([(); 2].map(|()| spawn(move || leaves(depth - 1)))).iter().sum() }
    }
    for processors in [1, 4] {
        let (count, stacks) = in_task(processors, || (leaves(15), greenroom::stats().stacks));
        assert_eq!(count, 32_768);
        assert!(stacks < count / 10, "{stacks} stacks on {processors} processors");
    }
}

#[test]
fn a_thousand_idle_connections_do_not_wake_the_process() {
    isolated(|| {
        greenroom::raise_descriptor_limit().unwrap();
        let runtime = runtime(2);
        let (clients, servers): (Vec<_>, Vec<_>) = (0..1000).map(|_| connected()).unzip();
        let read = |mut server: greenroom::net::TcpStream| {
            server.set_read_timeout(Some(millis(3_600_000))).unwrap();
            runtime.spawn(move || server.read(&mut [0]).unwrap())
        };
        let readers: Vec<_> = servers.into_iter().map(read).collect();
        await_parked(&runtime, 1000);
        assert_goes_quiet();
        drop(clients);
        assert_eq!(join_all(readers), [0; 1000]);
    });
}

#[test]
fn tasks_that_stay_blocked_do_not_wake_the_process() {
    isolated(|| {
        let (runtime, latch) = (runtime(2), Latch::default());
        let announced = spawn_held(&runtime, 3, &latch, |latch| greenroom::blocking(|| latch.block()));
        let unannounced = spawn_held(&runtime, 3, &latch, Latch::block);
        assert_goes_quiet();
        latch.open();
        join_all(announced.into_iter().chain(unannounced));
    });
}

#[test]
fn a_chain_of_joins_does_not_starve_a_task_from_its_own_spawn_site() {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    static RAN: AtomicBool = AtomicBool::new(false);
    in_task(1, || {
        let start = |is_first: bool| spawn(move || RAN.fetch_or(is_first, SeqCst));
        start(true);
        while !start(false).join().unwrap() {}
    });
}

#[test]
fn a_joiner_runs_though_its_childs_siblings_wait_for_it() {
    in_task(1, || {
        let (release, released) = greenroom::channel::unbounded::<()>();
        let spawn = |n| {
            let released = released.clone();
            greenroom::spawn(move || n % 100 == 99 && released.recv().is_err())
        };
        let mut children = Vec::from_iter((0..500).map(spawn)).into_iter();
        assert!(children.by_ref().take(99).all(|child| !child.join().unwrap()));
        drop(release);
        assert_eq!(children.map(|child| child.join().unwrap()).filter(|&waited| waited).count(), 5);
    });
}

#[test]
fn an_endless_chain_of_scoped_tasks_does_not_starve_a_woken_one() {
    fn step<'scope>(scope: &'scope greenroom::task::Scope<'scope, '_>, done: &'scope AtomicBool) {
        if !done.load(SeqCst) {
            scope.spawn(move || step(scope, done));
        }
    }
    in_task(1, || {
        let ((sender, receiver), done) = (greenroom::channel::bounded(1), AtomicBool::new(false));
        greenroom::scope(|scope| {
            scope.spawn(|| done.store(receiver.recv().unwrap(), SeqCst));
            scope.spawn(|| {
                sender.send(true).unwrap();
                step(scope, &done);
            });
        });
        assert!(done.load(SeqCst));
    });
}
