//! What the server answers to each request.

use crate::wire::{self, Body, Request, Response};
use crate::{Options, about, proxy};
use greenroom::fs::{self, File};
use greenroom_service::Password;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use tungstenite::handshake::server::create_response_with_body;

pub struct Routes {
    folder: OwnedFd,
    password: Option<Password>,
    upstream: Option<String>,
    timeout: Duration,
}

impl Routes {
    pub fn new(options: &Options, timeout: Duration) -> greenroom_examples::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = openat2(rustix::fs::CWD, &options.folder, flags, Mode::empty(), ResolveFlags::empty());
        let hash = |path: &Path| match fs::read(path)?.trim_ascii_end() {
            [] => Err(std::io::Error::other("the password is empty")),
            password => Password::new(password, options.hash_rounds),
        };
        Ok(Self {
            folder: folder.map_err(about(&options.folder))?,
            password: options
                .password_file
                .as_deref()
                .map(|path| hash(path).map_err(about(path)))
                .transpose()?,
            upstream: options.upstream.clone(),
            timeout,
        })
    }

    pub fn answer(&self, request: &Request) -> Result<Response, StatusCode> {
        let (method, path) = (request.method(), request.uri().path());
        let target = request.uri().path_and_query().map_or(path, |target| target.as_str());
        if let Some(upstream) = self.upstream.as_ref().filter(|_| path.starts_with("/proxy/")) {
            return greenroom::with_timeout(self.timeout, || {
                proxy::ask(upstream, &target["/proxy".len()..], request)
            });
        }
        match (path, &self.password) {
            ("/echo", _) => {
                create_response_with_body(request, || Vec::new().into()).or(Err(StatusCode::BAD_REQUEST))
            }
            ("/login", Some(_)) if method != Method::POST => Ok(only("POST")),
            ("/login", Some(password)) if password.accepts(request.body()) => Ok(wire::plain(StatusCode::OK)),
            ("/login", Some(_)) => Err(StatusCode::FORBIDDEN),
            _ if method == Method::GET || method == Method::HEAD => self.file(path),
            _ => Ok(only("GET, HEAD")),
        }
    }

    fn file(&self, path: &str) -> Result<Response, StatusCode> {
        let mut name: Vec<u8> = percent_encoding::percent_decode_str(path).collect();
        if name.ends_with(b"/") {
            name.extend(b"index.html");
        }
        // Such as `.git` and `.env`.
        let hidden = name.windows(2).any(|pair| pair == b"/.");
        let name = name.strip_prefix(b"/").filter(|_| !hidden).ok_or(StatusCode::NOT_FOUND)?;
        let name = Path::new(OsStr::from_bytes(name));

        // The kernel refuses each step that leaves the folder, by a link or otherwise, in the very
        // call that opens the file. Without `NONBLOCK`, opening a named pipe would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let opened =
            greenroom::blocking(|| openat2(&self.folder, name, flags, Mode::empty(), ResolveFlags::BENEATH));
        let file = File::from(opened.map_err(|error| match error {
            Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::AGAIN => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::NOT_FOUND,
        })?);
        let metadata = file.metadata().ok().filter(fs::Metadata::is_file).ok_or(StatusCode::NOT_FOUND)?;

        let mut response = Response::new(Body { length: metadata.len(), source: Box::new(file) });
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type(name)));
        Ok(response)
    }
}

fn only(methods: &'static str) -> Response {
    let mut response = wire::plain(StatusCode::METHOD_NOT_ALLOWED);
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
    response
}

fn media_type(name: &Path) -> &'static str {
    match name.extension().and_then(OsStr::to_str) {
        Some("html") => "text/html; charset=utf-8",
        Some("txt") => "text/plain; charset=utf-8",
        Some("css") => "text/css",
        Some("js") => "text/javascript",
        Some("json") => "application/json",
        Some("png") => "image/png",
        Some("jpg" | "jpeg") => "image/jpeg",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    }
}
