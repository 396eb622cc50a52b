//! Takes one sample on OS threads, in a program that greenroom is not linked into. The harness passes
//! the job as JSON.

use std::env;

use greenroom_benches::{measure, std_sync};

fn main() {
    assert!(!std_sync::is_hooked(), "this program must not have greenroom's hook");
    let job = serde_json::from_str(env::args().nth(1).expect("a job").leak()).expect("a job");
    measure::publish(std_sync::run(job, &std_sync::OS_THREADS).as_ref());
}
