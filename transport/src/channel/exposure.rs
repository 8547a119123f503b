//! Lets NICs read and write a call's own buffers, on the host or on a GPU.

use std::sync::Arc;

use super::{Channel, Link};
use crate::{CallMemory, DeviceRegion, Stop, Tag};

impl Channel {
    /// Lets the wires to `peers` use a call's memory with no copy, where they can. Each of those
    /// peers must do the same for us. If this blocks, repeat it with the same peers.
    ///
    /// # Safety
    /// The memory is the call's until `finish` succeeds, or until `cancel`.
    #[allow(unsafe_code)]
    pub unsafe fn expose(
        &mut self,
        peers: &[usize],
        tag: &Tag,
        memory: &CallMemory,
    ) -> Result<(), Stop> {
        for &peer in &peers[self.exposed.len()..] {
            // SAFETY: the caller's promise.
            if self.wire(peer).is_some_and(|wire| !unsafe { wire.expose(tag, memory) }) {
                return Err(Stop::Blocked(peer));
            }
            self.exposed.push(peer);
        }
        Ok(())
    }

    /// Lets calls `expose` memory in `region` to `peer`, or says why they cannot. A refusal breaks
    /// nothing. This can take milliseconds, the first time for each NIC.
    ///
    /// Such memory is sent with `send_borrowed`, and received only if it was sent with its offset.
    /// Whatever else would have the processor touch it fails.
    pub fn reach(&mut self, peer: usize, region: &Arc<DeviceRegion>) -> Result<(), String> {
        match &mut self.links[peer] {
            Link::Wire(wire) => wire.reach(region),
            Link::Local(_) => Err("the link is shared memory".into()),
            Link::Unopened => Err("the link is not open".into()),
        }
    }

    pub(super) fn await_exposure(&mut self, peers: &[usize], tag: &Tag) -> Result<(), Stop> {
        let is_late =
            |&&peer: &&usize| self.wire(peer).is_some_and(|wire| !wire.is_peer_exposed(tag));
        peers.iter().find(is_late).map_or(Ok(()), |&peer| Err(Stop::Blocked(peer)))
    }
}
