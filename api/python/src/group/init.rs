//! Joining a group.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict};
use ringfold_engine::settings::{Environment, Settings};

use super::Group;
use crate::arguments::Object;
use crate::error::exception;
use crate::wait::{ABORT_PATIENCE, aside};

/// Joins the group that the environment describes, and returns when all of its ranks have.
///
/// A process that no launcher started is a group of one. In a newcomer to a running group, this
/// returns once the others have admitted it.
///
/// A keyword overrides the `RINGFOLD_` variable of its name, unless it is None: `rank`, `size`,
/// `coordinator`, `secret`, `timeout`, `liveness`, `transport`, and so on. A duration is in seconds,
/// a timedelta, or text such as "30m".
///
/// If a signal's handler raises, as Ctrl-C does, so does this. A thread then goes on waiting until
/// the timeout, and leaves the group if that forms.
#[pyfunction]
#[pyo3(
    signature = (**settings),
    text_signature = "(*, rank=None, size=None, coordinator=None, secret=None, timeout=None, liveness=None, **settings)"
)]
pub(crate) fn init(py: Python<'_>, settings: Option<&Bound<'_, PyDict>>) -> PyResult<Group> {
    let given = settings.into_iter().flatten().filter(|(_, value)| !value.is_none());
    let given = given.map(|(name, value)| Ok((name.to_string(), text(&value)?)));
    // With the GIL held, `os.environ` cannot change the environment under us.
    Environment::current().warn();
    let settings = Settings::load(&given.collect::<PyResult<Vec<_>>>()?)
        .map_err(|error| exception(py, &error))?;
    crate::log::enable(settings.log);
    let engine = aside(py, move || ringfold_engine::Group::join(&settings), || (), ABORT_PATIENCE)?;
    Ok(Group::new(engine, None))
}

/// As the setting's variable would hold it.
fn text(value: Object) -> PyResult<String> {
    if let Ok(flag) = value.cast::<PyBool>() {
        Ok(u8::from(flag.is_true()).to_string())
    } else if value.hasattr("total_seconds")? {
        Ok(value.call_method0("total_seconds")?.extract::<f64>()?.to_string())
    } else {
        value.str()?.extract()
    }
}
