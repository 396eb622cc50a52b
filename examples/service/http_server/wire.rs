//! HTTP/1.1 messages, read within bounds and written.

use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, ErrorKind, Read, Write};

const MAX_HEAD: usize = 16 << 10;
pub const MAX_HEADERS: usize = 100;
pub const MAX_BODY: usize = 1 << 20;

pub type Request = http::Request<Vec<u8>>;
pub type Response = http::Response<Body>;

pub struct Body {
    pub length: u64,
    pub source: Box<dyn Read>,
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Self { length: bytes.len() as u64, source: Box::new(Cursor::new(bytes)) }
    }
}

/// A response that says only its status.
pub fn plain(status: StatusCode) -> Response {
    let mut response = Response::new(format!("{status}\n").into_bytes().into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

/// Fails with the status to refuse the request with, after which the connection is of no use.
pub fn read_request(stream: &mut BufReader<impl Read + Write>) -> Result<Request, StatusCode> {
    let mut request = parse_head(&read_head(stream)?)?;
    if request.headers().contains_key(TRANSFER_ENCODING) {
        return Err(StatusCode::LENGTH_REQUIRED);
    }
    let length = content_length(request.headers())?.unwrap_or(0);
    if length > MAX_BODY {
        return Err(StatusCode::PAYLOAD_TOO_LARGE);
    }
    if lists(request.headers(), EXPECT, "100-continue") {
        let stream = stream.get_mut();
        stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").and_then(|()| stream.flush()).map_err(refusal)?;
    }
    let received = stream.take(length as u64).read_to_end(request.body_mut()).map_err(refusal)?;
    if received == length { Ok(request) } else { Err(StatusCode::BAD_REQUEST) }
}

fn read_head(stream: &mut impl BufRead) -> Result<Vec<u8>, StatusCode> {
    let (mut head, mut stream) = (Vec::new(), stream.take(MAX_HEAD as u64));
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        match stream.read_until(b'\n', &mut head).map_err(refusal)? {
            0 if head.len() == MAX_HEAD => return Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE),
            0 => return Err(StatusCode::BAD_REQUEST),
            _ => {}
        }
    }
    Ok(head)
}

fn parse_head(head: &[u8]) -> Result<Request, StatusCode> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    match parsed.parse(head) {
        Ok(httparse::Status::Complete(_)) => {}
        Err(httparse::Error::TooManyHeaders) => return Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE),
        _ => return Err(StatusCode::BAD_REQUEST),
    }
    let version = if parsed.version == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 };
    let start = http::Request::builder()
        .method(parsed.method.unwrap_or_default())
        .uri(parsed.path.unwrap_or_default());
    let request =
        parsed.headers.iter().fold(start, |request, header| request.header(header.name, header.value));
    let names_host = |request: &Request| version == Version::HTTP_10 || request.headers().contains_key(HOST);
    request.version(version).body(Vec::new()).ok().filter(names_host).ok_or(StatusCode::BAD_REQUEST)
}

/// Strict, so that no two parties can disagree on where a message ends.
pub fn content_length(headers: &HeaderMap) -> Result<Option<usize>, StatusCode> {
    match Vec::from_iter(headers.get_all(CONTENT_LENGTH))[..] {
        [] => Ok(None),
        [value] if value.as_bytes().iter().all(u8::is_ascii_digit) => value
            .to_str()
            .ok()
            .and_then(|digits| digits.parse().ok())
            .map(Some)
            .ok_or(StatusCode::BAD_REQUEST),
        _ => Err(StatusCode::BAD_REQUEST),
    }
}

fn refusal(error: io::Error) -> StatusCode {
    if error.kind() == ErrorKind::TimedOut { StatusCode::REQUEST_TIMEOUT } else { StatusCode::BAD_REQUEST }
}

/// Whether a header that is a list has `word` in it.
pub fn lists(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    let mut items =
        headers.get_all(name).iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    items.any(|item| item.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

pub fn wants_keep_alive(request: &Request) -> bool {
    request.version() == Version::HTTP_11 && !lists(request.headers(), CONNECTION, "close")
}

/// Writes the headers, and the blank line that ends them.
pub fn write_headers(stream: &mut impl Write, headers: &HeaderMap) -> io::Result<()> {
    for (name, value) in headers {
        [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]
            .into_iter()
            .try_for_each(|part| stream.write_all(part))?;
    }
    stream.write_all(b"\r\n")
}

pub fn has_body(status: StatusCode) -> bool {
    !status.is_informational() && !matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
}

pub fn write_response(stream: impl Write, response: Response, head_only: bool) -> io::Result<()> {
    let (mut head, Body { length, source }) = response.into_parts();
    if has_body(head.status) {
        head.headers.insert(CONTENT_LENGTH, length.into());
    }
    let mut stream = BufWriter::with_capacity(MAX_HEAD, stream);
    write!(stream, "HTTP/1.1 {}\r\n", head.status)?;
    write_headers(&mut stream, &head.headers)?;
    if has_body(head.status) && !head_only && io::copy(&mut source.take(length), &mut stream)? < length {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "the file shrank while it was being sent"));
    }
    stream.flush()
}
