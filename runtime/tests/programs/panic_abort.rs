//! Shuts a runtime down under parked tasks. `tasks/panics.rs` builds this with `panic=abort`, where the
//! tasks that do not obey the cancel cannot be unwound, and so are leaked and counted.

use greenroom::task::{self, ShutDown};
use greenroom::{Runtime, channel, io};
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

fn main() -> io::Result<()> {
    let (runtime, held) = (Runtime::new()?, Arc::new(()));
    let waits: [fn(); 3] = [
        || _ = io::pipe().and_then(|(mut reader, _writer)| reader.read(&mut [0])),
        || task::sleep(Duration::MAX),
        || _ = channel::never::<()>().recv(),
    ];
    let start = |wait: fn()| {
        let held = Arc::clone(&held);
        runtime.spawn(move || {
            wait();
            drop(held);
        })
    };
    let tasks: Vec<_> = waits.repeat(10).into_iter().map(start).collect();
    while runtime.stats().tasks.parked < tasks.len() {
        task::sleep(Duration::from_millis(1));
    }

    let left = runtime.shutdown_timeout(Duration::from_millis(100)).left.len();
    let outcomes: Vec<_> = tasks.into_iter().map(|task| task.join()).collect();
    let returned = outcomes.iter().filter(|outcome| outcome.is_ok()).count();
    let told =
        outcomes.iter().filter(|outcome| outcome.as_ref().is_err_and(|why| why.is::<ShutDown>())).count();
    let dropped = outcomes.len() + 1 - Arc::strong_count(&held);
    let again = Runtime::new()?.block_on(|| "ran again");
    println!("returned {returned}, left {left}, told {told}, dropped {dropped}, then {again}");
    Ok(())
}
