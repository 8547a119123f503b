//! A lane's calls on device memory: where they are queued, and how to outwait those that failed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Circle, Lane, interrupt};
use crate::device::{Gpu, Station};
use crate::membership::Cause;
use crate::{Error, ErrorKind, Result};

impl Lane {
    /// Its station, which is made if need be. Only a thread of the program may call the driver.
    pub(crate) fn equip(&self, gpu: &'static Gpu, circle: &Circle) -> Result<Arc<Station>> {
        if let Some(station) = self.station.get() {
            return Ok(Arc::clone(station));
        }
        let in_pair = self.id.pair().and_then(|_| self.rank_of(self.view.me()));
        let station = Station::new(gpu, circle, in_pair).map_err(|why| {
            self.declare(Cause::Failed(why.clone()));
            Error::new(ErrorKind::System, why)
        })?;
        Ok(Arc::clone(self.station.get_or_init(|| station)))
    }

    /// After a failure, which has opened the gates: waits until its GPU has run through the calls, so
    /// that nothing writes to their memory. Returns false if other work has held that up for so long.
    pub(crate) fn drain(&self, timeout: Duration) -> bool {
        let (since, is_drained) = (Instant::now(), || self.is_drained());
        while !is_drained() && since.elapsed() < timeout && !interrupt::is_due() {
            std::thread::sleep((since.elapsed() / 8).min(Duration::from_millis(10)));
        }
        is_drained()
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.station.get().is_none_or(|station| station.is_drained())
    }

    /// Completes the error of a call on device memory.
    pub(crate) fn settle(&self, error: Error) -> Error {
        match self.drain(self.timeout) {
            true => error,
            false => error.prefixed("the GPU is behind, and may still write to the output; "),
        }
    }
}
