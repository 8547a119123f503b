//! All local peers at once, for a call of one message each. Nothing here waits for long, and nothing
//! fails: whatever does not work at once is left for the channel's own methods to find.

use super::Channel;
use crate::Tag;
use crate::shm::Local;

/// A channel's local links, which are numbered in the order of their peers.
pub struct Flock<'a>(&'a mut Local);

impl Channel {
    /// If it has a local link to every peer.
    #[inline]
    pub fn flock(&mut self) -> Option<Flock<'_>> {
        self.local.as_mut().filter(|local| local.links() + 1 == self.links.len()).map(Flock)
    }
}

/// No peer is woken until `finish`. After giving up halfway, call [`Channel::announce`].
impl Flock<'_> {
    /// Sends a message to all, or to none.
    #[inline(always)]
    pub fn show(&mut self, tag: &Tag, payload: &[u8]) -> bool {
        self.0.send_quietly(0..self.0.links(), tag, payload)
    }

    /// Sends a message on one link, if it can.
    #[inline(always)]
    pub fn hand(&mut self, link: usize, tag: &Tag, payload: &[u8]) -> bool {
        self.0.send_quietly(link..link + 1, tag, payload)
    }

    /// A link's next message, if it comes in a moment, has this tag and length, and was not lent.
    #[inline(always)]
    pub fn look(&mut self, link: usize, tag: &Tag, bytes: usize) -> Option<*const u8> {
        self.0.glimpse(link, tag, bytes)
    }

    /// Discards the message that `look` returned.
    #[inline(always)]
    pub fn release(&mut self, link: usize) {
        self.0.pop_quietly(link);
    }

    /// Discards those of all links.
    #[inline(always)]
    pub fn release_all(&mut self) {
        for link in 0..self.0.links() {
            self.release(link);
        }
    }

    /// Ends the call.
    #[inline(always)]
    pub fn finish(self) {
        self.0.return_ring();
        self.0.ring_all();
    }
}
