//! HTTP with one member of etcd, and what its failures mean.

use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
use std::io::{self, BufRead, BufReader, Read};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use ureq::{Agent, Body, BodyReader};

use super::messages::{Complaint, Request, Status};
use super::socket::{Bundle, Dialler};
use crate::settings::EtcdMember;
use crate::store::{Outage, Secret};

/// Far more than the keys of the largest group.
const REPLY_BYTES_MAX: u64 = 64 << 20;
const HEADER_BYTES_MAX: usize = 8 << 10;

// gRPC's status codes.
const INVALID_ARGUMENT: u32 = 3;
const PERMISSION_DENIED: u32 = 7;
const UNAUTHENTICATED: u32 = 16;

pub(super) struct Gateway {
    agent: Agent,
    url: String,
    pub(super) sockets: Arc<Bundle>,
}

/// The messages of one response, a line each.
pub(super) struct Replies<R> {
    body: BufReader<BodyReader<'static>>,
    status: u16,
    request: PhantomData<R>,
}

pub(super) enum Failure {
    /// Another member may do better, or this one later.
    Passing(String),
    TimedOut,
    /// Another member may do better, but not this one.
    Unfit(String),
    /// We must log in again.
    StaleToken,
    /// We gave a password to a cluster that asks for none.
    NoLogin,
    /// Every member would say the same.
    Verdict(Outage),
}

impl Gateway {
    pub(super) fn new(member: &EtcdMember, tls: Option<Arc<ClientConfig>>) -> io::Result<Self> {
        let url = format!("{}://{member}/v3", if tls.is_some() { "https" } else { "http" });
        let sockets = Arc::new(Bundle::new()?);
        let dialler = Dialler { member: member.clone(), tls, bundle: Arc::clone(&sockets) };
        // Credentials go to the members that were named, and to no proxy or other host.
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .max_response_header_size(HEADER_BYTES_MAX)
            .build();
        Ok(Self { agent: Agent::with_parts(config, dialler.clone(), dialler), url, sockets })
    }

    pub(super) fn call<R: Request>(
        &self,
        request: &R,
        token: Option<&Secret>,
        timeout: Duration,
    ) -> Result<R::Reply, Failure> {
        let mut replies = self.open(request, token, Some(timeout))?;
        let reply = replies.next()?;
        // Only a response that was read to its end leaves the connection fit for another.
        let _ = replies.body.fill_buf();
        Ok(reply)
    }

    pub(super) fn open<R: Request>(
        &self,
        request: &R,
        token: Option<&Secret>,
        timeout: Option<Duration>,
    ) -> Result<Replies<R>, Failure> {
        let post = self.agent.post(format!("{}/{}", self.url, R::PATH));
        // A member that is cut off from the rest then says so, and does not keep us waiting.
        let mut post =
            post.header("Grpc-Metadata-Hasleader", "true").content_type("application/json");
        if let Some(token) = token {
            post = post.header("Authorization", token.reveal());
        }
        let body = serde_json::to_vec(request).expect("our messages can be serialised");
        let response = match post.config().timeout_global(timeout).build().send(&body) {
            // A member that wants TLS does this, but so does one that is stopping.
            Err(ureq::Error::Io(error))
                if self.url.starts_with("http:")
                    && matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe) =>
            {
                return Err(Failure::Passing("it hung up; if it uses TLS, write etcds://".into()));
            }
            response => response?,
        };
        Ok(Replies::new(response.status().as_u16(), response.into_body()))
    }
}

impl<R: Request> Replies<R> {
    pub(super) fn new(status: u16, body: Body) -> Self {
        Self { body: BufReader::new(body.into_reader()), status, request: PhantomData }
    }

    pub(super) fn next(&mut self) -> Result<R::Reply, Failure> {
        let mut line = Vec::new();
        let read = self.body.by_ref().take(REPLY_BYTES_MAX).read_until(b'\n', &mut line);
        if read.map_err(ureq::Error::from)? as u64 == REPLY_BYTES_MAX {
            return Err(Failure::Unfit(format!(
                "it sent a reply of over {} MiB",
                REPLY_BYTES_MAX >> 20
            )));
        }
        if let (200, Ok(reply)) = (self.status, serde_json::from_slice(&line)) {
            return Ok(reply);
        }
        if let Ok(Complaint::Plain(status) | Complaint::Streamed { error: status }) =
            serde_json::from_slice(&line)
        {
            return Err(status.into());
        }
        let text =
            format!("it answered {} {:?}", self.status, excerpt(&String::from_utf8_lossy(&line)));
        Err(match self.status {
            200 if line.is_empty() => Failure::Passing("it closed the connection".into()),
            // What it sent may hold a token.
            200 => Failure::Unfit("it does not answer as etcd does".into()),
            404 => Failure::Unfit(format!(
                "{text}; is this the client port of etcd 3.4 or later, with --enable-grpc-gateway?"
            )),
            408 | 429 | 500.. => Failure::Passing(text),
            _ => Failure::Unfit(text),
        })
    }
}

fn excerpt(text: &str) -> String {
    text.trim().chars().filter(|c| !c.is_control()).take(200).collect()
}

impl From<Status> for Failure {
    /// etcd gives one code to several errors, which its own client also tells apart by their text.
    fn from(Status { code, message }: Status) -> Self {
        let message = excerpt(message.trim_start_matches("etcdserver: "));
        let refused =
            |advice| Self::Verdict(Outage::Refused(format!("etcd says {message:?}{advice}")));
        let says = |text| message.contains(text);
        match code {
            _ if says("lease not found") => Self::Verdict(Outage::Expired),
            _ if says("authentication is not enabled") => Self::NoLogin,
            _ if code == UNAUTHENTICATED || says("revision of auth store is old") => {
                Self::StaleToken
            }
            _ if says("authentication failed") || says("user name is empty") => {
                refused(": check RINGFOLD_ETCD_USER and RINGFOLD_ETCD_PASSWORD")
            }
            PERMISSION_DENIED => {
                refused(": the user needs to read and write under the job's prefix")
            }
            _ if code == INVALID_ARGUMENT || says("larger than max") => refused(""),
            _ if message.is_empty() => Self::Passing(format!("it gave only the code {code}")),
            _ => Self::Passing(message),
        }
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Timeout(_) => Self::TimedOut,
            ureq::Error::Io(error) if error.kind() == io::ErrorKind::TimedOut => Self::TimedOut,
            ureq::Error::Io(error) => match super::tls::advice(&error) {
                Some(advice) => Self::Unfit(format!("{error}; {advice}")),
                None => Self::Passing(error.to_string()),
            },
            ureq::Error::Protocol(_) => {
                Self::Unfit("it does not speak HTTP; if it uses TLS, write etcds://".into())
            }
            error => Self::Passing(error.to_string()),
        }
    }
}
