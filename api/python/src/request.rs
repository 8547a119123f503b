//! A call that goes on in the background.

use std::mem::take;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;

use crate::array::{self, Array};
use crate::call::{Call, Reply};
use crate::error::exception;
use crate::group::Group;
use crate::hold::{self, Until};
use crate::wait::released;

/// A call that was made with `wait=False`. Any thread may use it.
///
/// Leave the call's arrays alone until `wait` returns. Dropping a request neither waits nor cancels:
/// the arrays are kept until the call has ended, and its output is undefined.
///
/// Arrays on a GPU may be used at once by work on the call's stream, which then sees the result.
#[pyclass(frozen, generic, weakref, module = "ringfold")]
pub(crate) struct Request {
    /// Only `drop` takes it.
    engine: Option<ringfold_engine::Request>,
    /// Until a wait has succeeded.
    arrays: Mutex<Vec<Array>>,
    reply: Reply,
    is_on_gpu: bool,
    _group: Py<Group>,
}

impl Request {
    pub(crate) fn new(engine: ringfold_engine::Request, call: Call, group: Py<Group>) -> Self {
        let (arrays, is_on_gpu) = (call.arrays.into(), call.stream.is_some());
        Self { engine: Some(engine), arrays, reply: call.reply, is_on_gpu, _group: group }
    }
}

#[pymethods]
impl Request {
    /// Whether the call has ended, well or not. If so, `wait` returns at once.
    fn test(&self) -> bool {
        self.engine.as_ref().is_none_or(|engine| engine.test().is_some())
    }

    fn _failure(&self, py: Python<'_>) -> Option<PyErr> {
        self.engine.as_ref()?.failure().map(|error| exception(py, &error))
    }

    /// Waits for the call to end, and returns or raises what the blocking form would, each time.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        // With nothing left to do, releasing the GIL could only lose it to another thread.
        let has_succeeded = self.engine.as_ref().and_then(|engine| engine.test()) == Some(Ok(()));
        if !(has_succeeded && self.arrays.try_lock().is_ok_and(|arrays| arrays.is_empty())) {
            let arrays = released(py, || {
                self.engine.iter().try_for_each(ringfold_engine::Request::wait)?;
                let mut arrays = self.arrays.lock().unwrap_or_else(PoisonError::into_inner);
                arrays.iter().for_each(Array::store);
                Ok(take(&mut *arrays))
            })?;
            drop(arrays);
        }
        self.reply.value(py)
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if let Some(engine) = self.engine.take().filter(|engine| engine.test().is_none()) {
            let memory = (take(&mut self.arrays), take(&mut self.reply));
            Python::attach(|py| match self.is_on_gpu {
                true => hold::until(py, Until::End(engine), memory),
                false => engine.abandon(Box::new(array::keep(py, memory))),
            });
        }
    }
}
