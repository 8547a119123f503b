//! Waits with the GIL released, in ways that a signal can end.
//!
//! Python runs a signal's handler when the main thread asks it to. In a call, the engine has that
//! thread ask ten times a second, with the call's lane held. So a thread that holds the GIL must
//! never wait for the engine: all that may block, dropping included, goes through this module.

use std::cell::{Cell, RefCell};
use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;
use ringfold_engine::{Error, ErrorKind, Result};

use crate::error::{exception, invalid};

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
/// Work that has been aborted usually ends at once, and is given this long to.
pub(crate) const ABORT_PATIENCE: Duration = Duration::from_millis(250);

thread_local! {
    static IS_IN_HANDLER: Cell<bool> = const { Cell::new(false) };
    /// What a handler has raised during the wait in progress.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

fn is_main_thread() -> bool {
    rustix::thread::gettid() == rustix::process::getpid()
}

/// Whether this thread is in a signal's handler, with the lane of some call held.
pub(crate) fn is_in_handler() -> bool {
    IS_IN_HANDLER.get()
}

/// Runs the handlers of pending signals, and says whether one has raised an exception in this wait.
pub(crate) fn is_interrupted() -> bool {
    if RAISED.with_borrow(Option::is_none) && is_main_thread() {
        IS_IN_HANDLER.set(true);
        let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
        IS_IN_HANDLER.set(false);
        RAISED.set(raised);
    }
    RAISED.with_borrow(Option::is_some)
}

/// What a wait ends with when a handler has raised. [`released`] replaces it by that exception.
pub(crate) fn interruption() -> Error {
    Error::new(ErrorKind::Aborted, "a signal interrupted the wait")
}

/// Runs work that may block.
#[inline]
pub(crate) fn released<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    if IS_IN_HANDLER.get() {
        let reason = "a signal's handler that runs during a call can abort, but make no other call";
        return Err(exception(py, &invalid(reason)));
    }
    let outcome = py.detach(work);
    match RAISED.take() {
        Some(raised) => Err(raised),
        None => outcome.map_err(|error| exception(py, &error)),
    }
}

/// For work that may wait outside a call, where the engine looks for no signal. It runs on a thread
/// of its own. After a signal, that is told to `abort`, waited for with so much `patience`, and then
/// left to finish.
pub(crate) fn aside<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
    abort: impl FnOnce() + Send,
    patience: Duration,
) -> PyResult<T> {
    released(py, || {
        if !is_main_thread() {
            return work();
        }
        let (sender, receiver) = mpsc::channel();
        let spawned = thread::Builder::new()
            .name("ringfold-aside".into())
            .spawn(move || drop(sender.send(work())));
        let thread = spawned.map_err(|error| {
            Error::new(ErrorKind::System, format!("cannot start a thread: {error}"))
        })?;
        loop {
            match receiver.recv_timeout(SIGNAL_INTERVAL) {
                Err(RecvTimeoutError::Timeout) if is_interrupted() => break,
                Err(RecvTimeoutError::Timeout) => {}
                outcome => {
                    thread.join().unwrap_or_else(|panic| resume_unwind(panic));
                    return outcome.expect("a thread that did not panic has sent its outcome");
                }
            }
        }
        abort();
        drop(receiver.recv_timeout(patience));
        Err(interruption())
    })
}

/// Drops something whose destructor may block. The garbage collector can bring this about anywhere,
/// even in a handler, whose own thread holds what the destructor waits for.
pub(crate) fn discard<T: Send + 'static>(value: T) {
    if IS_IN_HANDLER.get() {
        drop(thread::spawn(move || drop(value)));
    } else {
        Python::attach(|py| {
            let outer = RAISED.take();
            py.detach(move || drop(value));
            // A destructor cannot raise, and the next call must not. Python does this for `__del__`.
            if let Some(raised) = RAISED.replace(outer) {
                let unwinding = PyErr::take(py);
                raised.write_unraisable(py, None);
                unwinding.into_iter().for_each(|error| error.restore(py));
            }
        });
    }
}
