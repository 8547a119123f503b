//! The operator's HTTP routes. A connection carries one request, and has a thread to itself.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{self, Client, Refusal};
use super::{Access, token};
use crate::launch::{Error, remark};

/// For the head and the body together.
const REQUEST_BYTES_MAX: usize = 8 << 10;
const HEADERS_MAX: usize = 64;
/// For a whole request to arrive, and again for the answer to be taken.
const REQUEST_WITHIN: Duration = Duration::from_secs(5);
const CONNECTIONS_MAX: usize = 64;

/// A status line, with any headers that go with it, and a body.
struct Answer(&'static str, Value);

struct Request {
    method: String,
    path: String,
    body: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Size {
    size: usize,
}

pub(crate) fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    TcpListener::bind(address)
        .map_err(Error::while_trying(&format!("listen for HTTP at {address}")))
}

/// Serves for as long as the process lives.
pub(crate) fn serve(listener: TcpListener, access: Access) -> Result<(), Error> {
    let address = listener.local_addr().map_err(Error::while_trying("serve HTTP"))?;
    let access = Arc::new(access);
    let accept = move || {
        for caller in listener.incoming() {
            match caller {
                // Each connection holds one count.
                Ok(caller) if Arc::strong_count(&access) <= CONNECTIONS_MAX => {
                    let access = Arc::clone(&access);
                    let _ = thread::Builder::new().spawn(move || converse(&caller, &access));
                }
                Ok(caller) => {
                    _ = reply(&caller, &refuse("503 Service Unavailable", "too many connections"))
                }
                // We may be out of descriptors.
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
        }
    };
    thread::Builder::new().spawn(accept).map_err(Error::while_trying("serve HTTP"))?;
    remark(format_args!("serving HTTP at {address}"));
    Ok(())
}

fn converse(caller: &TcpStream, access: &Access) -> io::Result<()> {
    let mut incoming = Incoming { caller, deadline: Instant::now() + REQUEST_WITHIN };
    let (Ok(answer) | Err(answer)) =
        receive(&mut incoming, access).and_then(|it| route(&it, access));
    reply(caller, &answer)?;
    // Closing with input unread would reset the connection, and could lose the answer.
    caller.shutdown(Shutdown::Write)?;
    io::copy(&mut incoming.take(1 << 20), &mut io::sink()).map(drop)
}

fn route(request: &Request, access: &Access) -> Result<Answer, Answer> {
    match (request.path.as_str(), request.method.as_str()) {
        ("/v1/membership", "GET") => {
            Ok(Answer("200 OK", client::describe(&Client::connect(access)?.roll()?)))
        }
        ("/v1/size", "PUT") => {
            let Size { size } = serde_json::from_slice(&request.body).map_err(|why| {
                refuse("400 Bad Request", format!("expected a body such as {{\"size\": 4}}: {why}"))
            })?;
            Client::connect(access)?.request(size)?;
            Ok(Answer("202 Accepted", json!({ "wanted": size })))
        }
        ("/v1/membership", _) => Err(refuse("405 Method Not Allowed\r\nAllow: GET", "use GET")),
        ("/v1/size", _) => Err(refuse("405 Method Not Allowed\r\nAllow: PUT", "use PUT")),
        _ => Err(refuse("404 Not Found", "there are GET /v1/membership and PUT /v1/size")),
    }
}

/// Reads a request that bears the token.
fn receive(incoming: &mut impl Read, access: &Access) -> Result<Request, Answer> {
    let too_large = || {
        refuse("413 Content Too Large", format!("a request has {REQUEST_BYTES_MAX} bytes at most"))
    };
    let (mut buffer, mut filled) = (vec![0; REQUEST_BYTES_MAX], 0);
    while filled < REQUEST_BYTES_MAX {
        filled += match incoming.read(&mut buffer[filled..]) {
            Ok(0) => return Err(refuse("400 Bad Request", "the request is cut short")),
            Ok(length) => length,
            Err(_) => {
                return Err(refuse(
                    "408 Request Timeout",
                    format!("a request has {REQUEST_WITHIN:?} to arrive"),
                ));
            }
        };
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut head = httparse::Request::new(&mut headers);
        let parsed = head.parse(&buffer[..filled]).map_err(|why| refuse("400 Bad Request", why))?;
        let httparse::Status::Complete(start) = parsed else { continue };
        let header = |name: &str| {
            let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            found.map(|header| str::from_utf8(header.value).unwrap_or_default())
        };
        let bearer = header("Authorization").and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"));
        if !bearer.is_some_and(|(_, given)| token::verify(&access.secret, given.trim())) {
            let advice = "send \"Authorization: Bearer TOKEN\", with what `ringfold token` prints";
            return Err(refuse("401 Unauthorized\r\nWWW-Authenticate: Bearer", advice));
        } else if header("Transfer-Encoding").is_some() {
            return Err(refuse("411 Length Required", "send a Content-Length"));
        }
        let length = header("Content-Length").unwrap_or("0").parse::<usize>();
        let length =
            length.map_err(|_| refuse("400 Bad Request", "Content-Length is no number"))?;
        if length > REQUEST_BYTES_MAX - start {
            break;
        } else if let Some(body) = buffer[start..filled].get(..length) {
            let [method, path] =
                [head.method, head.path].map(|it| it.unwrap_or_default().to_owned());
            return Ok(Request { method, path, body: body.to_vec() });
        }
    }
    Err(too_large())
}

fn reply(mut caller: &TcpStream, Answer(status, body): &Answer) -> io::Result<()> {
    let body = format!("{body}\n");
    let headers = format!(
        "Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    caller.set_write_timeout(Some(REQUEST_WITHIN))?;
    caller.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes())
}

fn refuse(status: &'static str, why: impl ToString) -> Answer {
    Answer(status, json!({ "error": why.to_string() }))
}

impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::OutOfRange(_) => refuse("422 Unprocessable Content", refusal),
            Refusal::NoGroup | Refusal::Failed(_) => refuse("409 Conflict", refusal),
            Refusal::Unreachable(_) => refuse("503 Service Unavailable", refusal),
        }
    }
}

/// A connection whose reads share one deadline.
struct Incoming<'a> {
    caller: &'a TcpStream,
    deadline: Instant,
}

impl Read for Incoming<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            // A timeout of zero is refused, which ends the reading as it should.
            self.caller
                .set_read_timeout(Some(self.deadline.saturating_duration_since(Instant::now())))?;
            match self.caller.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => return read,
            }
        }
    }
}
