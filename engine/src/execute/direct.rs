//! Getting into and out of a call that works on the peers' allocated buffers.
//!
//! Whether a buffer is allocated is known only to its owner. So a rank that has such buffers
//! offers them and waits to see whether all do. One that has not declines and starts on the rings
//! at once, and private buffers pay nothing for the question.

use std::time::{Duration, Instant};

use ringfold_transport::shm::{Offer, Posting, arena};
use ringfold_transport::{Channel, LinkError, Stop, Tag};

use super::{Buffers, Work};
use crate::Rank;

/// How long a failing call waits for its peers to let go of its output before it takes it back.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(250);

/// Our buffers, while they are on offer.
pub(super) struct Lease {
    rank: Rank,
    size: usize,
    tag: Tag,
    buffers: Buffers,
    /// From the start of the buffers to the end of their last piece.
    bytes: usize,
    revocations: usize,
}

impl Lease {
    /// Offers the buffers if peers can reach them, and declines otherwise.
    #[inline]
    pub(super) fn offer(
        channel: &mut Channel,
        (rank, size): (Rank, usize),
        tag: &Tag,
        work: &Work,
    ) -> Option<Self> {
        let (revocations, buffers) = (arena::revocations(), work.buffers);
        let last = work.pieces.as_ref().filter(|_| work.may_offer).and_then(|it| it.all().last());
        let bytes = last.map_or(work.call.bytes(), |last| {
            last.data.addr() + last.bytes - buffers.output.addr()
        });
        let offer =
            arena::locate(buffers.output, bytes).filter(|_| work.may_offer).and_then(|output| {
                let in_place = buffers.input == buffers.output;
                Some(Offer {
                    input: if in_place { output } else { arena::locate(buffers.input, bytes)? },
                    output,
                })
            });
        let Some(offer) = offer else {
            channel.board().decline(tag);
            return None;
        };
        channel.board().offer(tag, offer);
        channel.announce();
        Some(Self { rank, size, tag: *tag, buffers, bytes, revocations })
    }

    fn peers(&self) -> impl Iterator<Item = Rank> {
        (0..self.size).filter(|&peer| peer != self.rank)
    }

    /// Finds every peer's buffers. If some peer has declined, declines too and returns false.
    pub(super) fn negotiate(
        &self,
        channel: &mut Channel,
        found: &mut [Buffers],
    ) -> Result<bool, Stop> {
        for peer in self.peers() {
            match channel.posting(peer, &self.tag) {
                // A peer that withdrew has failed, and we are about to hear why.
                Posting::Nothing | Posting::Withdrawn => return Err(Stop::Blocked(peer)),
                Posting::Declined => {
                    channel.board().decline(&self.tag);
                    return Ok(false);
                }
                Posting::Offered(tag, _) if tag != self.tag => {
                    return Err(Stop::Failed(peer, Box::new(LinkError::Unexpected(tag))));
                }
                Posting::Offered(_, Offer { input, output }) => {
                    let arena = channel
                        .map_arena(peer, input.max(output).saturating_add(self.bytes as u64))?;
                    found[peer] = Buffers {
                        input: arena.wrapping_add(input as usize),
                        output: arena.wrapping_add(output as usize),
                    };
                }
            }
        }
        Ok(true)
    }

    /// Fails if some peer has left the call, since what we read from it may then have been anything.
    pub(super) fn verify(&self, channel: &Channel) -> Result<(), Stop> {
        let departed =
            self.peers().find(|&peer| !channel.local_peer(peer).1.still_offers(&self.tag));
        departed.map_or(Ok(()), |peer| Err(Stop::Failed(peer, Box::new(LinkError::Closed))))
    }

    /// Ends the lease of a call that every peer is done with. Returns false if their writes may
    /// have missed us, because another group's call revoked a page that it shared with ours.
    pub(super) fn end(self, channel: &mut Channel) -> bool {
        channel.board().withdraw(&self.tag);
        arena::revocations() == self.revocations
            || arena::locate(self.buffers.output, self.bytes).is_some()
    }

    /// Ends the lease of a failed call. Afterwards no peer can write to our output.
    pub(super) fn revoke(self, channel: &mut Channel, work: &Work) -> std::io::Result<()> {
        channel.board().withdraw(&self.tag);
        let holds_on = |peer| {
            let (peer, board) = channel.local_peer(peer);
            board.still_offers(&self.tag) && !peer.is_gone()
        };
        let deadline = Instant::now() + RELEASE_TIMEOUT;
        while let Some(peer) = self.peers().find(|&peer| holds_on(peer)) {
            if Instant::now() >= deadline {
                tracing::warn!(
                    "rank {peer} has not let go of our buffer, which is private memory from now on"
                );
                // SAFETY: `offer` located the output, and the call still has it to itself.
                let revoke = |data, bytes| unsafe { arena::revoke(data, bytes) };
                return match &work.pieces {
                    Some(pieces) => pieces.all().try_for_each(|it| revoke(it.data, it.bytes)),
                    None => revoke(self.buffers.output, self.bytes),
                };
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        Ok(())
    }
}
