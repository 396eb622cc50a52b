//! One program, compiled against crossbeam-channel and against ours, must do the same.

use crate::support;

/// Defines the program in a module, over the channel library at `$library`.
macro_rules! program {
    ($module:ident, $($library:tt)*) => {
        mod $module {
            use $($library)*::*;
            use std::error::Error;
            use std::panic::{RefUnwindSafe, UnwindSafe};
            use std::time::{Duration, Instant};

            /// The errors' wording differs, so this keeps only which of the two kinds it is.
            fn shown<T: std::fmt::Debug, E: Error>(result: Result<T, E>) -> String {
                format!("{:?}", result.map_err(|error| error.to_string().contains("disconnected")))
            }

            /// What a seeded sequence of operations that never wait gives, step by step.
            pub fn transcript(seed: u64, capacity: Option<usize>) -> Vec<String> {
                let mut rng = fastrand::Rng::with_seed(seed);
                let (sender, receiver) = capacity.map_or_else(unbounded, bounded);
                let (mut senders, mut receivers) = (vec![sender], vec![receiver]);
                let mut step = |n: u32| {
                    let mut select = Select::new_biased();
                    Some(match (rng.u8(..20), senders.last(), receivers.last()) {
                        (0..=2, Some(end), _) => shown(end.try_send(n)),
                        (3, Some(end), _) => shown(end.send_timeout(n, Duration::ZERO)),
                        (4, Some(end), _) => shown(end.send_deadline(n, Instant::now())),
                        // Not after the last receiver: ours then drops the messages, as std's does.
                        (5, Some(end), Some(_)) => format!("{end:?} {:?}", (end.len(), end.is_empty(), end.is_full(), end.capacity())),
                        (6, _, Some(end)) => shown(end.try_recv()),
                        (7, _, Some(end)) => shown(end.recv_timeout(Duration::ZERO)),
                        (8, _, Some(end)) => shown(end.recv_deadline(Instant::now())),
                        (9, _, Some(end)) => format!("{:?}", Vec::from_iter(end.try_iter().take(2))),
                        (10, _, Some(end)) => format!("{end:?} {:?}", (end.len(), end.is_empty(), end.is_full(), end.capacity())),
                        (11, Some(input), output) => select_biased! {
                            send(input, n) -> sent => shown(sent),
                            recv(output.unwrap_or(&never())) -> message => shown(message),
                            default => "neither".to_owned(),
                        },
                        (12, Some(input), Some(output)) => {
                            let indices = [select.recv(output), select.send(input)];
                            shown(select.try_select().map(|operation| match operation.index() == indices[0] {
                                true => shown(operation.recv(output)),
                                false => shown(operation.send(input, n)),
                            }))
                        }
                        (13, _, Some(end)) => format!("{} {:?}", select.recv(end), select.try_ready()),
                        (14, Some(end), _) => format!("{} {:?}", select.send(end), select.ready_timeout(Duration::ZERO)),
                        (15 | 16, Some(end), _) => return (senders.push(end.clone()), None).1,
                        (17, _, Some(end)) => return (receivers.push(end.clone()), None).1,
                        (18, ..) => format!("{:?}", senders.pop()),
                        (19, ..) if rng.bool() => format!("{:?}", receivers.pop()),
                        _ => return None,
                    })
                };
                (0..100).filter_map(&mut step).collect()
            }

            pub fn clocks() -> Vec<String> {
                let (past, hour) = (Instant::now(), Duration::from_secs(3600));
                let look = |end: &Receiver<Instant>| {
                    let state = (end.len(), end.is_empty(), end.is_full(), end.capacity(), end.same_channel(&end.clone()));
                    format!("{state:?} {}", shown(end.try_recv().map(drop)))
                };
                let ends = [at(past), after(Duration::ZERO), after(hour), tick(Duration::ZERO), tick(hour), never()];
                ends.iter().flat_map(|end| [look(end), look(end), end.same_channel(&never()).to_string()]).collect()
            }

            /// Each way to write a `select!`, and what it gave.
            #[rustfmt::skip]
            pub fn forms() -> Result<Vec<i32>, Box<dyn Error>> {
                let ((input, mut output), soon) = (unbounded(), Duration::from_millis(1));
                let (boxed, shared) = (Box::new(input.clone()), std::sync::Arc::new(output.clone()));
                let mut seen = vec![
                    select! { default => 1 },
                    select! { default() => 2, },
                    select! { default(soon,) => { 3 } },
                    select!(default => 4, recv(output) -> _ => 0),
                    select! { send(input, 5) -> sent => sent.map(|()| 0)? },
                    select! { recv(output) -> message => message? },
                    select! { send(&&input, 6,) -> _ => { 0 } recv(never::<()>(),) -> _ => { 0 } },
                    select! { recv(&&output) -> mut message => { message = message.map(|n| n + 1); message? }, },
                    select! { send(boxed, 8) -> _ => 0, default(soon) => unreachable!() },
                    select! { recv(shared) -> message => match message { Ok(n) => n, Err(_) => 0 }, default => 0 },
                    select! { recv(None.unwrap_or(&never::<()>())) -> _ => 0, recv(after(soon)) -> _ => 9 },
                    select! { recv(output) -> _ => 0, default => select! { default => 10 } },
                    select! { recv(output) -> ref _message => 0, default => if output.is_empty() { 11 } else { 0 } },
                ];
                let owned = 12.to_string();
                select_biased! {
                    send(input, owned.parse()?) -> _ => drop(owned),
                    send(input, 0) -> _ => drop(owned),
                }
                'outer: loop {
                    select! {
                        recv(output) -> message => {
                            seen.push(message?);
                            output = never();
                            continue;
                        }
                        default => break 'outer,
                    }
                }
                select! { recv(output) -> _ => drop(output), default => drop(output) }
                Ok(seen)
            }

            const _: fn() = || {
                fn handle<T: Send + Sync + Clone + UnwindSafe + RefUnwindSafe + std::fmt::Debug>() {}
                fn list<T: Send + Sync + Clone + Default + std::fmt::Debug>() {}
                fn error<T: Error + Copy + Eq + Send + Sync>() {}
                let _ = (handle::<Sender<std::cell::Cell<u8>>>, handle::<Receiver<std::cell::Cell<u8>>>, list::<Select<'_>>);
                let _ = (error::<SendError<u8>>, error::<TrySendError<u8>>, error::<SendTimeoutError<u8>>);
                let _ = (error::<RecvError>, error::<TryRecvError>, error::<RecvTimeoutError>);
                let _ = (error::<TrySelectError>, error::<SelectTimeoutError>);
            };
        }
    };
}

program!(ours, greenroom::channel);
program!(theirs, crossbeam_channel);

#[test]
fn operations_that_never_wait_give_the_same_results() {
    support::in_task(1, || {
        for capacity in [Some(0), Some(1), Some(4), None] {
            for seed in 0..100 {
                let (ours, theirs) = (ours::transcript(seed, capacity), theirs::transcript(seed, capacity));
                let difference = ours.iter().zip(&theirs).enumerate().find(|(_, (a, b))| a != b);
                assert_eq!((difference, ours.len()), (None, theirs.len()), "seed {seed}, {capacity:?}");
            }
        }
    });
}

#[test]
fn clocks_look_the_same() {
    assert_eq!(ours::clocks(), theirs::clocks());
}

#[test]
fn every_form_of_select_compiles_and_gives_the_same() {
    assert_eq!(ours::forms().unwrap(), theirs::forms().unwrap());
}
