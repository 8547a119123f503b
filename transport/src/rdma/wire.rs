//! A link as its channel sees it, and as the background thread does.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::frame::PLACED;
use super::link::{Bells, Link};
use super::verbs::Device;
use super::{Counters, DeviceRegion};
use crate::{CallMemory, Events, LinkError, Odometer, Tag, Wire};

/// [`super::LINGER`] after a failed call, when the network may be what failed.
const LINGER_AFTER_FAILURE: Duration = Duration::from_millis(100);
const EVERYTHING: Range<usize> = 0..usize::MAX;
const MISPLACED: LinkError = LinkError::Violation("a result to the wrong place");
const UNPLACED: LinkError = LinkError::Violation("a message that needs a copy to device memory");
const REVOKED: &str = "a failed call of another group took this buffer away from the NIC";

/// Pins 3.3 MiB.
///
/// A call does not wait for the acknowledgement of what it has copied, as that would cost a small
/// call a round trip. So those frames are waited for when the link is dropped, or by a [`Monitor`].
pub struct RdmaLink {
    /// The background thread takes the lock for a moment now and then, and as the process exits.
    link: Arc<Mutex<Link>>,
    bells: Arc<Bells>,
    odometer: Odometer,
}

fn lock(link: &Mutex<Link>) -> MutexGuard<'_, Link> {
    link.lock().unwrap_or_else(PoisonError::into_inner)
}

impl RdmaLink {
    pub(super) fn new(link: Link) -> Self {
        let (bells, odometer) = (Arc::clone(&link.bells), Odometer::default());
        Self { bells, odometer, link: Arc::new(Mutex::new(link)) }
    }

    /// A handle that does not keep the link open.
    pub fn monitor(&self) -> Monitor {
        let link = lock(&self.link);
        let (device, port) = (Arc::downgrade(&link.device), link.port);
        Monitor { link: Arc::downgrade(&self.link), device, port }
    }
}

impl Wire for RdmaLink {
    fn has_room(&self) -> bool {
        lock(&self.link).has_room()
    }

    fn send(&mut self, tag: &Tag, payload: &[u8]) -> Result<(), LinkError> {
        self.odometer.add(payload.len());
        lock(&self.link).send_copy(tag, payload)
    }

    unsafe fn send_borrowed(
        &mut self,
        tag: &Tag,
        payload: &[u8],
        offset: Option<usize>,
    ) -> Result<(), LinkError> {
        self.odometer.add(payload.len());
        let mut link = lock(&self.link);
        let body = link.body(tag, payload, offset);
        // SAFETY: the caller's promise.
        unsafe { link.send(tag, body) }
    }

    fn reclaim(&mut self, addresses: Range<usize>) -> Result<bool, LinkError> {
        let link = lock(&self.link);
        if link.outbound.borrows(&addresses) { link.check().map(|()| false) } else { Ok(true) }
    }

    fn cancel(&mut self) {
        let mut link = lock(&self.link);
        link.linger = LINGER_AFTER_FAILURE;
        if link.conceal() {
            // The peer may need our last frames to finish an earlier call.
            link.drain(Duration::MAX);
            link.sever(std::io::Error::other("a call was cancelled").into());
        }
    }

    fn flush(&mut self) -> Result<(), LinkError> {
        lock(&self.link).poll();
        self.reclaim(EVERYTHING).map(drop)
    }

    fn is_flushed(&self) -> bool {
        !lock(&self.link).outbound.borrows(&EVERYTHING)
    }

    fn peek(&mut self, tag: &Tag, bytes: usize) -> Result<Option<&mut [u8]>, LinkError> {
        match lock(&self.link).next(tag, bytes)? {
            Some(arrival) if arrival.header.kind == PLACED => Err(MISPLACED),
            // SAFETY: the ring lasts as long as we do, and the body is ours until it is released.
            arrival => Ok(arrival.map(|arrival| unsafe { &mut *arrival.body })),
        }
    }

    fn release(&mut self) {
        lock(&self.link).release();
    }

    fn reply(&mut self, tag: &Tag) -> Result<(), LinkError> {
        let mut link = lock(&self.link);
        let arrival = link.inbound.next().expect("a message has been peeked at");
        self.odometer.add(arrival.body.len());
        // SAFETY: it has not been released.
        let sent = link.send_copy(tag, unsafe { &*arrival.body });
        link.release();
        sent
    }

    fn receive(&mut self, tag: &Tag, buffer: &mut [u8]) -> Result<bool, LinkError> {
        let mut link = lock(&self.link);
        let Some(arrival) = link.next(tag, buffer.len())? else { return Ok(false) };
        if arrival.header.kind != PLACED {
            if link.reach.covers(buffer) {
                return Err(UNPLACED);
            }
            // SAFETY: it has not been released.
            buffer.copy_from_slice(unsafe { &*arrival.body });
            link.outbound.counters.copied_bytes += buffer.len() as u64;
        } else if arrival.region()?.address != buffer.as_ptr() as u64 {
            return Err(MISPLACED);
        } else if link.is_revoked(buffer) {
            return Err(std::io::Error::other(REVOKED).into());
        }
        link.release();
        Ok(true)
    }

    fn odometer(&self) -> &Odometer {
        &self.odometer
    }

    fn interest(&mut self, _reading: bool) -> Option<Events<'_>> {
        lock(&self.link).arm().then(|| self.bells.interest().map(Some))
    }

    fn reach(&mut self, region: &Arc<DeviceRegion>) -> Result<(), String> {
        let Link { reach, device, .. } = &mut *lock(&self.link);
        let name = device.name();
        reach.add(device, region).map_err(|why| format!("{name} cannot reach device memory: {why}"))
    }

    unsafe fn expose(&mut self, tag: &Tag, memory: &CallMemory) -> bool {
        let mut link = lock(&self.link);
        // SAFETY: the caller's promise.
        link.has_room().then(|| unsafe { link.expose(tag, memory) }).is_some()
    }

    fn is_peer_exposed(&mut self, tag: &Tag) -> bool {
        let mut link = lock(&self.link);
        if link.offer(tag).is_none() {
            link.poll();
        }
        link.offer(tag).is_some() || link.check().is_err()
    }

    fn conceal(&mut self) {
        lock(&self.link).conceal();
    }
}

impl Drop for RdmaLink {
    fn drop(&mut self) {
        let mut link = lock(&self.link);
        link.drain(Duration::MAX);
        link.sever(LinkError::Closed);
    }
}

/// Looks after a link from outside its channel.
#[derive(Clone)]
pub struct Monitor {
    link: Weak<Mutex<Link>>,
    device: Weak<Device>,
    port: u8,
}

impl Monitor {
    /// Whether the link has been dropped.
    pub fn is_orphaned(&self) -> bool {
        self.link.strong_count() == 0
    }

    /// Why the link has failed, if it has and the peer is still there. This never waits for the
    /// link, whose user will see the same.
    pub fn failure(&self) -> Option<LinkError> {
        self.link.upgrade()?.try_lock().ok()?.failure()
    }

    /// `None` once the link has been dropped.
    pub fn counters(&self) -> Option<Counters> {
        self.link.upgrade().map(|link| lock(&link).outbound.counters)
    }

    /// The name of the link's port and how long it has been down, if it is. Writes through such a
    /// port may never complete, nor fail.
    pub fn outage(&self) -> Option<(String, Duration)> {
        let device = self.device.upgrade()?;
        let since = device.down_since(self.port)?;
        Some((format!("{}:{}", device.name(), self.port), since.elapsed()))
    }

    /// Waits for the link's frames to arrive, for a process that exits without dropping it.
    pub fn drain(&self, deadline: Instant) {
        if let Some(link) = self.link.upgrade() {
            lock(&link).drain(deadline.saturating_duration_since(Instant::now()));
        }
    }
}
