//! How two ends prove that they know the job's secret, without sending it.
//!
//! Each end sends a greeting with a fresh nonce and the listener's name. If the names agree, the
//! dialler sends an HMAC of both greetings, and the listener answers with its own only if that was
//! right. So neither a stranger who connects, nor one whom we reach by a wrong address, gets
//! anything to guess the secret against. There is no I/O here.

use std::{fmt, io};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MAGIC: [u8; 8] = *b"ringfold";
/// Raised whenever a frame, a header or a shared layout changes.
const PROTOCOL: u32 = 6;

/// No frame of the handshake is longer, in any version.
pub(super) const HANDSHAKE_BYTES_MAX: usize = 128;

/// The secret of a job. It never shows in a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// Any text will do, but a long random one is best.
    pub fn new(text: String) -> Self {
        Self(text)
    }

    /// A fresh one, of 128 bits.
    pub fn random() -> io::Result<Self> {
        crate::random_name().map(Self)
    }

    /// The text, for a child's environment.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Why the other end was not let in.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It sent something else.
    #[error("it does not speak ringfold's protocol")]
    Stranger,
    /// It is another version of ringfold.
    #[error("it runs ringfold {theirs}, and this process runs {ours}")]
    Version {
        /// Its version.
        theirs: String,
        /// Our version.
        ours: String,
    },
    /// One end does not know the other's secret.
    #[error(
        "it has a different secret; give every rank the same RINGFOLD_SECRET, or leave that unset \
         and give every host the same ~/.config/ringfold/secret"
    )]
    Secret,
    /// The address leads to another member, or another job.
    #[error("another ringfold process is listening there")]
    Misdialled,
    /// It belongs to another user.
    #[error("it belongs to another user")]
    User,
}

/// Every version starts its greeting with these fields.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Greeting {
    magic: [u8; 8],
    protocol: U32,
    release: [u8; 20],
    nonce: [u8; 16],
    /// Whom the dialler wants, or who the listener is.
    listener: U64,
}

impl Greeting {
    fn version(&self) -> String {
        let release = self.release.split(|&byte| byte == 0).next().unwrap_or_default();
        format!("{} (protocol {})", release.escape_ascii(), self.protocol)
    }
}

pub(super) struct Handshake {
    dialled: bool,
    ours: Greeting,
    theirs: Option<Greeting>,
}

/// What to do about a frame.
pub(super) struct Answer {
    pub(super) send: Option<Vec<u8>>,
    /// Set when the handshake is over.
    pub(super) verdict: Option<Result<(), Refusal>>,
}

impl Handshake {
    pub(super) fn new(dialled: bool, listener: u64) -> io::Result<Self> {
        let mut release = [0; 20];
        release.iter_mut().zip(env!("CARGO_PKG_VERSION").bytes()).for_each(|(to, from)| *to = from);
        let ours = Greeting {
            magic: MAGIC,
            protocol: PROTOCOL.into(),
            release,
            nonce: crate::random()?,
            listener: listener.into(),
        };
        Ok(Self { dialled, ours, theirs: None })
    }

    /// The first frame to send.
    pub(super) fn greeting(&self) -> &[u8] {
        self.ours.as_bytes()
    }

    pub(super) fn is_greeted(&self) -> bool {
        self.theirs.is_some()
    }

    pub(super) fn handle(&mut self, frame: &[u8], secret: &Secret) -> Answer {
        let Some(theirs) = &self.theirs else {
            return match self.read_greeting(frame) {
                Err(refusal) => Answer { send: None, verdict: Some(Err(refusal)) },
                Ok(theirs) => {
                    let send = self.dialled.then(|| self.proof(&theirs, secret));
                    self.theirs = Some(theirs);
                    Answer { send, verdict: None }
                }
            };
        };
        let proven = self.mac(!self.dialled, theirs, secret).verify_slice(frame).is_ok();
        // An empty proof tells an honest dialler why it is being dropped.
        let answer = || if proven { self.proof(theirs, secret) } else { Vec::new() };
        Answer {
            send: (!self.dialled).then(answer),
            verdict: Some(proven.then_some(()).ok_or(Refusal::Secret)),
        }
    }

    fn read_greeting(&self, frame: &[u8]) -> Result<Greeting, Refusal> {
        let (theirs, _) = Greeting::read_from_prefix(frame).map_err(|_| Refusal::Stranger)?;
        // A TCP socket that dials an unused port of its own host can end up connected to itself.
        if theirs.magic != MAGIC || theirs.nonce == self.ours.nonce {
            return Err(Refusal::Stranger);
        }
        if (theirs.protocol, theirs.release) != (self.ours.protocol, self.ours.release) {
            return Err(Refusal::Version { theirs: theirs.version(), ours: self.ours.version() });
        }
        if theirs.listener != self.ours.listener {
            return Err(Refusal::Misdialled);
        }
        Ok(theirs)
    }

    fn proof(&self, theirs: &Greeting, secret: &Secret) -> Vec<u8> {
        self.mac(self.dialled, theirs, secret).finalize().into_bytes().to_vec()
    }

    /// The role is part of the proof, so that one end's cannot be echoed as the other's.
    fn mac(&self, by_dialler: bool, theirs: &Greeting, secret: &Secret) -> Hmac<Sha256> {
        let (dialler, listener) =
            if self.dialled { (&self.ours, theirs) } else { (theirs, &self.ours) };
        Hmac::<Sha256>::new_from_slice(secret.0.as_bytes())
            .expect("HMAC takes a key of any length")
            .chain_update([u8::from(by_dialler)])
            .chain_update(dialler.as_bytes())
            .chain_update(listener.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(text: &str) -> Secret {
        Secret::new(text.into())
    }

    fn greeted(secret: &Secret) -> (Handshake, Handshake, Vec<u8>) {
        let (mut dialler, mut listener) =
            (Handshake::new(true, 7).unwrap(), Handshake::new(false, 7).unwrap());
        assert!(listener.handle(dialler.greeting(), secret).send.is_none());
        let proof = dialler.handle(listener.greeting(), secret).send.unwrap();
        (dialler, listener, proof)
    }

    #[test]
    fn ends_with_one_secret_accept_each_other() {
        let (mut dialler, mut listener, proof) = greeted(&secret("a"));
        let answer = listener.handle(&proof, &secret("a"));
        assert_eq!(answer.verdict, Some(Ok(())));
        assert_eq!(dialler.handle(&answer.send.unwrap(), &secret("a")).verdict, Some(Ok(())));
    }

    #[test]
    fn a_wrong_secret_is_refused_and_gets_no_proof() {
        let (mut dialler, mut listener, proof) = greeted(&secret("a"));
        let answer = listener.handle(&proof, &secret("b"));
        assert_eq!(answer.verdict, Some(Err(Refusal::Secret)));
        assert_eq!(answer.send, Some(vec![]));
        assert_eq!(dialler.handle(&[], &secret("a")).verdict, Some(Err(Refusal::Secret)));
    }

    #[test]
    fn an_echoed_or_replayed_proof_is_refused() {
        let (mut dialler, _, proof) = greeted(&secret("a"));
        assert_eq!(dialler.handle(&proof, &secret("a")).verdict, Some(Err(Refusal::Secret)));
        let mut listener = Handshake::new(false, 7).unwrap();
        listener.handle(dialler.greeting(), &secret("a"));
        assert_eq!(listener.handle(&proof, &secret("a")).verdict, Some(Err(Refusal::Secret)));
    }

    #[test]
    fn the_wrong_listener_gets_no_proof() {
        let other = Handshake::new(false, 8).unwrap();
        let answer = Handshake::new(true, 7).unwrap().handle(other.greeting(), &secret("a"));
        assert_eq!((answer.send, answer.verdict), (None, Some(Err(Refusal::Misdialled))));
    }

    #[test]
    fn another_version_is_refused_with_both_named() {
        let mut other = Handshake::new(true, 7).unwrap();
        other.ours.release[..6].copy_from_slice(b"9.8.7\0");
        let answer = Handshake::new(false, 7).unwrap().handle(other.greeting(), &secret("a"));
        let message = answer.verdict.unwrap().unwrap_err().to_string();
        assert!(
            message.contains("9.8.7") && message.contains(env!("CARGO_PKG_VERSION")),
            "{message}"
        );
    }
}
