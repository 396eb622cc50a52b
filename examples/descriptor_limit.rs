//! A server that leaks connections until it has no descriptors left, stays up, and shows the leak.

use clap::{Parser, value_parser};
use greenroom::channel::{self, Sender};
use greenroom::io::{self, Read, Write};
use greenroom::net::{TcpListener, TcpStream};
use greenroom::{Runtime, sleep, spawn};
use greenroom_examples::{Claims, Result, conclude, say};
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// Only turns a hang into an error.
const PATIENCE: Duration = Duration::from_secs(30);
const ECHOES: u8 = 20;
const ECHO_INTERVAL: Duration = Duration::from_millis(10);
/// A loop that spun would fail hundreds of times as often.
const MOST_FAILURES_PER_SECOND: f64 = 200.0;

/// Runs a leaking echo server into its descriptor limit, checks that it goes on serving without
/// spinning, prints the diagnosis, then frees the leak and sees the backlog drain.
#[derive(Parser)]
struct Options {
    /// The limit on descriptors. As many clients come and go
    #[arg(short, long, default_value_t = 100, value_parser = value_parser!(u16).range(32..=1000))]
    limit: u16,
}

/// The plain loop. Its bug is that finished connections go to a queue which nobody empties.
fn serve(listener: &TcpListener, finished: &Sender<TcpStream>, failures: &Sender<io::Error>) {
    for connection in listener.incoming() {
        match connection {
            Ok(stream) => {
                let finished = finished.clone();
                spawn(move || io::copy(&mut &stream, &mut &stream).map(|_| finished.send(stream)));
            }
            Err(error) => _ = failures.send(error),
        }
    }
}

fn main() -> ExitCode {
    let limit = Options::parse().limit;
    conclude(Runtime::new().map_err(Into::into).and_then(|runtime| runtime.block_on(|| experiment(limit))))
}

fn experiment(limit: u16) -> Result<Claims> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let mut resident = TcpStream::connect(address)?;
    resident.set_read_timeout(Some(PATIENCE))?;
    // These wait in the backlog, already closed, so they take none of this process's descriptors.
    let visitors = usize::from(limit);
    (0..visitors).try_for_each(|_| TcpStream::connect_timeout(&address, PATIENCE).map(drop))?;
    lower_limit(limit)?;

    let ((finished, leaked), (failures, failed)) = (channel::unbounded(), channel::unbounded());
    let began = Instant::now();
    spawn(move || serve(&listener, &finished, &failures));
    let error = failed.recv_timeout(PATIENCE)?;
    say!("accept: {error}\n");

    let mut echoed = 0;
    for byte in 0..ECHOES {
        let mut echo = [0];
        resident.write_all(&[byte])?;
        resident.read_exact(&mut echo)?;
        echoed += u8::from(echo == [byte]);
        sleep(ECHO_INTERVAL);
    }
    let failure_rate = failed.len() as f64 / began.elapsed().as_secs_f64();

    let diagnosis = io::open_descriptors();
    say!("{diagnosis}\n");
    let (leak, held) = (&diagnosis.groups[0], diagnosis.count());
    let waiting = visitors - leak.numbers.len().min(visitors);
    let served = (0..visitors).map_while(|_| leaked.recv_timeout(PATIENCE).ok()).count();

    let mut claims = Claims::default();
    claims.check(error.raw_os_error() == Some(libc::EMFILE), "the loop saw the operating system's error");
    claims.check(
        failure_rate < MOST_FAILURES_PER_SECOND,
        format!("it did not spin: {failure_rate:.0} tries a second"),
    );
    claims.check(echoed == ECHOES, format!("a live connection got {echoed} of {ECHOES} echoes meanwhile"));
    claims.check(
        held >= limit.into() && leak.close_wait && leak.opened_at.is_some_and(|site| site.file() == file!()),
        "with no descriptor free, the diagnosis put the leak and its line first",
    );
    claims.check(served == visitors, format!("once the leak was freed, the backlog of {waiting} drained"));
    Ok(claims)
}

fn lower_limit(limit: u16) -> Result<()> {
    let limits = libc::rlimit { rlim_cur: limit.into(), rlim_max: limit.into() };
    // SAFETY: `limits` is a live local.
    match unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limits) } {
        0 => Ok(()),
        _ => {
            Err(format!("cannot set the descriptor limit to {limit}: {}", io::Error::last_os_error()).into())
        }
    }
}
