//! Dumps, the panic message, the trace line, metrics and the timeline.

use crate::support;

use greenroom::diagnostics::{Dump, TaskSnapshot, TaskState, Timeline};
use greenroom::net::{TcpListener, TcpStream};
use greenroom::sync::{Barrier, Condvar, Mutex, RwLock, Semaphore};
use greenroom::{Runtime, channel, task};
use serde_json::Value;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{env, fs, thread};
use support::*;

const AWKWARD_NAME: &str = "a \"quoted\\\" name\n\u{1b}[31m </script> \u{0} é";

fn named(name: &str, f: impl FnOnce() + Send + 'static) -> task::JoinHandle<()> {
    task::Builder::new().name(name.to_owned()).spawn(f).unwrap()
}

fn find<'a>(dump: &'a Dump, name: &str) -> &'a TaskSnapshot {
    dump.tasks
        .iter()
        .find(|task| task.name.as_deref() == Some(name))
        .unwrap_or_else(|| panic!("no {name} in {dump}"))
}

fn parked(count: usize) {
    eventually("the tasks park", || greenroom::stats().tasks.parked == count);
}

#[test]
fn a_dump_says_what_each_task_waits_for() {
    in_task(2, || {
        static MUTEX: Mutex<()> = Mutex::new(());
        static RW_LOCK: RwLock<()> = RwLock::new(());
        let _held = (MUTEX.lock(), RW_LOCK.read());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let ((_sender, receiver), (sender, _receiver)) = (channel::bounded::<()>(1), channel::bounded(0));
        let other = receiver.clone();

        let sleeper = named("sleep", || greenroom::sleep(Duration::from_secs(3600)));
        let joining = format!("joining task {}", sleeper.task().id());
        named("join", || drop(sleeper.join()));
        named("accept", move || drop(listener.accept()));
        named("mutex", || drop(MUTEX.lock()));
        named("write", || drop(RW_LOCK.write()));
        named("receive", move || _ = receiver.recv());
        named("send", move || _ = sender.send(()));
        named(
            "select",
            move || channel::select! { recv(other) -> _ => (), recv(channel::never::<()>()) -> _ => () },
        );
        named("semaphore", || drop(Semaphore::new(0).acquire()));
        named("barrier", || _ = Barrier::new(2).wait());
        named("condvar", || drop(Condvar::new().wait(Mutex::new(()).lock().unwrap())));
        named("park", task::park);
        parked(12);
        greenroom::sleep(millis(50));

        let dump = greenroom::dump();
        for (name, words) in [
            ("sleep", "sleep of 3600s"),
            ("join", &joining),
            ("accept", if support::platform::has_thread_per_task() { "descriptor" } else { &address }),
            ("mutex", "mutex 0x"),
            ("write", "to write RwLock"),
            ("receive", "receive from channel"),
            ("send", "send on channel"),
            ("select", "select of 2"),
            ("semaphore", "permit"),
            ("barrier", "Barrier"),
            ("condvar", "Condvar"),
            ("park", "task::park"),
        ] {
            let task = find(&dump, name);
            assert_eq!(task.state, TaskState::Parked);
            assert!(task.activity.contains(words), "{task}");
            assert!((millis(50)..TIME_LIMIT).contains(&task.duration), "{task}");
            assert_eq!(task.spawn_site.file(), file!());
        }
        assert_eq!(find(&dump, "main").state, TaskState::Running);
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_backtrace_has_the_tasks_own_frames_and_alike_tasks_are_grouped() {
    #[inline(never)]
    fn serve_connection(mut stream: TcpStream) {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        stream.write_all(&byte).unwrap();
    }
    in_task(2, || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = |index| {
            let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let (stream, _) = listener.accept().unwrap();
            named(&format!("connection {index}"), move || serve_connection(stream));
            client
        };
        let clients: Vec<_> = (0..200).map(connect).collect();
        parked(200);

        let dump = greenroom::dump();
        let (task, text) = (find(&dump, "connection 7"), dump.to_string());
        assert!(task.activity.contains(&format!("to {}", clients[7].local_addr().unwrap())), "{task}");
        let backtrace = task.backtrace.as_deref().unwrap();
        assert!(backtrace.contains("serve_connection"), "{backtrace}");
        assert!(!backtrace.contains("corosensei") && !backtrace.contains("dump"), "{backtrace}");
        assert!(text.contains("200 parked tasks") && text.lines().count() < 40, "{text}");
        assert!(
            dump.resident_stack_bytes >= 200 * 4096 && dump.resident_stack_bytes < dump.stats.stack_bytes
        );

        for mut client in clients {
            client.write_all(b"x").unwrap();
            client.read_exact(&mut [0]).unwrap();
        }
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_dump_shows_tasks_that_hold_threads_or_have_not_started() {
    bounded(|| {
        let runtime = Runtime::builder().processors(1).max_threads(7).on_stall(|_| ()).build().unwrap();
        let (release, released) = mpsc::channel::<()>();
        let released = Arc::new(std::sync::Mutex::new(released));
        let spawn = |announce: bool| {
            let released = Arc::clone(&released);
            let wait = move || greenroom::as_os_thread(|| _ = released.lock().unwrap().recv());
            runtime.spawn(move || if announce { greenroom::blocking(wait) } else { wait() })
        };
        let tasks: Vec<_> = [true, true, false, false, false, false, false].into_iter().map(spawn).collect();
        let count = |dump: &Dump, state| dump.tasks.iter().filter(|task| task.state == state).count();
        let states = [TaskState::Blocking, TaskState::Parked, TaskState::Unannounced, TaskState::Unstarted];
        eventually("the cap fills", || {
            let dump = runtime.dump();
            states.map(|state| count(&dump, state)) == [1, 1, 4, 1]
        });
        let text = runtime.dump().to_string();
        assert!(text.contains(&format!("in a blocking call made at {}", file!())), "{text}");
        assert!(text.contains("waiting for a thread to make a blocking call"), "{text}");
        drop(release);
        tasks.into_iter().for_each(|task| task.join().unwrap());
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn dumps_lose_no_wake_up() {
    bounded(|| {
        let (runtime, stop) = (runtime(2), Arc::new(AtomicBool::new(false)));
        let pair = |_| {
            let ((ping, pings), (pong, pongs), stop) =
                (channel::bounded(0), channel::bounded(1), Arc::clone(&stop));
            runtime.spawn(move || pings.iter().for_each(|ball: u64| pong.send(ball).unwrap()));
            runtime.spawn(move || {
                for ball in (0..).take_while(|_| !stop.load(SeqCst)) {
                    ping.send(ball).unwrap();
                    assert_eq!(pongs.recv(), Ok(ball));
                }
            })
        };
        let players: Vec<_> = (0..8).map(pair).collect();
        let traced = |_| runtime.dump().tasks.iter().filter(|task| task.backtrace.is_some()).count();
        eventually("many tasks are traced", || (0..100).map(traced).sum::<usize>() > 100);
        stop.store(true, SeqCst);
        players.into_iter().for_each(|player| player.join().unwrap());
    });
}

#[test]
fn names_stay_on_one_line_of_a_dump() {
    in_task(1, || {
        named(AWKWARD_NAME, task::park);
        parked(1);
        let text = greenroom::dump().to_string();
        assert!(text.contains(&format!("{AWKWARD_NAME:?}")) && !text.contains('\u{1b}'), "{text}");
    });
}

#[test]
fn sigquit_dumps_and_the_process_runs_on() {
    let body = || {
        let (mut reader, writer) = std::io::pipe().unwrap();
        // SAFETY: both descriptors are open. The test reads its own standard error.
        unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&writer), libc::STDERR_FILENO) };
        named("the idler", task::park);
        parked(1);
        // SAFETY: the call takes no pointers.
        unsafe { libc::raise(libc::SIGQUIT) };
        let mut text = Vec::new();
        while !String::from_utf8_lossy(&text).contains("\"the idler\": in task::park") {
            let mut chunk = [0; 4096];
            let length = reader.read(&mut chunk).unwrap();
            text.extend(&chunk[..length]);
        }
    };
    let Some(output) = child_output(|command| _ = command.env("GREENROOM_SIGQUIT", "Yes"), body) else {
        return;
    };
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn a_panic_names_its_task_and_spawn_site() {
    let Some(stderr) = isolated(|| assert!(named("parser", || panic!("bad input")).join().is_err())) else {
        return;
    };
    assert!(
        stderr.contains(&format!("\"parser\" (spawned at {}:", file!())) && stderr.contains("bad input"),
        "{stderr}"
    );
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn unannounced_blocking_and_computing_are_counted_by_spawn_site() {
    in_task(1, || {
        static STOP: AtomicBool = AtomicBool::new(false);
        let counts = |site| {
            let sites = greenroom::stats().unannounced;
            sites
                .iter()
                .find(|counts| counts.spawn_site == site)
                .map(|counts| (counts.blocked, counts.computed))
        };
        let announced = greenroom::spawn(|| greenroom::blocking(|| thread::sleep(millis(30))));
        let blocker = greenroom::spawn(|| {
            (0..).take_while(|_| !STOP.load(SeqCst)).for_each(|_| thread::sleep(millis(100)))
        });
        let spinner = greenroom::spawn(|| {
            (0..).take_while(|_| !STOP.load(SeqCst)).for_each(|_| std::hint::spin_loop())
        });
        let [announced_site, blocker_site, spinner_site] =
            [&announced, &blocker, &spinner].map(|task| task.task().spawn_site());
        eventually("both are caught", || counts(blocker_site).is_some() && counts(spinner_site).is_some());
        announced.join().unwrap();
        assert_eq!(
            [announced_site, blocker_site, spinner_site].map(counts),
            [None, Some((1, 0)), Some((0, 1))]
        );
        STOP.store(true, SeqCst);
    });
}

#[test]
fn the_trace_line_comes_at_each_interval_even_when_idle() {
    let body = || {
        let _runtime = runtime(3);
        thread::sleep(Duration::from_secs(1));
    };
    let Some(output) = child_output(|command| _ = command.env("GREENROOM_SCHEDTRACE", " 100ms"), body) else {
        return;
    };
    let stderr = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = stderr.lines().filter(|line| line.contains("SCHED ")).collect();
    assert!(lines.len() >= 3, "{stderr}");
    let idle = format!("processors=3 (idle=3) threads={} ", support::platform::idle_threads(3));
    assert!(lines.last().unwrap().contains(&idle), "{stderr}");
    let millis = |line: &&str| {
        line.split_once("SCHED ").unwrap().1.split_once("ms").unwrap().0.parse::<usize>().unwrap()
    };
    assert!(lines.iter().map(millis).enumerate().all(|(index, time)| time >= index * 100), "{stderr}");
}

#[test]
fn a_bad_diagnostic_setting_is_named() {
    isolated(|| {
        for (variable, value) in [
            ("GREENROOM_SCHEDTRACE", "soon"),
            ("GREENROOM_SIGQUIT", "maybe"),
            ("GREENROOM_TRACE", "/no/such/folder/t.json"),
        ] {
            // SAFETY: this process has no other thread that reads the environment.
            unsafe { env::set_var(variable, value) };
            let error = Runtime::new().unwrap_err().to_string();
            assert!(error.contains(variable) && error.contains(value), "{error}");
            // SAFETY: as above.
            unsafe { env::remove_var(variable) };
        }
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn the_histogram_shows_a_woken_task_that_was_kept_waiting() {
    in_task(1, || {
        let before = greenroom::stats();
        (0..10).for_each(|_| greenroom::sleep(millis(1)));
        let after = greenroom::stats();
        assert!(after.timers_fired - before.timers_fired >= 1 && after.polls > before.polls);
        assert_eq!(after.identities_made - after.identities_retired, after.stacks as u64);

        // A plain thread wakes the waiter while this task keeps the only processor.
        let (sender, receiver) = channel::bounded(1);
        let waiter = greenroom::spawn(move || receiver.recv().unwrap());
        parked(1);
        let before = greenroom::stats().wake_to_run;
        greenroom::as_os_thread(|| {
            sender.send(()).unwrap();
            thread::sleep(Duration::from_micros(300));
        });
        waiter.join().unwrap();
        let lag = greenroom::stats().wake_to_run.since(&before);
        assert!(lag.count() >= 1 && lag.quantile(1.0).unwrap() > Duration::from_micros(16), "{lag:?}");
        assert_eq!(before.since(&before).quantile(0.5), None);
    });
}

/// Wakes, a steal, a hand-off and a new thread.
fn eventful_work() {
    runtime(2).block_on(|| {
        named(AWKWARD_NAME, || greenroom::sleep(millis(1))).join().unwrap();
        eventually("a steal", || {
            let tasks: Vec<_> = (0..8)
                .map(|_| greenroom::spawn(|| greenroom::blocking(|| thread::sleep(millis(5)))))
                .collect();
            tasks.into_iter().for_each(|task| task.join().unwrap());
            let stats = greenroom::stats();
            stats.steals > 0 && stats.threads.peak > 3
        });
    });
}

fn check_timeline(text: &str) {
    let events: Vec<Value> = serde_json::from_str(text).unwrap();
    let with = |phase: &'static str, name: &'static str| {
        events.iter().filter(move |event| event["ph"] == phase && event["name"] == name)
    };
    for (phase, name) in
        [("B", AWKWARD_NAME), ("i", "wake"), ("i", "steal"), ("i", "hand-off"), ("M", "thread_name")]
    {
        assert!(with(phase, name).next().is_some(), "no {name} event");
    }
    assert!(with("C", "runtime 1").any(|event| event["args"]["threads"].as_u64() > Some(3)));
    for track in with("M", "thread_name") {
        let edges: Vec<_> = events
            .iter()
            .filter(|event| event["tid"] == track["tid"] && (event["ph"] == "B" || event["ph"] == "E"))
            .collect();
        assert!(
            edges.chunks(2).all(|slice| slice.len() == 2 && slice[0]["ph"] == "B" && slice[1]["ph"] == "E")
        );
        assert!(edges.is_sorted_by_key(|event| event["ts"].as_f64()));
    }
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_timeline_has_every_kind_of_event_and_names_stay_text() {
    isolated(|| {
        let file = tempfile::NamedTempFile::new().unwrap();
        for _ in 0..2 {
            let timeline = Timeline::start(file.path()).unwrap();
            assert!(Timeline::start(file.path()).unwrap_err().to_string().contains("already"));
            eventful_work();
            timeline.finish().unwrap();
            check_timeline(&fs::read_to_string(file.path()).unwrap());
        }
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn the_environment_starts_a_timeline_that_is_complete_at_exit() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let Some(output) = child_output(|command| _ = command.env("GREENROOM_TRACE", file.path()), eventful_work)
    else {
        return;
    };
    assert!(output.status.success(), "{output:?}");
    check_timeline(&fs::read_to_string(file.path()).unwrap());
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_timeline_that_cannot_be_written_in_time_drops_events_in_bounded_memory() {
    isolated(|| {
        let (mut reader, writer) = std::io::pipe().unwrap();
        let timeline =
            Timeline::start(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&writer))).unwrap();
        drop(writer);
        let before = process_status("VmRSS");
        runtime(1).block_on(|| (0..1_000_000).for_each(|_| greenroom::yield_now()));
        assert!(process_status("VmRSS") < before + 20_000, "a million events would take 40 MB");

        let text = thread::spawn(move || std::io::read_to_string(&mut reader).unwrap());
        timeline.finish().unwrap();
        assert!(text.join().unwrap().contains("events dropped"));
    });
}
