//! Libraries that block their thread, called from tasks with and without `blocking`.
//!
//! In each test the calls can end only if other tasks run meanwhile, on the one processor.

mod support;

use greenroom::net::TcpListener;
use greenroom::sync::Barrier;
use rusqlite::Connection;
use std::io::{BufRead, BufReader, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use support::{TIME_LIMIT, eventually, in_task, in_tasks, migrate};

const CLIENTS: usize = 16;

#[derive(Clone, Copy)]
enum Calls {
    Announced,
    Unannounced,
}

impl Calls {
    fn make<R>(self, call: impl FnOnce() -> R) -> R {
        match self {
            Self::Announced => greenroom::blocking(call),
            Self::Unannounced => call(),
        }
    }
}

/// Answers each request with its path, but only once all the clients are waiting.
fn answer_all_at_once(listener: &TcpListener) {
    let all_asked = Barrier::new(CLIENTS);
    in_tasks(CLIENTS, |_| {
        let (stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let path = head[0].split(' ').nth(1).unwrap();
        all_asked.wait();
        let length = path.len();
        write!(&stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{path}")
            .unwrap();
    });
}

fn fetch_with_ureq(calls: Calls) {
    in_task(1, move || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = greenroom::spawn(move || answer_all_at_once(&listener));
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        in_tasks(CLIENTS, |client| {
            let mut response = calls.make(|| agent.get(format!("http://{address}/{client}")).call()).unwrap();
            migrate();
            assert_eq!(calls.make(|| response.body_mut().read_to_string()).unwrap(), format!("/{client}"));
        });
        server.join().unwrap();
    });
}

#[test]
fn ureq_inside_blocking() {
    fetch_with_ureq(Calls::Announced);
}

#[test]
fn ureq_without_blocking() {
    fetch_with_ureq(Calls::Unannounced);
}

/// Each writer waits inside SQLite for a lock that a parked task holds.
fn count_with_rusqlite(calls: Calls) {
    let folder = tempfile::tempdir().unwrap();
    in_task(1, move || {
        let open = || {
            let database = calls.make(|| Connection::open(folder.path().join("count.db"))).unwrap();
            database.busy_timeout(TIME_LIMIT).unwrap();
            database
        };
        let run = |database: &Connection, sql: &str| calls.make(|| database.execute_batch(sql)).unwrap();
        let count = |database: &Connection| -> i64 {
            calls.make(|| database.query_row("SELECT n FROM count", [], |row| row.get(0))).unwrap()
        };
        run(&open(), "CREATE TABLE count (n); INSERT INTO count VALUES (0)");
        let asking = AtomicUsize::new(0);
        in_tasks(CLIENTS, |_| {
            let database = open();
            run(&database, "PRAGMA synchronous = OFF");
            asking.fetch_add(1, SeqCst);
            run(&database, "BEGIN IMMEDIATE");
            let seen = count(&database);
            eventually("every writer asks for the lock", || asking.load(SeqCst) == CLIENTS);
            migrate();
            run(&database, &format!("UPDATE count SET n = {}; COMMIT", seen + 1));
        });
        assert_eq!(count(&open()), CLIENTS as i64);
    });
}

#[test]
fn rusqlite_inside_blocking() {
    count_with_rusqlite(Calls::Announced);
}

#[test]
fn rusqlite_without_blocking() {
    count_with_rusqlite(Calls::Unannounced);
}
