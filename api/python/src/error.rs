//! Turns the engine's errors into the package's exceptions.

use pyo3::prelude::*;
use ringfold_engine::{Error, ErrorKind};

#[cold]
pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::InvalidArgument => "InvalidArgumentError",
        ErrorKind::Mismatch => "MismatchError",
        ErrorKind::PeerLost => "PeerLostError",
        ErrorKind::Timeout => "TimeoutError",
        ErrorKind::Aborted => "AbortedError",
        ErrorKind::Evicted => "EvictedError",
        ErrorKind::System => "ResourceError",
        ErrorKind::Detached => "DetachedError",
        ErrorKind::StateLost => "StateLostError",
        ErrorKind::ResizeFailed => "ResizeFailedError",
        ErrorKind::CoordinatorLost => "CoordinatorLostError",
        _ => "Error",
    };
    let make = || -> PyResult<_> {
        let value = py.import("ringfold._errors")?.call_method1(class, (error.to_string(),))?;
        value.setattr("rank", error.rank())?;
        Ok(PyErr::from_value(value))
    };
    make().unwrap_or_else(|failure| failure)
}

#[cold]
pub(crate) fn invalid(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, reason)
}

/// Why this rank cannot make a call, before the engine has seen it.
pub(crate) struct Refusal {
    pub(crate) reason: String,
    /// What Python raised, if that is why.
    pub(crate) cause: Option<PyErr>,
}

impl Refusal {
    #[cold]
    pub(crate) fn because(reason: impl std::fmt::Display, cause: PyErr) -> Self {
        Self { reason: format!("{reason}: {cause}"), cause: Some(cause) }
    }

    /// For a call that no other rank waits for.
    pub(crate) fn raise(self, py: Python<'_>) -> PyErr {
        let error = exception(py, &invalid(&self.reason));
        self.explain(py, error)
    }

    pub(crate) fn explain(self, py: Python<'_>, error: PyErr) -> PyErr {
        match self.cause {
            // Such as KeyboardInterrupt, which no handler of our errors should swallow.
            Some(cause) if !cause.is_instance_of::<pyo3::exceptions::PyException>(py) => cause,
            cause => {
                error.set_cause(py, cause);
                error
            }
        }
    }
}

impl From<String> for Refusal {
    fn from(reason: String) -> Self {
        Self { reason, cause: None }
    }
}
