//! An error that hands memory back.

use std::fmt;

use crate::{Error, ErrorKind};

/// An [`Error`], with the memory `M` that the failed function was given. `?` drops the memory.
///
/// ```
/// use ringfold::{Call, ErrorKind, Op};
///
/// let mut group = ringfold::init()?;
/// let failure = group.start(Call::allreduce(vec![1, 2, 3], Op::Avg)).unwrap_err();
/// assert_eq!(failure.kind(), ErrorKind::InvalidArgument);
/// assert_eq!(failure.memory.len(), 3);
/// # Ok::<(), ringfold::Error>(())
/// ```
#[non_exhaustive]
pub struct Failure<M> {
    /// What went wrong.
    pub error: Error,
    /// Nothing uses it any more. The values of a call's output are undefined.
    pub memory: M,
}

impl<M> Failure<M> {
    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }
}

impl<M> From<Failure<M>> for Error {
    fn from(failure: Failure<M>) -> Self {
        failure.error
    }
}

impl<M> fmt::Display for Failure<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<M> fmt::Debug for Failure<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<M> std::error::Error for Failure<M> {}
