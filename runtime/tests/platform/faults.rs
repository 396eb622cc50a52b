//! When the surroundings misbehave: each fault gives a clear error or carries on, and loses nothing.
//! Refused threads and memory are in `limits.rs`, and panics in awkward places in `tasks/panics.rs`.

use crate::support;

use greenroom::net::unix::UnixStream;
use greenroom::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use greenroom::process::Command;
use greenroom::sync::{Condvar, Mutex};
use greenroom::{Runtime, blocking, channel, fs, io, scope, sleep, spawn};
use socket2::SockRef;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};
use support::kernel::{threads, with_limit};
use support::parking::{connected, spawn_parked};
use support::{eventually, in_task, isolated, millis, open_descriptors, runtime};

/// Runs `f` with room for only `spare` more descriptors.
fn with_spare_descriptors<T>(spare: usize, f: impl FnOnce() -> T) -> T {
    let free: Vec<_> = (0..=spare).map(|_| std::fs::File::open("/dev/null").unwrap()).collect();
    let limit = free[spare].as_raw_fd() as usize;
    drop(free);
    with_limit(libc::RLIMIT_NOFILE, limit, f)
}

#[track_caller]
fn assert_out_of_descriptors<T>(outcome: io::Result<T>) {
    let error = outcome.err().expect("it needs a descriptor");
    assert!(error.to_string().contains(&io::Error::from_raw_os_error(libc::EMFILE).to_string()), "{error}");
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_build_that_is_refused_any_of_its_descriptors_says_so_and_leaves_nothing() {
    isolated(|| {
        let before = (threads(), open_descriptors());
        let started = (0..16).find_map(|spare| match with_spare_descriptors(spare, Runtime::new) {
            Ok(runtime) => Some((spare, runtime)),
            refused => {
                assert_out_of_descriptors(refused);
                eventually("nothing is left", || (threads(), open_descriptors()) == before);
                None
            }
        });
        let (needed, runtime) = started.expect("a runtime needs few descriptors");
        assert!(needed > 0);
        runtime.block_on(|| sleep(millis(1)));
    });
}

#[test]
fn with_no_descriptor_left_opening_fails_and_all_else_carries_on() {
    isolated(|| {
        runtime(2).block_on(|| {
            let (listener, (mut client, server)) = (TcpListener::bind("127.0.0.1:0").unwrap(), connected());
            let address = listener.local_addr().unwrap();
            let mut early = TcpStream::connect(address).unwrap();
            early.write_all(b"queued").unwrap();
            drop(early);
            let before = open_descriptors();

            with_spare_descriptors(0, || {
                assert_out_of_descriptors(TcpListener::bind("127.0.0.1:0"));
                assert_out_of_descriptors(TcpStream::connect(address));
                assert_out_of_descriptors(listener.accept());
                assert_out_of_descriptors(UdpSocket::bind("127.0.0.1:0"));
                assert_out_of_descriptors(UnixStream::pair());
                assert_out_of_descriptors(io::pipe());
                assert_out_of_descriptors(fs::File::open("/dev/null"));
                assert_out_of_descriptors(Command::new("true").output());

                let reader = spawn_parked(move || (read_all(&server), server));
                blocking(|| thread::sleep(millis(20)));
                client.write_all(b"served").unwrap();
                client.shutdown(Shutdown::Write).unwrap();
                assert_eq!(reader.join().unwrap().0, b"served");
            });
            assert_eq!(open_descriptors(), before - 1);
            assert_eq!(read_all(listener.accept().unwrap().0), b"queued");
        });
    });
}

#[test]
fn a_child_process_is_waited_for_with_no_descriptor_left() {
    isolated(|| {
        let status = runtime(1).block_on(|| {
            let mut command = Command::new("sleep");
            command.arg("0.05");
            if cfg!(target_env = "musl") {
                // musl needs descriptors to start one.
                let mut child = command.spawn()?;
                return with_spare_descriptors(0, || child.wait());
            }
            with_spare_descriptors(0, || command.status())
        });
        assert!(status.unwrap().success());
    });
}

/// Runs `f` while every thread of the process is sent signal after signal.
fn in_a_storm(flags: libc::c_int, f: impl FnOnce()) {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    extern "C" fn count(_: libc::c_int) {
        HANDLED.fetch_add(1, SeqCst);
    }
    // SAFETY: all zeroes is a valid action, and the handler touches only an atomic.
    unsafe {
        let handler = count as extern "C" fn(_) as usize;
        let action = libc::sigaction { sa_sigaction: handler, sa_flags: flags, ..mem::zeroed() };
        assert_eq!(libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut()), 0);
    }
    let storm = thread::spawn(|| {
        while !IS_OVER.load(SeqCst) {
            for entry in std::fs::read_dir("/proc/self/task").unwrap().flatten() {
                let id: i32 = entry.file_name().to_str().unwrap().parse().unwrap();
                // SAFETY: the call takes no pointers, and reaches only this process.
                unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, libc::SIGUSR1) };
            }
            thread::sleep(millis(1) / 5);
        }
    });
    eventually("the storm begins", || HANDLED.load(SeqCst) > 0);
    f();
    IS_OVER.store(true, SeqCst);
    storm.join().unwrap();
}

const LULL: Duration = millis(20);

#[track_caller]
fn assert_lasts_a_lull<T>(wait: impl FnOnce() -> T) -> T {
    let (began, outcome) = (Instant::now(), wait());
    assert!(began.elapsed() >= LULL, "a signal cut the wait short");
    outcome
}

/// Each wait is long enough to be interrupted many times.
fn wait_in_every_way(runtime: &Runtime) {
    let later = |f: Box<dyn FnOnce() + Send>| {
        runtime.spawn(|| {
            sleep(LULL);
            f();
        })
    };
    assert_lasts_a_lull(|| sleep(LULL));
    assert_lasts_a_lull(|| channel::never::<()>().recv_timeout(LULL)).unwrap_err();
    let (mutex, condvar) = (Mutex::new(()), Condvar::new());
    assert!(assert_lasts_a_lull(|| condvar.wait_timeout(mutex.lock().unwrap(), LULL)).unwrap().1.timed_out());
    assert_lasts_a_lull(|| later(Box::new(|| ())).join()).unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    later(Box::new(move || {
        let mut client = TcpStream::connect(address).unwrap();
        client.read_exact(&mut [0]).unwrap();
        sleep(LULL);
        assert_eq!(client.write(b"!").unwrap(), 1);
        client.write_all(&pattern(1 << 20)).unwrap();
    }));
    let mut server = listener.accept().unwrap().0;
    server.set_read_timeout(Some(LULL)).unwrap();
    assert_eq!(assert_lasts_a_lull(|| server.read(&mut [0])).unwrap_err().kind(), ErrorKind::WouldBlock);
    server.set_read_timeout(None).unwrap();
    server.write_all(b"?").unwrap();
    assert_eq!(server.read(&mut [0]).unwrap(), 1);
    assert!(read_all(server) == pattern(1 << 20));

    // A named pipe is a file whose calls really block: `open` for the other end, and `read` for bytes.
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("fifo");
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    let for_writer = path.clone();
    later(Box::new(move || {
        let mut file = fs::File::create(for_writer).unwrap();
        sleep(LULL);
        file.write_all(&pattern(1 << 20)).unwrap();
    }));
    assert!(fs::read(path).unwrap() == pattern(1 << 20));
    assert!(assert_lasts_a_lull(|| Command::new("sleep").arg("0.02").status()).unwrap().success());
}

/// From the first identity to the last, as tasks and as a plain thread.
fn assert_weathers_a_storm(flags: libc::c_int) {
    isolated(|| {
        in_a_storm(flags, || {
            let runtime = Runtime::builder().processors(2).thread_keep_alive(millis(2)).build().unwrap();
            runtime.block_on(|| {
                scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| wait_in_every_way(&runtime))))
            });
            wait_in_every_way(&runtime);
            assert!(runtime.shutdown_timeout(Duration::MAX).left.is_empty());
        });
    });
}

#[test]
fn a_storm_of_signals_that_restart_calls_disturbs_no_wait() {
    assert_weathers_a_storm(libc::SA_RESTART);
}

#[test]
fn a_storm_of_signals_that_interrupt_calls_disturbs_no_wait() {
    assert_weathers_a_storm(0);
}

fn reset(stream: TcpStream) {
    SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
}

#[test]
fn a_half_closed_connection_still_carries_a_reply_that_fills_its_buffers() {
    in_task(2, || {
        let (mut client, mut server) = connected();
        SockRef::from(&server).set_send_buffer_size(16 << 10).unwrap();
        client.write_all(b"request").unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_all(&server), b"request");
        let replier = spawn_parked(move || server.write_all(&pattern(2 << 20)));
        assert!(read_all(client) == pattern(2 << 20));
        replier.join().unwrap().unwrap();
    });
}

#[test]
fn a_reset_after_a_half_close_wakes_a_parked_writer() {
    in_task(2, || {
        let (client, mut server) = connected();
        client.shutdown(Shutdown::Write).unwrap();
        let writer = spawn_parked(move || io::copy(&mut io::repeat(0), &mut server));
        reset(client);
        let kind = writer.join().unwrap().unwrap_err().kind();
        assert!(matches!(kind, ErrorKind::BrokenPipe | ErrorKind::ConnectionReset), "{kind}");
    });
}

#[test]
fn resets_that_race_with_accept_and_read_cost_no_other_connection_anything() {
    in_task(2, || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let clients = spawn(move || {
            for number in 0..100_u8 {
                let mut client = TcpStream::connect(address).unwrap();
                client.write_all(&[number]).unwrap();
                if number % 2 == 1 {
                    reset(client);
                }
            }
        });
        let serve = |mut stream: TcpStream| {
            let mut bytes = Vec::new();
            stream.read_to_end(&mut bytes).map(|_| bytes).map_err(|error| error.kind())
        };
        let served: Vec<_> =
            listener.incoming().take(100).map(|stream| spawn(move || serve(stream.unwrap()))).collect();
        let mut outcomes: Vec<_> = served.into_iter().map(|task| task.join().unwrap()).collect();
        outcomes.sort();
        let whole = (0..100).step_by(2).map(|number| Ok(vec![number]));
        assert_eq!(outcomes, whole.chain(vec![Err(ErrorKind::ConnectionReset); 50]).collect::<Vec<_>>());
        clients.join().unwrap();
    });
}

/// The kernel says in the auxiliary vector whether `wrfsbase` may be used. This program has its own
/// `getauxval`, which can give the answer of a kernel from before Linux 5.9.
#[cfg(all(target_arch = "x86_64", target_env = "gnu", not(target_feature = "crt-static")))]
mod without_wrfsbase {
    use super::*;
    use std::cell::Cell;
    use std::os::unix::process::ExitStatusExt;
    use support::child_output;
    use support::kernel::filter_call;

    static IS_HIDDEN: AtomicBool = AtomicBool::new(false);

    #[unsafe(no_mangle)]
    extern "C" fn getauxval(key: libc::c_ulong) -> libc::c_ulong {
        unsafe extern "C" {
            safe fn __getauxval(key: libc::c_ulong) -> libc::c_ulong;
        }
        if key == libc::AT_HWCAP2 && IS_HIDDEN.load(SeqCst) { 0 } else { __getauxval(key) }
    }

    fn keep_thread_locals_across_parks() {
        thread_local!(static OWNER: Cell<usize> = const { Cell::new(0) });
        let keep = |owner| {
            OWNER.set(owner);
            for _ in 0..10 {
                sleep(millis(1));
                blocking(|| thread::sleep(millis(1) / 10));
                assert_eq!((OWNER.get(), greenroom::as_os_thread(|| OWNER.get())), (owner, 0));
            }
        };
        IS_HIDDEN.store(true, SeqCst);
        let runtime = Runtime::builder().processors(4).thread_per_task(false).build().unwrap();
        runtime.block_on(|| scope(|scope| (1..50).for_each(|owner| _ = scope.spawn(move || keep(owner)))));
    }

    #[test]
    #[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
    fn tasks_keep_their_identities() {
        isolated(keep_thread_locals_across_parks);
    }

    /// Shows that the test above takes the other path.
    #[test]
    #[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
    fn the_swap_goes_through_the_kernel() {
        const ARCH_SET_FS: u32 = 0x1002;
        let forbidding_the_call = || {
            filter_call(libc::SYS_arch_prctl, 0, ARCH_SET_FS, libc::SECCOMP_RET_KILL_PROCESS);
            with_limit(libc::RLIMIT_CORE, 0, keep_thread_locals_across_parks);
        };
        if let Some(output) = child_output(|_| (), forbidding_the_call) {
            assert_eq!(output.status.signal(), Some(libc::SIGSYS), "{output:?}");
        }
    }
}
