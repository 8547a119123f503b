//! Keeps arrays from their allocators while a GPU may still use them.
//!
//! Letting go of one may free device memory, which waits for every stream, and so for whoever drives
//! the lanes. It therefore happens only in [`sweep`], on a thread of the program that is in no call.

use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use ringfold_engine::Request;
use ringfold_engine::device::Event;

use crate::cuda::Stream;
use crate::wait::is_in_handler;

pub(crate) enum Until {
    /// It was recorded on that stream.
    Event(Arc<Event>, Stream),
    End(Request),
}

type Held = (Until, Box<dyn Send>);

/// Oldest first. It is locked only with the GIL held, so never at a fork.
static HELD: Mutex<Vec<Held>> = Mutex::new(Vec::new());

fn held(_: Python<'_>) -> MutexGuard<'static, Vec<Held>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn until(py: Python<'_>, until: Until, arrays: impl Send + 'static) {
    held(py).push((until, Box::new(arrays)));
}

/// Lets go of all that the GPU is done with.
pub(crate) fn sweep(py: Python<'_>) {
    if held(py).is_empty() || is_in_handler() {
        return;
    }
    let all = take(&mut *held(py));
    let (mut pending, mut done, mut busy) = (Vec::new(), Vec::new(), Vec::new());
    py.detach(|| {
        for (until, arrays) in all {
            let is_pending = match &until {
                Until::End(request) => request.test().is_none(),
                // Each stream is asked about only as far as it has got.
                Until::Event(_, stream) if busy.contains(stream) => true,
                Until::Event(event, stream) => {
                    event.is_pending().then(|| busy.push(*stream)).is_some()
                }
            };
            if is_pending { pending.push((until, arrays)) } else { done.push(arrays) }
        }
    });
    held(py).splice(..0, pending);
}
