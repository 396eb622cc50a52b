//! Thousands of connections, each with a task parked in a plain `read`, on a handful of threads.

use clap::{Parser, value_parser};
use greenroom::net::{TcpListener, TcpStream};
use greenroom::runtime::Builder;
use greenroom::{JoinHandle, Runtime};
use greenroom_examples::{Claims, Result, conclude, grouped, process, say, table};
use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{net, thread};

/// Only turns a hang into an error.
const PATIENCE: Duration = Duration::from_secs(30);
/// For the listener, the netpoller and readings from `/proc`.
const SPARE_DESCRIPTORS: usize = 16;

/// Parks a task in `read` on each of many loopback connections, counts the process's threads and
/// memory, then wakes every task and checks its reply.
#[derive(Parser)]
struct Options {
    /// How many connections to park
    #[arg(short, long, default_value_t = 5000, value_parser = value_parser!(u32).range(1..))]
    connections: u32,

    /// How many tasks may run at once [default: GREENROOM_PROCESSORS, or one for each CPU]
    #[arg(short, long)]
    processors: Option<usize>,

    /// Each task's stack in KiB; a small one needs fewer page tables [default: RUST_MIN_STACK, or 2 MiB]
    #[arg(short, long, value_name = "KIB")]
    stack_kib: Option<u32>,
}

/// The server: a task for each connection, written as if it were a thread.
fn serve(listener: &TcpListener, connections: usize) -> io::Result<Vec<JoinHandle<io::Result<()>>>> {
    let streams = listener.incoming().take(connections);
    streams.map(|stream| stream.map(|stream| greenroom::spawn(move || double(stream)))).collect()
}

fn double(mut stream: TcpStream) -> io::Result<()> {
    let mut number = [0; 8];
    stream.read_exact(&mut number)?; // Parks here, and holds no thread.
    stream.write_all(&(2 * u64::from_be_bytes(number)).to_be_bytes())
}

fn main() -> ExitCode {
    conclude(experiment(&Options::parse()))
}

fn experiment(options: &Options) -> Result<Claims> {
    let connections = options.connections as usize;
    let diagnostics = process::start_diagnostics()?;
    make_room_for(connections)?;
    let builder = options.processors.into_iter().fold(Runtime::builder(), Builder::processors);
    let runtime = options
        .stack_kib
        .into_iter()
        .fold(builder, |builder, kib| builder.stack_size((kib as usize) << 10))
        .build()?;
    let processors = runtime.stats().processors;
    let memory_before = process::memory()?;

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let server = runtime.spawn(move || serve(&listener, connections));
    let clients = (0..connections).map(|made| connect(address, made)).collect::<Result<Vec<_>>>()?;
    let tasks = server.join().expect("the server panicked")?;
    let parked = wait_until_parked(&runtime, connections);
    let (threads, memory) = (process::threads()?, process::memory()?.saturating_sub(memory_before));

    let began = Instant::now();
    let right_replies = exchange(&clients)?;
    let waking = began.elapsed();
    tasks.into_iter().try_for_each(|task| task.join().expect("a connection's task panicked"))?;
    // A thread outlives its use by the keep-alive, so one that the waking needed is still there.
    let threads_after = process::threads()?;

    let rows = [
        ("Tasks parked in read", grouped(parked)),
        ("Processors", grouped(processors)),
        ("OS threads, whole process", grouped(threads)),
        ("Tasks per thread", grouped(parked / threads)),
        ("Memory per connection", format!("{:.1} KB", memory as f64 / 1000.0 / connections as f64)),
        ("Time to wake them all", format!("{:.1} ms", waking.as_secs_f64() * 1000.0)),
        ("OS threads afterwards", grouped(threads_after)),
    ];
    say!("\n{}", table(&rows.map(|(name, value)| [name.to_owned(), value])));
    say!("  Threads and memory are from /proc/self/status. Memory is resident pages and");
    say!("  page tables, and leaves out the kernel's own for each socket.\n");

    let mut claims = Claims::default();
    claims.check(parked == connections, "every connection's task was parked at once");
    let allowed = processors + 2 + diagnostics;
    let also = if diagnostics > 0 { format!(", and {diagnostics} for diagnostics") } else { String::new() };
    claims.check(
        threads.max(threads_after) <= allowed,
        format!("at most {allowed} threads: one for each processor, the monitor and main{also}"),
    );
    claims.check(
        right_replies == connections,
        format!("{} of {} replies were right", grouped(right_replies), grouped(connections)),
    );
    Ok(claims)
}

/// Both ends of each connection are in this process, so each takes two descriptors.
fn make_room_for(connections: usize) -> Result<()> {
    let limit = greenroom::raise_descriptor_limit()? as usize;
    let others = process::descriptors()? + SPARE_DESCRIPTORS;
    let needed = 2 * connections + others;
    if needed <= limit {
        return Ok(());
    }
    let mut message = format!(
        "{} connections need {} descriptors, but the hard limit is {}.\n  \
         Raise it in this shell:  sudo prlimit --pid $$ --nofile={needed}\n  \
         or for a container:      docker run --ulimit nofile={needed} ...",
        grouped(connections),
        grouped(needed),
        grouped(limit),
    );
    if let fitting @ 1.. = limit.saturating_sub(others) / 2 {
        message += &format!("\n  or park fewer:           --connections {fitting}");
    }
    Err(message.into())
}

/// The clients are std's sockets on the main thread, so every task belongs to the server.
fn connect(address: net::SocketAddr, made: usize) -> Result<net::TcpStream> {
    let client = net::TcpStream::connect_timeout(&address, PATIENCE).map_err(|error| {
        let out_of_ports = error.kind() == io::ErrorKind::AddrNotAvailable;
        let hint = if out_of_ports { "; widen net.ipv4.ip_local_port_range, or park fewer" } else { "" };
        format!("cannot connect after {} connections: {error}{hint}", grouped(made))
    })?;
    client.set_read_timeout(Some(PATIENCE))?;
    Ok(client)
}

/// Returns how many tasks are parked.
fn wait_until_parked(runtime: &Runtime, tasks: usize) -> usize {
    let deadline = Instant::now() + PATIENCE;
    while runtime.stats().tasks.parked < tasks && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    runtime.stats().tasks.parked
}

/// Sends each connection its own number, and returns how many came back doubled.
fn exchange(clients: &[net::TcpStream]) -> io::Result<usize> {
    for (mut client, number) in clients.iter().zip(0_u64..) {
        client.write_all(&number.to_be_bytes())?;
    }
    let mut right = 0;
    for (mut client, number) in clients.iter().zip(0_u64..) {
        let mut reply = [0; 8];
        client.read_exact(&mut reply)?;
        right += usize::from(u64::from_be_bytes(reply) == 2 * number);
    }
    Ok(right)
}
