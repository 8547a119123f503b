//! The few messages of etcd's API that we use, as its gateway spells them: bytes in base64,
//! 64-bit numbers as text, and whatever is zero or empty left out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{DeserializeOwned, Error, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::store::Revision;

pub(super) trait Request: Serialize {
    const PATH: &'static str;
    type Reply: DeserializeOwned;
}

macro_rules! requests {
    ($($request:ty => $path:literal => $reply:ty,)*) => {$(
        impl Request for $request {
            const PATH: &'static str = $path;
            type Reply = $reply;
        }
    )*};
}

requests! {
    Authenticate<'_> => "auth/authenticate" => Token,
    Range => "kv/range" => Found,
    Put => "kv/put" => IgnoredAny,
    Transaction => "kv/txn" => Outcome,
    Grant => "lease/grant" => Granted,
    Renew => "lease/keepalive" => Streamed<Granted>,
    Revoke => "lease/revoke" => IgnoredAny,
    Follow => "watch" => Streamed<News>,
}

#[derive(Default)]
pub(super) struct Bytes(pub(super) Vec<u8>);

#[derive(Clone, Copy, Default)]
pub(super) struct Number(pub(super) u64);

#[derive(Serialize)]
pub(super) struct Authenticate<'a> {
    pub(super) name: &'a str,
    pub(super) password: &'a str,
}

#[derive(Deserialize)]
pub(super) struct Token {
    pub(super) token: String,
}

#[derive(Serialize)]
pub(super) struct Range {
    key: Bytes,
    range_end: Bytes,
    limit: Number,
}

#[derive(Serialize)]
pub(super) struct Put {
    key: Bytes,
    value: Bytes,
    lease: Number,
}

#[derive(Deserialize)]
pub(super) struct Found {
    #[serde(default)]
    pub(super) header: Header,
    #[serde(default)]
    pub(super) kvs: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Header {
    pub(super) revision: Number,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    pub(super) key: Bytes,
    pub(super) mod_revision: Number,
    pub(super) value: Bytes,
}

#[derive(Serialize)]
pub(super) struct Transaction {
    compare: Vec<Compare>,
    success: Vec<Operation>,
    failure: Vec<Operation>,
}

#[derive(Serialize)]
struct Compare {
    key: Bytes,
    target: &'static str,
    mod_revision: Number,
}

#[derive(Serialize)]
pub(super) enum Operation {
    #[serde(rename = "request_put")]
    Put(Put),
    #[serde(rename = "request_range")]
    Range(Range),
    #[serde(rename = "request_txn")]
    Transaction(Transaction),
}

#[derive(Deserialize)]
pub(super) struct Outcome {
    responses: Vec<Response>,
}

#[derive(Deserialize)]
struct Response {
    response_range: Option<Found>,
}

#[derive(Serialize)]
pub(super) struct Grant {
    #[serde(rename = "TTL")]
    pub(super) seconds: Number,
}

#[derive(Serialize)]
pub(super) struct Renew {
    #[serde(rename = "ID")]
    pub(super) id: Number,
}

#[derive(Serialize)]
pub(super) struct Revoke {
    #[serde(rename = "ID")]
    pub(super) id: Number,
}

#[derive(Deserialize)]
pub(super) struct Granted {
    #[serde(rename = "ID")]
    pub(super) id: Number,
    /// None are left of a lease that has ended.
    #[serde(rename = "TTL", default)]
    pub(super) seconds: Number,
}

#[derive(Serialize)]
pub(super) struct Follow {
    create_request: Create,
}

#[derive(Serialize)]
struct Create {
    key: Bytes,
    range_end: Bytes,
    start_revision: Number,
    progress_notify: bool,
}

/// One message of a stream. An error has no result, and so does not read as this.
#[derive(Deserialize)]
pub(super) struct Streamed<T> {
    pub(super) result: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct News {
    pub(super) header: Header,
    pub(super) created: bool,
    pub(super) canceled: bool,
    pub(super) cancel_reason: String,
    pub(super) compact_revision: Number,
    pub(super) events: Vec<Happening>,
}

#[derive(Deserialize)]
pub(super) struct Happening {
    #[serde(rename = "type", default)]
    pub(super) kind: Kind,
    pub(super) kv: Entry,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Kind {
    #[default]
    Put,
    Delete,
}

/// An error, as the answer to a request or inside a stream.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Complaint {
    Plain(Status),
    Streamed { error: Status },
}

#[derive(Deserialize)]
pub(super) struct Status {
    #[serde(alias = "grpc_code")]
    pub(super) code: u32,
    pub(super) message: String,
}

impl Range {
    pub(super) fn of(key: &str) -> Self {
        Self { key: Bytes(key.into()), range_end: Bytes::default(), limit: Number(0) }
    }

    pub(super) fn under(prefix: &str) -> Self {
        // No text holds this byte, so it comes after every key that has the prefix.
        let end = [prefix.as_bytes(), &[0xff]].concat();
        Self { range_end: Bytes(end), ..Self::of(prefix) }
    }

    pub(super) fn at_most(self, keys: u64) -> Self {
        Self { limit: Number(keys), ..self }
    }
}

impl Transaction {
    /// Takes the first branch unless the key has another revision.
    pub(super) fn new(
        expected: Option<(&str, Revision)>,
        success: Vec<Operation>,
        failure: Vec<Operation>,
    ) -> Self {
        let compare = expected.map(|(key, revision)| Compare {
            key: Bytes(key.into()),
            target: "MOD",
            mod_revision: Number(revision),
        });
        Self { compare: compare.into_iter().collect(), success, failure }
    }
}

impl Put {
    pub(super) fn new(key: &str, value: Vec<u8>, lease: Option<u64>) -> Self {
        Self { key: Bytes(key.into()), value: Bytes(value), lease: Number(lease.unwrap_or(0)) }
    }
}

impl Outcome {
    pub(super) fn into_last_read(mut self) -> Option<Entry> {
        self.responses.pop()?.response_range?.kvs.pop()
    }
}

impl Follow {
    pub(super) fn new(Range { key, range_end, .. }: Range, start: Revision) -> Self {
        Self {
            create_request: Create {
                key,
                range_end,
                start_revision: Number(start),
                progress_notify: true,
            },
        }
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(Error::custom)
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(Error::custom)
    }
}
