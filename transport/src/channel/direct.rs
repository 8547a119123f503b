//! What a call needs in order to work on its local peers' allocated buffers.

use super::{Channel, Link, local};
use crate::shm::{Board, Peer, Posting};
use crate::{Stop, Tag};

impl Channel {
    /// Our board. This and the rest of the direct path panic unless the peers are local.
    #[inline]
    pub fn board(&mut self) -> &Board {
        local(&mut self.local).board()
    }

    /// Wakes every local peer to look at our board, or at what we have sent.
    pub fn announce(&mut self) {
        local(&mut self.local).ring_all();
    }

    /// A local peer and its board.
    pub fn local_peer(&self, peer: usize) -> (&Peer, &Board) {
        self.local.as_ref().expect("local peers").peer(self.local_link(peer))
    }

    /// What a local peer has posted for a call, after watching its board for a moment if need be.
    pub fn posting(&self, peer: usize, tag: &Tag) -> Posting {
        self.local.as_ref().expect("local peers").posting(self.local_link(peer), tag)
    }

    /// Where a local peer's allocated buffers are mapped, at least up to the offset `end`.
    /// The address is good until the next such call for that peer.
    pub fn map_arena(&mut self, peer: usize, end: u64) -> Result<*mut u8, Stop> {
        let link = self.local_link(peer);
        local(&mut self.local).arena(link, end).map_err(|error| Stop::failed(peer, error))
    }

    fn local_link(&self, peer: usize) -> usize {
        let Link::Local(link) = self.links[peer] else { panic!("peer {peer} is not local") };
        link
    }
}
