//! The policy's promises, checked on simulated machines that are larger than any that the tests run on.
//!
//! `cargo test --lib simulation -- --nocapture` prints the figures.

mod machine;

use machine::{Act, Machine, Program};
use std::time::Duration;

const MILLISECOND: Duration = Duration::from_millis(1);
const PROMPT: Duration = Duration::from_millis(25);
const SHORT: Duration = Duration::from_millis(400);
/// When a line becomes backlog some tasks gain a few turns, which evens out over many.
const LONG: Duration = Duration::from_secs(2);
const TREE_HEIGHT: u32 = 30;

enum Task {
    /// A connection that was due at this time. It spawns its handler.
    Accept(Duration),
    Handle(Duration),
    Compute(Duration),
    /// Spawns this many that each compute for this long.
    Fan(usize, Duration),
    /// With its height, and its parent's place in `Service::parents`.
    Node(u32, Option<usize>),
    Joined(usize),
    /// Each runs for ever, with its place in `Service::turns`.
    Yielder(usize),
    Client(usize),
}

struct Service {
    random: fastrand::Rng,
    worst_wait: Duration,
    unanswered: usize,
    /// How many children each node waits for, and its own parent.
    parents: Vec<(u8, Option<usize>)>,
    stacks: usize,
    most_stacks: usize,
    computed: usize,
    /// How many turns each has had, and when it had the last.
    turns: Vec<(u32, Duration)>,
    longest_gap: Duration,
}

impl Service {
    fn about(&mut self, time: Duration) -> Duration {
        time.mul_f64(0.5 + self.random.f64())
    }

    fn end_node(&mut self, parent: Option<usize>) -> Vec<Act<Task>> {
        self.stacks -= 1;
        let was_last = |&parent: &usize| {
            self.parents[parent].0 -= 1;
            self.parents[parent].0 == 0
        };
        Vec::from_iter(parent.filter(was_last).map(|parent| Act::Wake(Task::Joined(parent))))
    }
}

impl Program for Service {
    type Task = Task;

    fn run(&mut self, task: &Task, now: Duration) -> Duration {
        if let Task::Node(..) = task {
            self.stacks += 1;
            self.most_stacks = self.most_stacks.max(self.stacks);
        }
        match *task {
            Task::Compute(time) => time,
            Task::Node(0, _) => self.about(MILLISECOND / 2),
            Task::Yielder(index) | Task::Client(index) => {
                let (count, last) = self.turns[index];
                self.longest_gap = self.longest_gap.max(if count == 0 { Duration::ZERO } else { now - last });
                self.turns[index] = (count + 1, now);
                self.about(MILLISECOND / 2)
            }
            _ => self.about(Duration::from_micros(5)),
        }
    }

    fn stop(&mut self, task: Task, now: Duration) -> Vec<Act<Task>> {
        match task {
            Task::Accept(due) => return vec![Act::Spawn(Task::Handle(due))],
            Task::Handle(due) => {
                (self.worst_wait, self.unanswered) = (self.worst_wait.max(now - due), self.unanswered - 1)
            }
            Task::Compute(_) => self.computed += 1,
            Task::Fan(count, time) => return (0..count).map(|_| Act::Spawn(Task::Compute(time))).collect(),
            Task::Node(0, parent) => return self.end_node(parent),
            Task::Node(height, parent) => {
                self.parents.push((2, parent));
                return (0..2)
                    .map(|_| Act::Spawn(Task::Node(height - 1, Some(self.parents.len() - 1))))
                    .collect();
            }
            Task::Joined(node) => return self.end_node(self.parents[node].1),
            Task::Yielder(_) => return vec![Act::Yield(task)],
            Task::Client(_) => return vec![Act::Arrive(self.about(MILLISECOND / 10), task)],
        }
        Vec::new()
    }
}

/// Runs `load` at each size of machine, with connections that arrive from 150 ms on. Checks that every core is
/// used, and gives `check` the machine and its size.
fn simulate(
    name: &str,
    length: Duration,
    load: impl Fn(usize) -> Vec<Task>,
    check: impl Fn(&Machine<Service>, usize),
) {
    const WARM_UP: Duration = Duration::from_millis(150);
    const CONNECTIONS: u32 = 50;
    for (processors, seeds) in [(2, 0..8), (16, 0..2), (128, 0..1)] {
        for seed in seeds {
            let (random, tasks) = (fastrand::Rng::with_seed(seed), load(processors));
            let counted =
                tasks.iter().filter(|task| matches!(task, Task::Yielder(_) | Task::Client(_))).count();
            let (worst_wait, parents, stacks, most_stacks, computed, longest_gap) = Default::default();
            let (unanswered, turns) = (CONNECTIONS as usize, vec![Default::default(); counted]);
            let service = Service {
                random,
                worst_wait,
                unanswered,
                parents,
                stacks,
                most_stacks,
                computed,
                turns,
                longest_gap,
            };
            let mut machine = Machine::new(processors, seed, service);
            tasks.into_iter().for_each(|task| machine.arrive(Duration::ZERO, task));
            for due in (0..CONNECTIONS).map(|index| WARM_UP + 5 * MILLISECOND * index) {
                machine.arrive(due, Task::Accept(due));
            }
            machine.run_for(WARM_UP);
            let utilisation = machine.run_for(length);
            let Service { worst_wait, most_stacks, longest_gap, .. } = machine.program;
            println!(
                "{name}, {processors} processors, seed {seed}: utilisation {:.1}%, worst wait {worst_wait:.1?}, \
                 {most_stacks} stacks, {} computing threads, longest gap {longest_gap:.1?}",
                utilisation * 100.0,
                machine.most_computing
            );
            assert!(utilisation > 0.95);
            assert_eq!(machine.program.unanswered, 0);
            assert!(machine.most_computing <= 5 * processors);
            check(&machine, processors);
        }
    }
}

fn assert_prompt(machine: &Machine<Service>, _: usize) {
    assert!(machine.program.worst_wait < PROMPT);
}

fn assert_served_equally(machine: &Machine<Service>, _: usize) {
    let counts = || machine.program.turns.iter().map(|(count, _)| *count);
    let (least, most) = (counts().min().unwrap(), counts().max().unwrap());
    println!("from {least} to {most} turns");
    assert!(most <= 2 * least);
}

#[test]
fn a_spawn_tree_unfolds_depth_first_and_delays_nobody() {
    simulate(
        "tree",
        SHORT,
        |_| vec![Task::Node(TREE_HEIGHT, None)],
        |machine, processors| {
            assert_prompt(machine, processors);
            // A branch for each doubling from a time slice to the length of the run, and two to spare.
            assert!(machine.program.most_stacks <= processors * TREE_HEIGHT as usize * 10);
        },
    );
}

#[test]
fn a_crowd_of_woken_tasks_delays_nobody() {
    simulate(
        "woken",
        SHORT,
        |processors| (0..400 * processors).map(|_| Task::Compute(10 * MILLISECOND)).collect(),
        assert_prompt,
    );
}

#[test]
fn a_crowd_of_new_tasks_delays_nobody() {
    simulate(
        "spawned",
        SHORT,
        |processors| vec![Task::Fan(2000 * processors, 2 * MILLISECOND)],
        assert_prompt,
    );
}

#[test]
fn endless_computations_delay_nobody_and_let_bulk_work_through() {
    let load = |processors| {
        let endless = (0..2 * processors).map(|_| Task::Compute(Duration::from_secs(3600)));
        endless.chain([Task::Fan(100, MILLISECOND)]).collect()
    };
    simulate("endless", SHORT, load, |machine, processors| {
        assert_prompt(machine, processors);
        assert!(machine.program.computed > 16);
    });
}

#[test]
fn tasks_that_yield_get_turns_beside_a_tree() {
    let load =
        |processors| (0..5 * processors).map(Task::Yielder).chain([Task::Node(TREE_HEIGHT, None)]).collect();
    simulate("yielders", SHORT, load, |machine, processors| {
        assert_prompt(machine, processors);
        assert!(machine.program.turns.iter().all(|(count, _)| *count > 5));
        assert!(machine.program.longest_gap < 100 * MILLISECOND);
    });
}

#[test]
fn too_many_tasks_that_yield_are_served_equally() {
    simulate(
        "overload by yielders",
        LONG,
        |processors| (0..50 * processors).map(Task::Yielder).collect(),
        assert_served_equally,
    );
}

#[test]
fn too_many_clients_are_served_equally() {
    simulate(
        "overload by clients",
        LONG,
        |processors| (0..50 * processors).map(Task::Client).collect(),
        assert_served_equally,
    );
}
