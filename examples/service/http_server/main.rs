//! An HTTP/1.1 server with a task for each connection, on crates that know nothing of greenroom.
//!
//! This file accepts connections and stops them. `wire.rs` reads requests and writes responses,
//! and `routes.rs` and `proxy.rs` answer them.

mod proxy;
mod routes;
mod wire;

use clap::{Parser, value_parser};
use greenroom::net::{TcpListener, TcpStream};
use greenroom::signal::{self, SIGINT, SIGTERM};
use greenroom::{CancelToken, Runtime, with_timeout};
use greenroom_examples::{Claims, Result, complain, conclude, say};
use http::{HeaderValue, Method, StatusCode, header};
use routes::Routes;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use tungstenite::protocol::{CloseFrame, Role, WebSocket, WebSocketConfig, frame::coding::CloseCode};

/// How long a closing connection waits for the client to close too.
const LINGER: Duration = Duration::from_secs(1);

/// Serves a folder, a login at POST /login, a reverse proxy under /proxy/ and a WebSocket echo at
/// /echo. SIGTERM or Ctrl-C finishes the requests in flight; a second one ends it at once.
#[derive(Parser)]
struct Options {
    /// Where to listen
    #[arg(long, default_value = "127.0.0.1:8080")]
    address: String,

    /// The folder to serve
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/http_server/public"))]
    folder: PathBuf,

    /// A file that holds the password for /login [default: no login]
    #[arg(long)]
    password_file: Option<PathBuf>,

    /// How many rounds of PBKDF2 a login takes
    #[arg(long, default_value = "600000")]
    hash_rounds: NonZeroU32,

    /// The HOST:PORT behind /proxy/ [default: no proxy]
    #[arg(long)]
    upstream: Option<String>,

    /// A PEM certificate chain, to serve HTTPS in place of HTTP
    #[arg(long, requires = "key")]
    certificate: Option<PathBuf>,

    /// The certificate's PEM private key
    #[arg(long, requires = "certificate")]
    key: Option<PathBuf>,

    /// Milliseconds allowed for each of: idling, sending a request, the upstream's answer, and
    /// taking a megabyte of a response
    #[arg(long, default_value_t = 30_000, value_parser = value_parser!(u32).range(1..))]
    timeout_ms: u32,
}

struct Server {
    routes: Routes,
    tls: Option<Arc<ServerConfig>>,
    timeout: Duration,
    /// Only the waits for a new connection, request or message run under it.
    stopping: CancelToken,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = Runtime::new().map_err(Into::into).and_then(|runtime| runtime.block_on(|| run(&options)));
    conclude(outcome.map(|()| Claims::default()))
}

fn run(options: &Options) -> Result<()> {
    greenroom::raise_descriptor_limit()?;
    let timeout = Duration::from_millis(options.timeout_ms.into());
    let tls =
        options.certificate.as_ref().zip(options.key.as_ref()).map(|(chain, key)| tls_config(chain, key));
    let server = Server {
        routes: Routes::new(options, timeout)?,
        tls: tls.transpose()?,
        timeout,
        stopping: CancelToken::new(),
    };
    let listener =
        TcpListener::bind(&options.address).map_err(|error| format!("{}: {error}", options.address))?;

    let (signals, stopping) = (signal::notify(&[SIGTERM, SIGINT])?, server.stopping.clone());
    greenroom::spawn(move || {
        _ = signals.recv();
        drop(signals);
        stopping.cancel();
    });
    say!("listening on http{}://{}", if server.tls.is_some() { "s" } else { "" }, listener.local_addr()?);

    let server = &server;
    // The scope ends when the last connection has.
    greenroom::scope(|scope| {
        loop {
            match server.stopping.run(|| listener.accept()) {
                Ok((socket, _)) => drop(scope.spawn(move || server.serve(&socket))),
                Err(_) if server.stopping.is_cancelled() => break drop(listener),
                Err(error) => complain(format_args!("cannot accept: {error}")),
            }
        }
    });
    Ok(())
}

fn tls_config(chain: &Path, key: &Path) -> Result<Arc<ServerConfig>> {
    let certificates =
        CertificateDer::pem_file_iter(chain).and_then(Iterator::collect).map_err(about(chain))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(about(key))?;
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds quickly")]
    let builder = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates, key);
    Ok(Arc::new(config.map_err(about(chain))?))
}

/// Puts a file's name before its error.
fn about<E: std::fmt::Display>(path: &Path) -> impl FnOnce(E) -> String {
    move |error| format!("{}: {error}", path.display())
}

impl Server {
    /// An error here is the client's doing, and only ends its connection.
    fn serve(&self, mut socket: &TcpStream) -> Result<()> {
        socket.set_nodelay(true)?;
        if let Some(config) = &self.tls {
            let mut stream = StreamOwned::new(ServerConnection::new(Arc::clone(config))?, socket);
            self.converse(&mut stream)?;
            stream.conn.send_close_notify();
            with_timeout(LINGER, || stream.conn.write_tls(&mut socket))?;
        } else {
            self.converse(socket)?;
        }
        // Closing with input unread would reset the connection, and could lose the last response.
        socket.shutdown(Shutdown::Write)?;
        with_timeout(LINGER, || io::copy(&mut socket, &mut io::sink()))?;
        Ok(())
    }

    /// Runs a wait for the client's next move, which a stop ends too.
    fn idle<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.stopping.run(|| with_timeout(self.timeout, wait))
    }

    fn converse(&self, stream: impl Read + Write) -> Result<()> {
        let mut stream = BufReader::new(stream);
        while self.idle(|| stream.fill_buf().is_ok_and(|bytes| !bytes.is_empty())) {
            // One deadline for the whole request, however slowly its bytes come.
            let request = with_timeout(self.timeout, || wire::read_request(&mut stream));
            let answer =
                request.as_ref().map_err(|&status| status).and_then(|request| self.routes.answer(request));
            let mut response = answer.unwrap_or_else(wire::plain);

            let upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
            let keep_alive =
                request.as_ref().is_ok_and(wire::wants_keep_alive) && !self.stopping.is_cancelled();
            if !keep_alive && !upgraded {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            let head_only = request.is_ok_and(|request| request.method() == Method::HEAD);
            let allowed = self.timeout.mul_f64(1.0 + response.body().length as f64 / 1e6);
            with_timeout(allowed, || wire::write_response(stream.get_mut(), response, head_only))?;
            if upgraded {
                return self.echo(stream);
            } else if !keep_alive {
                break;
            }
        }
        Ok(())
    }

    fn echo(&self, stream: BufReader<impl Read + Write>) -> Result<()> {
        let limit = Some(wire::MAX_BODY);
        let config =
            WebSocketConfig::default().read_buffer_size(4096).max_message_size(limit).max_frame_size(limit);
        let read_ahead = stream.buffer().to_vec();
        let mut socket =
            WebSocket::from_partially_read(stream.into_inner(), read_ahead, Role::Server, Some(config));
        while let Ok(message) = self.idle(|| socket.read()) {
            if message.is_text() || message.is_binary() {
                with_timeout(self.timeout, || socket.send(message))?;
            }
        }
        // This fails if the client closed first, and then nothing is left to say.
        _ = with_timeout(LINGER, || {
            socket.close(Some(CloseFrame { code: CloseCode::Away, reason: "".into() }))
        });
        Ok(())
    }
}
