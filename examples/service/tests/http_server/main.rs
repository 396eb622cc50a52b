//! The `http_server` example, through curl, and through a socket for what curl will not send.

mod server;
#[path = "../../../tests/support/mod.rs"]
mod support;

use server::{Server, eventually, rest, through};
use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::{fs::symlink, process::ExitStatusExt};
use std::thread;
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::{Message, WebSocket};

const GET: &str = "GET / HTTP/1.1\r\nHost: test\r\n\r\n";
const LOGIN: [&str; 4] = ["--password-file", "password", "--hash-rounds", "1000"];
const TLS: [&str; 4] = ["--certificate", "certificate.pem", "--key", "key.pem"];

fn websocket(server: &Server) -> WebSocket<TcpStream> {
    tungstenite::client(format!("ws://{}/echo", server.address()), server.send("")).unwrap().0
}

/// A server, and the listener that stands behind its proxy.
fn proxy(options: &[&str]) -> (Server, TcpListener) {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    (
        Server::start(&[&["--upstream", &upstream.local_addr().unwrap().to_string()], options].concat()),
        upstream,
    )
}

/// Returns once the server is in the middle of a login, waiting for its body.
fn begin_login(server: &Server) -> TcpStream {
    let socket = server
        .send("POST /login HTTP/1.1\r\nHost: test\r\nContent-Length: 11\r\nExpect: 100-continue\r\n\r\n");
    through(&socket, "100 Continue\r\n\r\n");
    socket
}

#[test]
fn files_are_served_on_a_kept_connection_with_and_without_tls() {
    for (options, scheme) in [(&[][..], "http:"), (&TLS, "https:")] {
        let server = Server::start(options);
        assert!(server.url.starts_with(scheme));
        let large: String = (0..400_000).map(|number| format!("{number}\n")).collect();
        fs::write(server.path("public/größe 1.txt"), &large).unwrap();
        assert!(server.curl(&[], "/gr%C3%B6%C3%9Fe%201.txt?query") == large + " 200");
        let twice = server.curl(&["-w", " %{num_connects} %{content_type}\n", &server.url], "/");
        assert_eq!(twice, "the index 1 text/html; charset=utf-8\nthe index 0 text/html; charset=utf-8\n");
        assert_eq!(server.curl(&["--http1.0"], "/"), "the index 200");
        assert_eq!(server.status(&[], "/missing"), 404);
        assert_eq!(server.status(&["-X", "DELETE"], "/"), 405);
    }
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let server = Server::start(&[]);
    let socket =
        server.send(&format!("HEAD / HTTP/1.1\r\nHost: test\r\n\r\n{GET}GET /missing HTTP/1.0\r\n\r\n"));
    assert!(through(&socket, "\r\n\r\n").contains("content-length: 9\r\n"));
    assert!(through(&socket, "the index").starts_with("HTTP/1.1 200"));
    assert!(rest(&socket).starts_with("HTTP/1.1 404"));
}

#[test]
fn nothing_outside_the_folder_is_served() {
    let server = Server::start(&[]);
    let secret = server.path("password");
    for (link, target) in [
        ("inside", "index.html".as_ref()),
        ("up", "..".as_ref()),
        ("relative", "../password".as_ref()),
        ("absolute", &*secret),
    ] {
        symlink(target, server.path("public").join(link)).unwrap();
    }
    fs::write(server.path("public/.env"), "hidden").unwrap();
    fs::create_dir(server.path("public/folder")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, server.path("public/pipe"), 0o600.into()).unwrap();

    assert_eq!(server.curl(&[], "/inside"), "the index 200");
    let rooted = format!("/{}", secret.display());
    let escapes = [
        "/../password",
        "/%2e%2e/password",
        "/..%2fpassword",
        "/up/password",
        "/relative",
        "/absolute",
        &rooted,
    ];
    for path in escapes.into_iter().chain(["/.env", "/%2eenv", "/folder", "/pipe", "/index.html%00"]) {
        assert_eq!(server.status(&[], path), 404, "{path}");
    }
}

#[test]
fn only_the_right_password_logs_in() {
    let server = Server::start(&LOGIN);
    assert_eq!(server.status(&["-d", "open sesame"], "/login"), 200);
    assert_eq!(server.status(&["-d", "open sesamE"], "/login"), 403);
    assert_eq!(server.status(&["-d", ""], "/login"), 403);
    assert_eq!(server.status(&[], "/login"), 405);
    assert_eq!(Server::start(&[]).status(&["-d", ""], "/login"), 405);
}

#[test]
fn malformed_and_oversized_requests_are_refused_and_closed() {
    let server = Server::start(&[]);
    let with = |headers: &str| format!("POST / HTTP/1.1\r\nHost: test\r\n{headers}\r\n");
    for (request, status) in [
        ("nonsense\r\n\r\n".to_owned(), 400),
        ("GET / HTTP/1.1\r\n\r\n".to_owned(), 400),
        (with("Content-Length: +1\r\n"), 400),
        (with("Content-Length: 1\r\nContent-Length: 2\r\n"), 400),
        (with("Transfer-Encoding: chunked\r\n"), 411),
        (with("Content-Length: 1048577\r\n"), 413),
        (with(&format!("Cookie: {}\r\n", "x".repeat(20_000))), 431),
        (with(&"A: b\r\n".repeat(200)), 431),
    ] {
        let answer = rest(&server.send(&(request + GET)));
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")) && !answer.contains("the index"),
            "{answer}"
        );
    }
    assert_eq!(server.status(&[], "/"), 200);
}

#[test]
fn idle_dripping_and_unread_connections_run_out_of_time() {
    let server = Server::start(&["--timeout-ms", "1000"]);
    let (idle, mut dripping) = (server.send(""), server.send("GET / HTTP/1.1\r\nSlow: "));
    let reader = dripping.try_clone().unwrap();
    let answer = thread::spawn(move || through(&reader, "\r\n"));
    eventually(|| (answer.is_finished() || dripping.write_all(b"x").is_err()).then_some(()));
    assert_eq!(answer.join().unwrap(), "HTTP/1.1 408 Request Timeout\r\n");
    assert_eq!(rest(&idle), "");

    // More answers than the sockets can hold. The server then closes with requests unread.
    fs::write(server.path("public/index.html"), vec![0; 500_000]).unwrap();
    let unread = server.send(&GET.repeat(1000));
    eventually(|| unread.take_error().unwrap());
}

#[test]
fn the_proxy_passes_on_a_request_and_its_answer() {
    let (server, upstream) = proxy(&[]);
    let ask = |answer: &str| {
        thread::scope(|scope| {
            let options = ["-i", "-d", "question", "-H", "Kept: 1", "-H", "Connection: hop", "-H", "Hop: 1"];
            let server = &server;
            let client = scope.spawn(move || server.curl(&options, "/proxy/a%20b?c=d"));
            let (mut socket, _) = upstream.accept().unwrap();
            let request = through(&socket, "\r\n\r\nquestion");
            assert!(request.starts_with("POST /a%20b?c=d HTTP/1.0\r\n"), "{request}");
            assert!(request.contains("kept: 1") && !request.contains("hop"), "{request}");
            socket.write_all(answer.as_bytes()).unwrap();
            drop(socket);
            client.join().unwrap()
        })
    };
    let answer = ask("HTTP/1.0 201 Created\r\nMark: 7\r\nConnection: close\r\n\r\nanswer");
    assert_eq!(answer, "HTTP/1.1 201 Created\r\nmark: 7\r\ncontent-length: 6\r\n\r\nanswer 201");
    for broken in ["", "nonsense\r\n\r\n", "HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\nshort"] {
        assert!(ask(broken).ends_with(" 502"), "{broken}");
    }
}

#[test]
fn the_proxy_gives_up_on_a_silent_upstream() {
    let (server, _silent) = proxy(&["--timeout-ms", "1000"]);
    assert_eq!(server.status(&[], "/proxy/"), 504);
}

#[test]
fn a_websocket_is_echoed_up_to_its_limit() {
    let server = Server::start(&[]);
    let mut socket = websocket(&server);
    for message in [Message::text("héllo"), Message::binary(vec![7; 1 << 20])] {
        socket.send(message.clone()).unwrap();
        assert!(socket.read().unwrap() == message);
    }
    socket.close(None).unwrap();
    assert!(socket.read().unwrap().is_close());

    let mut socket = websocket(&server);
    // The server may stop listening before all of it is sent.
    _ = socket.send(Message::binary(vec![7; (1 << 20) + 1]));
    assert!(socket.read().unwrap().is_close());
    assert_eq!(server.status(&[], "/echo"), 400);
}

#[test]
fn sigterm_ends_idle_connections_and_finishes_requests_in_flight() {
    // No connection can end by running out of time.
    let mut server = Server::start(&[&LOGIN[..], &["--timeout-ms", "600000"]].concat());
    let (idle, mut echo, mut in_flight) = (server.send(GET), websocket(&server), begin_login(&server));
    through(&idle, "the index");

    server.terminate();
    assert_eq!(rest(&idle), "");
    assert!(matches!(echo.read().unwrap(), Message::Close(Some(frame)) if frame.code == CloseCode::Away));
    in_flight.write_all(b"open sesame").unwrap();
    let answer = rest(&in_flight);
    assert!(answer.starts_with("HTTP/1.1 200") && answer.contains("connection: close"), "{answer}");
    assert!(server.exit_status().success());
}

#[test]
fn a_second_sigterm_does_not_wait() {
    let mut server = Server::start(&["--timeout-ms", "600000"]);
    let (idle, _in_flight) = (server.send(GET), begin_login(&server));
    through(&idle, "the index");
    server.terminate();
    assert_eq!(rest(&idle), "");
    server.terminate();
    assert_eq!(server.exit_status().signal(), Some(libc::SIGTERM));
}

#[test]
fn bad_options_are_named_and_the_default_address_is_loopback() {
    let running = Server::start(&[]);
    fs::write(running.path("empty"), "\n").unwrap();
    let run = |options: &str| {
        let mut command = support::shell("http_server", &format!(r#"timeout 60 "$0" {options}"#));
        command.current_dir(running.path(""));
        command
    };
    assert!(support::success(&mut run("--help")).contains("[default: 127.0.0.1:8080]"));
    for (options, cause) in [
        ("--folder nowhere", "nowhere: No such file"),
        ("--folder password", "password: Not a directory"),
        ("--password-file empty", "empty: the password is empty"),
        ("--certificate certificate.pem", "--key"),
        ("--certificate certificate.pem --key password", "password: no items"),
        ("--certificate password --key key.pem", "password: "),
        ("", "Address already in use"),
    ] {
        let error = support::refusal(&mut run(&format!("--address {} {options}", running.address())));
        assert!(error.contains(cause), "{options}: {error}");
    }
}

#[test]
fn it_serves_under_every_diagnostic_and_into_head() {
    let mut server = Server::start_unheard();
    assert_eq!(server.curl(&[], "/"), "the index 200");
    server.terminate();
    assert!(server.exit_status().success());
    assert!(fs::read_to_string(server.path("timeline.json")).unwrap().contains("http_server/main.rs"));
}
