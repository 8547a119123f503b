//! How fast the GPU's own copy engines are, with every rank copying at once and ringfold idle.

#![allow(unsafe_code)]

use std::time::Instant;

use ringfold::{Group, Op, Result};
use ringfold_transport::cuda::{self, Device, Handle, Mapping, Memory, OwnedStream, PageLocked};
use serde::{Deserialize, Serialize};

use super::failure;
use crate::measure::{percentile, series};
use crate::trial::Sample;
use crate::workload::Workload;

/// Page-locked memory is scarce, and a longer copy is no faster.
const PAGE_LOCKED_BYTES_MAX: usize = 64 << 20;

/// Between one rank's GPU and page-locked memory, in GB/s each way.
#[derive(Deserialize, Serialize)]
pub(super) struct PageLockedRates {
    pub(super) to_host: f64,
    pub(super) to_device: f64,
    pub(super) both_at_once: f64,
}

pub(super) struct Copier<'a> {
    pub(super) group: &'a mut Group,
    pub(super) workload: &'a Workload,
    pub(super) device: Device,
}

impl Copier<'_> {
    pub(super) fn page_locked(&mut self, bytes: usize) -> Result<PageLockedRates> {
        let (device, bytes) = (self.device, bytes.min(PAGE_LOCKED_BYTES_MAX));
        let memory = Memory::new(device, 2 * bytes).map_err(failure)?;
        let pages = PageLocked::new(device, 2 * bytes).map_err(failure)?;
        let halves = [0, bytes as u64]
            .map(|offset| (memory.address() + offset, pages.on_host(pages.address() + offset)));
        let streams = [self.stream()?, self.stream()?];
        let mut rate = |down: bool, up: bool| {
            self.rate(bytes, || {
                let queue = |half: usize| device.queue(streams[half].get());
                // SAFETY: each stream has its own half of both memories, which wait for it.
                unsafe {
                    if down {
                        queue(0)?.download(halves[0].1, halves[0].0, bytes)?;
                    }
                    if up {
                        queue(1)?.upload(halves[1].0, halves[1].1, bytes)?;
                    }
                }
                (0..2).try_for_each(|half| queue(half)?.synchronize())
            })
        };
        Ok(PageLockedRates {
            to_host: rate(true, false)?,
            to_device: rate(false, true)?,
            both_at_once: rate(true, true)?,
        })
    }

    /// Each rank reads from the next one's GPU. They are on one host, where CUDA IPC works.
    pub(super) fn peer_to_peer(&mut self, bytes: usize) -> Result<f64> {
        let (device, rank, size) = (self.device, self.group.rank(), self.group.size());
        // Only a whole allocation is shared, and the driver packs smaller ones together.
        let source = Memory::new(device, bytes.next_multiple_of(2 << 20)).map_err(failure)?;
        let (target, stream) = (Memory::new(device, bytes).map_err(failure)?, self.stream()?);
        let mut handles = vec![[0; size_of::<Handle>()]; size];
        handles[rank] = source.share().map_err(failure)?;
        self.group.allreduce(handles.as_flattened_mut(), Op::Or)?;
        let next = Mapping::open(device, &handles[(rank + 1) % size]).map_err(failure)?;
        let rate = self.rate(bytes, || {
            let queue = device.queue(stream.get())?;
            // SAFETY: both are that long, and the next rank keeps its memory until the barrier.
            unsafe { queue.transfer(target.address(), next.address(), bytes) }?;
            queue.synchronize()
        })?;
        drop(next);
        self.group.barrier().map(|()| rate)
    }

    fn stream(&self) -> Result<OwnedStream> {
        OwnedStream::new(self.device).map_err(failure)
    }

    /// In GB/s, sampled as a call is.
    fn rate(&mut self, bytes: usize, copy: impl Fn() -> cuda::Result<()>) -> Result<f64> {
        let mut series = series(self.group, self.workload, |group| {
            group.barrier()?;
            let start = Instant::now();
            copy().map_err(failure)?;
            Ok(Sample { seconds: start.elapsed().as_secs_f64(), wrong: 0 })
        })?;
        Ok(bytes as f64 / percentile(&mut series.seconds, 50) / 1e9)
    }
}
