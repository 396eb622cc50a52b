//! Takes one sample on OS threads, in a program that greenroom is not linked into. The harness passes
//! the job as JSON.

use std::{env, thread};

use greenroom_benches::job::Job;
use greenroom_benches::measure::{self, Report};
use greenroom_benches::{compute, std_sync};

fn main() {
    assert!(!std_sync::is_hooked(), "this program must not have greenroom's hook");
    let job: Job = serde_json::from_str(env::args().nth(1).expect("a job").leak()).expect("a job");
    let report = match job.workload {
        "endless" => Some(endless(job)),
        _ => std_sync::run(job, &std_sync::OS_THREADS),
    };
    measure::publish(report.as_ref());
}

fn endless(job: Job) -> Report {
    for _ in 0..job.tasks * job.processors as u64 {
        thread::spawn(compute::burn_forever);
    }
    job.probes.run(|probe| drop(thread::spawn(|| probe.compute()))).report("request")
}
