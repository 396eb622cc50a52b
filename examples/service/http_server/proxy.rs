//! The reverse proxy. The caller's deadline covers the look-up, the connection and every byte.

use crate::wire::{self, Body, MAX_HEADERS, Request, Response};
use greenroom::net::TcpStream;
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, Method, StatusCode};
use std::io::{self, ErrorKind, Read, Write};

const MAX_ANSWER: usize = 16 << 20;
/// Headers that are about one connection, and are not passed on to the next.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "upgrade",
];

pub fn ask(upstream: &str, target: &str, request: &Request) -> Result<Response, StatusCode> {
    match exchange(upstream, target, request) {
        Ok(answer) => parse(&answer, request.method() == Method::HEAD).ok_or(StatusCode::BAD_GATEWAY),
        Err(error) if error.kind() == ErrorKind::TimedOut => Err(StatusCode::GATEWAY_TIMEOUT),
        Err(_) => Err(StatusCode::BAD_GATEWAY),
    }
}

/// Asks in HTTP/1.0, so that the answer is not chunked and ends with its connection.
fn exchange(upstream: &str, target: &str, request: &Request) -> io::Result<Vec<u8>> {
    let mut headers = end_to_end(request.headers());
    headers.insert(HOST, upstream.parse().map_err(io::Error::other)?);
    headers.insert(CONTENT_LENGTH, request.body().len().into());
    let mut message = format!("{} {target} HTTP/1.0\r\n", request.method()).into_bytes();
    wire::write_headers(&mut message, &headers)?;
    message.extend(request.body());

    let (mut socket, mut answer) = (TcpStream::connect(upstream)?, Vec::new());
    socket.write_all(&message)?;
    let length = socket.take(MAX_ANSWER as u64 + 1).read_to_end(&mut answer)?;
    if length <= MAX_ANSWER { Ok(answer) } else { Err(ErrorKind::FileTooLarge.into()) }
}

fn parse(answer: &[u8], head_only: bool) -> Option<Response> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head_length) = parsed.parse(answer).ok()? else { return None };
    let start = http::Response::builder().status(parsed.code.filter(|&code| code >= 200)?);
    let response =
        parsed.headers.iter().fold(start, |response, header| response.header(header.name, header.value));
    let mut response = response.body(Body::from(answer[head_length..].to_vec())).ok()?;

    let received = answer.len() - head_length;
    let declared = wire::content_length(response.headers()).ok()?.unwrap_or(received);
    let whole = declared == received || head_only || !wire::has_body(response.status());
    if !whole || response.headers().contains_key(TRANSFER_ENCODING) {
        return None;
    }
    response.body_mut().length = declared as u64;
    *response.headers_mut() = end_to_end(response.headers());
    Some(response)
}

fn end_to_end(headers: &HeaderMap) -> HeaderMap {
    let passes = |name: &str| !HOP_BY_HOP.contains(&name) && !wire::lists(headers, CONNECTION, name);
    let passing = headers.iter().filter(|(name, _)| passes(name.as_str()));
    passing.map(|(name, value)| (name.clone(), value.clone())).collect()
}
