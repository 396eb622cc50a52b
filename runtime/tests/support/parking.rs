//! Putting tasks in a known state.

use super::eventually;
use greenroom::JoinHandle;
use greenroom::net::{TcpListener, TcpStream};
use std::panic::{self, AssertUnwindSafe};

/// Spawns `f`, and returns once one more task is parked. Call it from a task, while the runtime's
/// other tasks stay as they are.
#[track_caller]
pub fn spawn_parked<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let before = greenroom::stats().tasks.parked;
    let task = greenroom::spawn(f);
    greenroom::yield_now();
    eventually("the task parks", || greenroom::stats().tasks.parked > before);
    task
}

/// The two ends of a loopback connection.
pub fn connected() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

/// Panics without a report on standard error.
pub fn fail(message: &'static str) -> ! {
    panic::resume_unwind(Box::new(message))
}

/// The message that `f` panics with.
#[track_caller]
pub fn panic_message<T>(f: impl FnOnce() -> T) -> String {
    let payload = panic::catch_unwind(AssertUnwindSafe(f)).err().expect("it did not panic");
    let text = payload.downcast_ref::<&str>().map(|text| text.to_string());
    text.or_else(|| payload.downcast_ref().cloned()).expect("the payload is not text")
}
