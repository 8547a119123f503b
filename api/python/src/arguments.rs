//! Reads arguments. Collectives take theirs as plain objects, because a `TypeError` from the glue
//! would leave the other ranks waiting, and a [`Refusal`] does not.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};
use ringfold_engine::reduce::{DType, Op};

use crate::error::Refusal;

pub(crate) type Object<'a, 'py> = &'a Bound<'py, PyAny>;
/// One that may be left out.
pub(crate) type Given<'a, 'py> = Option<Object<'a, 'py>>;

/// In the order of `Op::ALL`.
const OPS: [&str; 8] = ["sum", "avg", "prod", "min", "max", "and", "or", "xor"];
/// In the order of `DType::ALL`.
const DTYPES: [&str; 13] = [
    "float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8",
    "uint16", "uint32", "uint64", "bool",
];

#[cold]
pub(crate) fn wrong(name: &str, value: Object, expected: &str) -> Refusal {
    let shown = value.repr().map_or_else(|_| "?".into(), |text| text.to_string());
    format!("{name} is {shown:.80}, but must be {expected}").into()
}

pub(crate) fn op(given: Given) -> Result<Op, Refusal> {
    let Some(value) = given else { return Ok(Op::Sum) };
    let text = value.cast::<PyString>().ok().and_then(|text| text.to_str().ok());
    let index = OPS.iter().position(|&name| Some(name) == text);
    index
        .map(|index| Op::ALL[index])
        .ok_or_else(|| wrong("op", value, &format!("one of {}", OPS.join(", "))))
}

/// A name, or whatever prints as one: `numpy.float32`, `numpy.dtype("f4")` or `torch.float32`.
pub(crate) fn dtype(value: Object) -> Result<DType, Refusal> {
    let text = value.cast::<PyType>().map_or_else(|_| value.str(), |class| class.name());
    let text = text.map_or(String::new(), |text| text.to_string());
    let text = text.rsplit('.').next().map(|text| text.trim_end_matches('_'));
    let index = DTYPES.iter().position(|&name| Some(name) == text);
    index
        .map(|index| DType::ALL[index])
        .ok_or_else(|| wrong("dtype", value, &format!("one of {}", DTYPES.join(", "))))
}

pub(crate) fn dtype_name(dtype: DType) -> &'static str {
    DTYPES[dtype as usize - 1]
}

pub(crate) fn natural(name: &str, value: Object) -> Result<usize, Refusal> {
    value.extract().map_err(|_| wrong(name, value, "an integer from 0"))
}

pub(crate) fn naturals(name: &str, value: Object) -> Result<Vec<usize>, Refusal> {
    let read = || value.try_iter()?.map(|item| item?.extract()).collect::<PyResult<_>>();
    read().map_err(|_| wrong(name, value, "a list of integers from 0"))
}

pub(crate) fn root(given: Given) -> Result<usize, Refusal> {
    given.map_or(Ok(0), |value| natural("root", value))
}

/// None for equal parts.
pub(crate) fn parts(name: &str, given: Given) -> Result<Vec<usize>, Refusal> {
    let Some(value) = given else { return Ok(Vec::new()) };
    let parts = naturals(name, value)?;
    if parts.is_empty() { Err(wrong(name, value, "a count for each rank")) } else { Ok(parts) }
}

pub(crate) fn shape(value: Object) -> Result<Vec<usize>, Refusal> {
    value.extract().map(|count| vec![count]).or_else(|_| naturals("shape", value))
}

/// Where to put memory.
#[derive(Clone, Copy)]
pub(crate) enum Location {
    Host,
    /// With no ordinal, this rank's own.
    Gpu(Option<usize>),
}

/// A name, or whatever prints as one: `torch.device("cuda", 1)`.
pub(crate) fn device(given: Given) -> Result<Location, Refusal> {
    let Some(value) = given else { return Ok(Location::Host) };
    match value.str().map_or(String::new(), |text| text.to_string()).as_str() {
        "cpu" => Ok(Location::Host),
        "cuda" => Ok(Location::Gpu(None)),
        text => match text.strip_prefix("cuda:").map(str::parse) {
            Some(Ok(ordinal)) => Ok(Location::Gpu(Some(ordinal))),
            _ => Err(wrong("device", value, "cpu, cuda or cuda:N")),
        },
    }
}

pub(crate) fn scale(given: Given) -> Result<f64, Refusal> {
    given.map_or(Ok(1.0), |value| value.extract().map_err(|_| wrong("scale", value, "a number")))
}

/// Seconds, or a `timedelta`.
pub(crate) fn timeout(given: Given) -> Result<Option<Duration>, Refusal> {
    let Some(value) = given else { return Ok(None) };
    let seconds =
        value.extract::<f64>().or_else(|_| value.call_method0("total_seconds")?.extract());
    match seconds {
        Ok(seconds) if seconds > 0.0 => {
            Ok(Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
        }
        _ => Err(wrong("timeout", value, "a positive number of seconds, or a timedelta")),
    }
}
