//! All local peers at once, for a call of one message each. Nothing here waits for long, and nothing
//! fails: whatever does not work at once is left for the channel's own methods to find.

use std::ops::Range;

use super::Channel;
use crate::Tag;
use crate::shm::{Board, Local};

/// A channel's local links, which are numbered in the order of their peers.
pub struct LocalLinks<'a>(&'a mut Local);

impl Channel {
    /// If it has a local link to every peer.
    #[inline]
    pub fn local_links(&mut self) -> Option<LocalLinks<'_>> {
        self.local.as_mut().filter(|local| local.links() + 1 == self.links.len()).map(LocalLinks)
    }
}

/// No peer is woken until `finish`. After giving up halfway, call [`Channel::announce`].
impl LocalLinks<'_> {
    /// How many there are.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.0.links()
    }

    /// Our board.
    #[inline(always)]
    pub fn board(&self) -> &Board {
        self.0.board()
    }

    /// Sends a message on these links, or on none.
    #[inline(always)]
    pub fn send(&mut self, links: Range<usize>, tag: &Tag, payload: &[u8]) -> bool {
        for link in links.clone() {
            if !self.0.has_room(link) {
                return false;
            }
        }
        self.0.send((links.clone(), links.len()), tag, payload, false).is_ok()
    }

    /// Waits a moment for the first of these links' messages, and starts to fetch the others.
    #[inline(always)]
    pub fn anticipate(&mut self, links: Range<usize>, bytes: usize) {
        self.0.anticipate(links, bytes);
    }

    /// A link's next message, if it comes in a moment, and has this tag and length.
    #[inline(always)]
    pub fn look(&mut self, link: usize, tag: &Tag, bytes: usize) -> Option<*const u8> {
        if !self.0.has_message(link) {
            self.0.watch(link, bytes);
        }
        self.0.find(link, tag, bytes).map(<*mut u8>::cast_const)
    }

    /// Discards the message that `look` returned.
    #[inline(always)]
    pub fn release(&mut self, link: usize) {
        self.0.release(link);
    }

    /// Ends the call.
    #[inline(always)]
    pub fn finish(self) {
        self.0.return_ring();
        self.0.ring_all();
    }
}
