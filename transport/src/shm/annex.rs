//! Memory for a ring of one channel's own, for when stalled channels hold all of the pool's.
//!
//! Waiting for one of those could deadlock: two members may have lent all their rings to different
//! channels. A ring for every channel in the pool would take 4 GiB of each peer's addresses. So an
//! annex is a range of the arena's file, which a peer maps when a message first points into it.
//!
//! The range goes with the channel's id. Neither is used again until every peer has let go of it.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::pool::{MARGIN_BYTES, SITES};
use super::ring::{RING_BYTES, Ring};
use super::segment::Mapping;
use super::{Peer, Pool};
use crate::ChannelId;
use crate::fork::Fd;

/// Whole pages of any size.
const ANNEX_BYTES: usize = (MARGIN_BYTES + RING_BYTES).next_multiple_of(64 << 10);

/// Ours or a peer's. In an envelope, its slots seem to follow the pool's last.
pub(super) struct Annex(Mapping);

impl Annex {
    /// Ours, and the ring in it.
    pub(super) fn build(pool: &Pool, channel: ChannelId) -> io::Result<(Self, Box<Ring>)> {
        let end = pool.mapping.annex_end(channel);
        if !Self::stands(pool, channel) {
            // The push of a message that points into it releases this.
            end.store(pool.arena.reserve(ANNEX_BYTES as u64)? + ANNEX_BYTES as u64, Relaxed);
        }
        let annex = Self::map(&pool.arena.file, end.load(Relaxed))?;
        Ok((annex, Box::new(Ring::new(usize::MAX, SITES))))
    }

    /// The one that a message of this peer's has pointed into, if it has one.
    pub(super) fn visit(peer: &Peer, channel: ChannelId) -> io::Result<Option<Self>> {
        let end = peer.pool.annex_end(channel).load(Relaxed);
        (end != 0).then(|| Self::map(&peer.arena, end)).transpose()
    }

    fn map(arena: &Fd, end: u64) -> io::Result<Self> {
        Mapping::at(arena, end.saturating_sub(ANNEX_BYTES as u64), ANNEX_BYTES).map(Self)
    }

    /// The payload at `offset` from the start of the pool's first ring, if it lies in here.
    pub(super) fn payload(&self, offset: u32, bytes: usize) -> Option<*mut u8> {
        self.0.span(MARGIN_BYTES + (offset as usize).checked_sub(SITES * RING_BYTES)?, bytes)
    }

    /// Whether we have one under this id.
    pub(super) fn stands(pool: &Pool, channel: ChannelId) -> bool {
        pool.mapping.annex_end(channel).load(Relaxed) != 0
    }

    /// Gives ours back to the arena. Its channel has closed, and no peer will touch a slot again.
    pub(super) fn raze(pool: &Pool, channel: ChannelId) {
        let (end, bytes) = (pool.mapping.annex_end(channel).swap(0, Relaxed), ANNEX_BYTES as u64);
        if end >= bytes && pool.arena.zero(end - bytes, bytes) {
            pool.arena.recycle(end - bytes, bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;
    use crate::shm::pool::RINGS;
    use crate::shm::{Berth, Invitation, Mooring};
    use crate::{Channel, Stop, Tag, Waker};

    const TAG: Tag = Tag { epoch: 1, sequence: 1, call: [0; 4] };

    struct Pair {
        pools: [Arc<Pool>; 2],
        peers: [Arc<Peer>; 2],
    }

    impl Pair {
        fn new() -> Self {
            let pools = [(); 2].map(|()| Pool::new().unwrap());
            let [(first, to_second), (second, to_first)] =
                pools.each_ref().map(|pool| Invitation::new(pool).unwrap());
            let peers =
                [first.pair(to_first, pools[1].nonce()), second.pair(to_second, pools[0].nonce())];
            Self { pools, peers: peers.map(|peer| Arc::new(peer.unwrap())) }
        }

        /// A new channel, with one message of this byte on its way. Also returns the sender's id.
        fn stall(&self, byte: u8) -> (ChannelId, [Channel; 2]) {
            let berths =
                [0, 1].map(|end| Berth::new(&self.pools[end], &self.peers[end..=end]).unwrap());
            let (ids, mut berths) = (berths.each_ref().map(Berth::id), berths.into_iter());
            let mut ends = [0, 1].map(|end| {
                let waker = Waker::for_channel(ids[end], Some(&self.pools[end])).unwrap();
                let mut channel = Channel::unopened(2, berths.next(), waker);
                let mooring = Mooring::new(&self.peers[end], ids[1 - end]).unwrap();
                channel.moor(vec![(1 - end, mooring)]).unwrap();
                channel
            });
            while let Err(stop) = ends[0].send(&[1], &TAG, &[byte; 500]) {
                assert!(matches!(stop, Stop::Blocked(1)));
                std::thread::sleep(Duration::from_millis(1));
            }
            ends[0].finish().unwrap();
            (ids[0], ends)
        }
    }

    fn receive(channel: &mut Channel) -> [u8; 500] {
        let mut payload = [0; 500];
        channel.receive(0, &TAG, &mut payload).unwrap();
        payload
    }

    #[test]
    fn an_annex_outlives_its_channel_until_its_last_message_is_read() {
        let pair = Pair::new();
        let stands = |id| Annex::stands(&pair.pools[0], id);
        let mut stalled = Vec::new();
        let (early, [sender, mut laggard]) = loop {
            match pair.stall(1) {
                (id, ends) if stands(id) => break (id, ends),
                (_, ends) => stalled.push(ends),
            }
        };
        assert!(stalled.len() >= RINGS - 1);
        drop(sender);

        let (late, [sender, mut receiver]) = pair.stall(2);
        assert!(stands(early) && stands(late));
        assert_eq!([receive(&mut laggard), receive(&mut receiver)], [[1; 500], [2; 500]]);
        drop(sender);
        pair.pools[0].settle();
        assert_eq!([early, late].map(stands), [true, false]);
        drop(laggard);
        pair.pools[0].settle();
        assert!(!stands(early));
    }
}
