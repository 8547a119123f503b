//! Streams, and the order of the work on a GPU's memory.
//!
//! The driver may hold up any of its calls until some stream is done, and that stream may be waiting
//! for the engine. So it too is called only with the GIL released.

#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use ringfold_engine::device::{self, Device, Event};
use ringfold_engine::{Error, ErrorKind, Result};

use crate::arguments::{Given, wrong};
use crate::array::Array;
use crate::error::{Refusal, invalid};
use crate::wait::released;

/// A `CUstream` of the program's. The default is CUDA's legacy one.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Stream(usize);

impl Stream {
    /// From a handle, or from a framework's own object.
    #[inline]
    pub(crate) fn read(given: Given) -> Result<Option<Self>, Refusal> {
        let Some(value) = given else { return Ok(None) };
        let by_protocol = || {
            let offer = value.getattr("__cuda_stream__").ok()?;
            // At first it was a property.
            let pair = if offer.is_callable() { offer.call0().ok()? } else { offer };
            pair.extract()
                .ok()
                .and_then(|(version, handle): (u32, _)| (version == 0).then_some(handle))
        };
        let by_name = || value.getattr("cuda_stream").ok()?.extract().ok();
        let expected = "a CUDA stream: its handle, or what has `cuda_stream` or `__cuda_stream__`";
        let handle = value.extract().ok().or_else(by_name).or_else(by_protocol);
        handle.map(|handle| Some(Self(handle))).ok_or_else(|| wrong("stream", value, expected))
    }

    /// DLPack has no 0. Its 1 and 2 are the driver's own names for the two default streams.
    pub(crate) fn for_dlpack(self) -> usize {
        self.0.max(1)
    }

    pub(crate) fn get(self) -> device::Stream {
        // SAFETY: the program vouches for a stream that it passes, for as long as that call lasts.
        unsafe { device::Stream::from_raw(std::ptr::with_exposed_provenance_mut(self.0)) }
    }

    /// An event for all its work so far.
    pub(crate) fn record(self, device: Device) -> Result<Arc<Event>> {
        let event = Event::new(device).map_err(failure)?;
        device.queue(self.get()).and_then(|queue| queue.record(&event)).map_err(failure)?;
        Ok(Arc::new(event))
    }
}

/// Where some memory of ours is, and the last work that we have queued to write it.
pub(crate) struct Site {
    pub(crate) device: Device,
    written: Mutex<Option<Arc<Event>>>,
}

impl Site {
    pub(crate) fn new(device: Device) -> Arc<Self> {
        Arc::new(Self { device, written: Mutex::default() })
    }

    /// Notes that the stream's work so far writes the memory.
    pub(crate) fn note(&self, stream: Stream) -> Result<Arc<Event>> {
        let event = stream.record(self.device)?;
        let _older = self.locked(|written| written.replace(Arc::clone(&event)));
        Ok(event)
    }

    /// Makes a stream wait for that.
    pub(crate) fn hand_to(&self, stream: Stream) -> Result<()> {
        let Some(event) = self.locked(|written| written.clone()) else { return Ok(()) };
        self.device.queue(stream.get()).and_then(|queue| queue.follow(&event)).map_err(failure)
    }

    fn locked<T>(&self, change: impl FnOnce(&mut Option<Arc<Event>>) -> T) -> T {
        change(&mut self.written.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Before a call that copies through the host, which comes after the legacy stream's work alone.
pub(crate) fn catch_up(
    py: Python<'_>,
    arrays: &[Array],
    stream: Option<Stream>,
) -> Result<(), Refusal> {
    let Some(stream) = stream else { return Ok(()) };
    let work = || {
        let on_host = || invalid("no array is on a GPU");
        let ordinal = arrays.iter().find_map(|array| array.gpu).ok_or_else(on_host)?;
        let device = Device::open(ordinal).map_err(failure)?;
        device.check_stream(stream.get()).map_err(invalid)?;
        device.queue(stream.get()).and_then(|queue| queue.synchronize()).map_err(failure)
    };
    released(py, work).map_err(|cause| Refusal::because("cannot wait for the stream", cause))
}

pub(crate) fn failure(why: String) -> Error {
    Error::new(ErrorKind::System, format!("a call to the CUDA driver has failed: {why}"))
}
