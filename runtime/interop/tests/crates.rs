//! Crates that keep state for each thread, from tasks that change threads.

mod support;

use rand::Rng;
use rayon::prelude::*;
use std::cell::Cell;
use std::collections::HashSet;
use support::*;

const TASKS: usize = 24;

#[test]
fn rand_never_gives_two_tasks_the_same_numbers() {
    let task = |_| {
        let mut generator = rand::rng();
        let round = |_| (migrate(), [(); 1000].map(|()| generator.next_u64())).1;
        (0..5).flat_map(round).collect::<Vec<_>>()
    };
    let draws = in_task(2, move || in_tasks(TASKS, task)).concat();
    assert_eq!(draws.iter().collect::<HashSet<_>>().len(), TASKS * 5000);
}

#[test]
fn a_reentrant_parking_lot_mutex_admits_its_task_and_no_other() {
    let total = in_task(2, || {
        let total = parking_lot::ReentrantMutex::new(Cell::new(0));
        in_tasks(TASKS, |_| {
            let outer = total.lock();
            let seen = outer.get();
            migrate();
            total.try_lock().expect("the task owns it").set(seen + 1);
        });
        total.into_inner().get()
    });
    assert_eq!(total, TASKS);
}

#[test]
fn a_parking_lot_condvar_wakes_tasks_in_turn() {
    let order = in_task(2, || {
        let (order, changed) = (parking_lot::Mutex::new(Vec::new()), parking_lot::Condvar::new());
        in_tasks(TASKS, |task| {
            let mut order = order.lock();
            changed.wait_while(&mut order, |order| order.len() != task);
            migrate();
            order.push(task);
            changed.notify_all();
        });
        order.into_inner()
    });
    assert_eq!(order, Vec::from_iter(0..TASKS));
}

#[test]
fn rayon_works_for_tasks_and_a_task_may_park_inside_its_scope() {
    let task = |task| {
        let mut sum = 0;
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| sum = (0..10_000).into_par_iter().map(|n| n * task).sum());
            migrate();
        });
        assert_eq!(sum, 49_995_000 * task);
        assert_eq!(rayon::current_thread_index(), None);
    };
    in_task(2, move || in_tasks(TASKS, task));
}

#[test]
fn an_epoch_guard_protects_its_task_on_any_thread() {
    in_task(2, || {
        let drops = Drops::default();
        let collect = || crossbeam_epoch::pin().flush();
        let pinned = crossbeam_epoch::pin();
        in_tasks(TASKS, |_| {
            assert!(!crossbeam_epoch::is_pinned());
            let garbage = drops.guard();
            crossbeam_epoch::pin().defer(|| drop(garbage));
            (0..3).for_each(|_| (migrate(), collect()).1);
        });
        migrate();
        assert!(crossbeam_epoch::is_pinned());
        assert_eq!(drops.count(), 0);
        drop(pinned);
        eventually("the garbage is collected", || (collect(), drops.count() == TASKS).1);
    });
}

#[test]
fn twelve_thousand_tasks_log_through_env_logger_to_a_writer_that_parks() {
    struct Forward(greenroom::channel::Sender<usize>);
    impl std::io::Write for Forward {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.send(bytes.len()).map(|()| bytes.len()).map_err(std::io::Error::other)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    isolated(|| {
        let (sender, lines) = greenroom::channel::bounded(1);
        let target = env_logger::Target::Pipe(Box::new(Forward(sender)));
        env_logger::Builder::new().filter_level(log::LevelFilter::Info).target(target).init();
        let runtime = greenroom::Runtime::builder().processors(2).max_threads(8).build().unwrap();
        crowd::spawn_many(&runtime, 12_000, |task| (0..3).for_each(|_| log::info!("{task}")));
        assert_eq!(lines.iter().take(36_000).count(), 36_000);
    });
}

#[test]
fn stacker_grows_the_stack_in_a_task_and_inside_as_os_thread() {
    fn descend(levels: u32) -> u32 {
        stacker::maybe_grow(64 << 10, 1 << 20, || {
            let frame = std::hint::black_box([1_u8; 1024]);
            if levels == 0 {
                (greenroom::yield_now(), 0).1
            } else {
                descend(levels - 1) + u32::from(frame[0])
            }
        })
    }
    let depths = in_task(2, || {
        in_tasks(20, |_| {
            greenroom::blocking(|| std::thread::sleep(millis(5)));
            descend(4000) + greenroom::as_os_thread(|| descend(4000))
        })
    });
    assert_eq!(depths, [8000; 20]);
}

/// Samples pairs of tasks that do little but switch, at 999 Hz.
fn profile_switching(duration: std::time::Duration) {
    #[inline(never)]
    fn produce(sender: &greenroom::channel::Sender<u8>) {
        while sender.send(1).is_ok() {}
    }
    #[inline(never)]
    fn consume(receiver: &greenroom::channel::Receiver<u8>) {
        while receiver.recv().is_ok() {}
    }
    let skipped = ["libc", "libgcc", "pthread", "vdso"];
    let profiler = pprof::ProfilerGuardBuilder::default().frequency(999).blocklist(&skipped).build().unwrap();
    let runtime = runtime(2);
    for (sender, receiver) in (0..10).map(|_| greenroom::channel::bounded(0)) {
        runtime.spawn(move || produce(&sender));
        runtime.spawn(move || consume(&receiver));
    }
    for _ in 0..duration.as_secs() {
        restart_child_time_limit();
        std::thread::sleep(millis(1000));
    }
    let stacks = profiler.report().build().unwrap().data;
    for function in ["produce", "consume"] {
        let through = stacks
            .iter()
            .filter(|(stack, _)| stack.frames.iter().flatten().any(|frame| frame.name().ends_with(function)));
        let (samples, all): (isize, isize) = (through.map(|(_, count)| count).sum(), stacks.values().sum());
        eprintln!("{samples} of {all} samples in {function}");
        assert!(samples > 0);
    }
}

#[test]
fn pprof_samples_tasks_that_switch_and_shows_their_functions() {
    isolated(|| profile_switching(millis(2000)));
}

#[test]
#[ignore = "takes ten minutes"]
fn pprof_samples_tasks_that_switch_for_ten_minutes() {
    eprint!("{}", isolated(|| profile_switching(millis(600_000))).unwrap_or_default());
}
