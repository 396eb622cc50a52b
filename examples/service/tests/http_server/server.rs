//! The example as a child process, with a folder of its own.

use crate::support::{DIAGNOSTICS, closed_pipe, example_path};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};
use tempfile::TempDir;

/// Only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Server {
    child: Child,
    /// Its working directory. It serves `public` inside this.
    home: TempDir,
    pub url: String,
}

impl Server {
    pub fn start(options: &[&str]) -> Self {
        let mut server = Self::spawn(|command| command.args(options).stdout(Stdio::piped()));
        let greeting = BufReader::new(server.child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        server.url = greeting.strip_prefix("listening on ").unwrap().to_owned();
        server
    }

    /// With every diagnostic on, and nobody to read what it prints. So the kernel is asked for its port.
    pub fn start_unheard() -> Self {
        let mut server = Self::spawn(|command| {
            command.envs(DIAGNOSTICS).env("GREENROOM_TRACE", "timeline.json");
            command.stdout(closed_pipe()).stderr(closed_pipe())
        });
        server.url = format!("http://127.0.0.1:{}", eventually(|| server.port()));
        server
    }

    /// `None` until it listens.
    fn port(&self) -> Option<u16> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.child.id())).ok()?;
        let own: Vec<_> = descriptors.filter_map(|fd| fs::read_link(fd.ok()?.path()).ok()).collect();
        fs::read_to_string("/proc/net/tcp").unwrap().lines().find_map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let (address, state, inode) = (fields[1], fields[3], fields[9]);
            let is_its_listener = state == "0A" && own.contains(&format!("socket:[{inode}]").into());
            is_its_listener.then(|| u16::from_str_radix(address.split_once(':')?.1, 16).ok())?
        })
    }

    fn spawn(configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let home = tempfile::tempdir().unwrap();
        let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::create_dir(home.path().join("public")).unwrap();
        for (name, contents) in [
            ("public/index.html", "the index"),
            ("password", "open sesame\n"),
            ("certificate.pem", &tls.cert.pem()),
            ("key.pem", &tls.signing_key.serialize_pem()),
        ] {
            fs::write(home.path().join(name), contents).unwrap();
        }
        let mut command = Command::new(example_path("http_server"));
        command.args(["--address", "127.0.0.1:0", "--folder", "public"]).current_dir(&home);
        Self { child: configure(&mut command).spawn().unwrap(), home, url: String::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// The body, then a space and the status, unless `options` has a `-w` of its own.
    pub fn curl(&self, options: &[&str], path: &str) -> String {
        let mut curl = Command::new("curl");
        curl.args(["-q", "-sS", "--noproxy", "*", "--path-as-is", "--max-time", "60", "-w", " %{http_code}"]);
        curl.args(["--cacert", "certificate.pem"]).args(options).arg(format!("{}{path}", self.url));
        crate::support::success(curl.current_dir(&self.home))
    }

    pub fn status(&self, options: &[&str], path: &str) -> u16 {
        self.curl(options, path).rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// Connects, and sends `bytes`.
    pub fn send(&self, bytes: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes.as_bytes()).unwrap();
        socket
    }

    pub fn terminate(&self) {
        // SAFETY: the call takes no pointers, and the child has not been waited for.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, libc::SIGTERM) }, 0);
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        eventually(|| self.child.try_wait().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Some(value) => return value,
            None => assert!(start.elapsed() < PATIENCE, "it never happened"),
        }
        thread::sleep(Duration::from_millis(5));
    }
}

/// All that comes until the peer closes.
pub fn rest(socket: &TcpStream) -> String {
    std::io::read_to_string(socket).unwrap()
}

/// What comes, up to the end of `mark`.
#[expect(clippy::unbuffered_bytes, reason = "what follows the mark must stay in the socket")]
pub fn through(socket: &TcpStream, mark: &str) -> String {
    let (mut text, mut bytes) = (String::new(), socket.bytes());
    while !text.ends_with(mark) {
        text.push(bytes.next().unwrap_or_else(|| panic!("closed after {text:?}")).unwrap().into());
    }
    text
}
