//! The one error type.

use std::fmt;

/// The result of anything in ringfold that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or a setting of this rank is wrong.
    InvalidArgument,
    /// The ranks disagree: on a call, on their settings, on the secret or on the version.
    Mismatch,
    /// A rank crashed, went silent or left.
    PeerLost,
    /// A rank did not arrive in time.
    Timeout,
    /// A rank aborted the group.
    Aborted,
    /// This rank was silent for so long that the others gave it up.
    Evicted,
    /// The system refused memory, a descriptor, a thread or an address.
    System,
    /// A resize has taken this rank out of the group.
    Detached,
    /// Every rank that held the job's state is gone.
    StateLost,
    /// The workers that a resize needs did not come. The group works on at its old size.
    ResizeFailed,
    /// The membership cannot change without the coordinator. A group that was whole still is.
    CoordinatorLost,
}

/// Says what happened, and to whom.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    rank: Option<usize>,
    message: String,
}

impl Error {
    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The rank at fault, if there is one.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    /// Not part of the API. For the bindings.
    #[doc(hidden)]
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, rank: None, message: message.into() }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub(crate) fn system(action: &str, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::System, format!("cannot {action}: {cause}"))
    }

    /// Whether a group that this has broken is beyond `recover`.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self.kind(), ErrorKind::Evicted | ErrorKind::Detached | ErrorKind::StateLost)
    }

    pub(crate) fn blaming(mut self, rank: usize) -> Self {
        self.0.rank = Some(rank);
        self
    }

    pub(crate) fn prefixed(mut self, prefix: &str) -> Self {
        self.0.message.insert_str(0, prefix);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// Readable, since this is what `fn main() -> Result<()>` prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}
