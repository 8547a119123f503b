//! Makes a call whose arrays are on a GPU.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use ringfold_engine::ErrorKind;

use super::Group;
use crate::call::Call;
use crate::cuda::Stream;
use crate::hold::{self, Until};
use crate::request::Request;

impl Group {
    pub(super) fn make_on_gpu(
        this: &Bound<'_, Self>,
        wait: bool,
        call: Call,
        stream: Stream,
    ) -> PyResult<Py<PyAny>> {
        let (py, group) = (this.py(), this.get());
        hold::sweep(py);
        // Not results, which a signal's exception would replace.
        let (mut started, mut lingers) = (None, None);
        let outcome = group.with(py, |engine| {
            let call = &call;
            if call.arrays.iter().all(|array| array.span.count == 0)
                && let Some(ordinal) = call.arrays.iter().find_map(|array| array.gpu)
            {
                // No address tells the engine which GPU it is.
                engine.gpu(Some(ordinal)).map_err(|error| engine.refuse(error.to_string()))?;
            }
            if !wait {
                // SAFETY: the request keeps the call's memory until that has ended.
                started = Some(unsafe { engine.start(&call.errand) }?);
                let mut sites = call.arrays.iter().filter_map(|array| array.site.as_ref());
                return sites.try_for_each(|site| site.note(stream).map(drop));
            }
            // SAFETY: the call keeps its memory, until the stream has got past a failure too.
            unsafe { engine.run(&call.errand) }.inspect_err(|error| {
                // A signal, or other work on the stream, may have cut short the wait for that.
                if error.kind() != ErrorKind::InvalidArgument {
                    let event = engine.gpu(None).and_then(|device| stream.record(device));
                    lingers = event.ok();
                }
            })
        });
        if let Some(engine) = started {
            let request = Request::new(engine, call, this.clone().unbind());
            return outcome.and_then(|()| request.into_py_any(py));
        } else if let Some(event) = lingers {
            hold::until(py, Until::Event(event, stream), (call.arrays, call.reply));
            return outcome.map(|()| py.None());
        }
        outcome.and_then(|()| call.reply.value(py))
    }
}
