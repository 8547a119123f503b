//! Channel ids that members choose for themselves.
//!
//! Members need not agree on a channel's id. Each takes a [`Berth`] of its own and tells its local
//! peers, who take a [`Mooring`] on it. A berth is used again only when every mooring has gone, so
//! nothing of one channel is ever seen by the next.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, PoisonError, Weak};

use super::annex::Annex;
use super::{CHANNELS_MAX, Peer, Pool};
use crate::ChannelId;

/// A pool's account of its berths. Id 0 is never one, and is left for a channel that all agree on.
#[derive(Default)]
pub(super) struct Berths {
    highest: ChannelId,
    left: VecDeque<Left>,
}

/// A berth that we have given up, and the peers that were told of it.
struct Left {
    id: ChannelId,
    told: Vec<Weak<Peer>>,
}

impl Left {
    /// Acquires the drop of each mooring: the peers' last read of the berth is over.
    fn is_free(&self) -> bool {
        self.told.iter().filter_map(Weak::upgrade).all(|peer| {
            peer.is_gone() || peer.ours().moored[usize::from(self.id)].load(Acquire) == 0
        })
    }
}

impl Berths {
    /// Frees the annexes that were still being read when their channels closed, and no longer are.
    pub(super) fn sweep(&self, pool: &Pool) {
        let forsaken = |left: &&Left| Annex::stands(pool, left.id) && left.is_free();
        self.left.iter().filter(forsaken).for_each(|left| Annex::raze(pool, left.id));
    }
}

/// Our doorbell, board and queues for one channel.
pub struct Berth {
    pub(crate) pool: Arc<Pool>,
    id: ChannelId,
    told: Vec<Weak<Peer>>,
}

/// Our hold on a peer's berth.
pub struct Mooring {
    pub(super) peer: Arc<Peer>,
    pub(super) id: ChannelId,
}

impl Berth {
    /// Each of the peers must be told its id, and must take a mooring even if it has no use for one.
    pub fn new(pool: &Arc<Pool>, peers: &[Arc<Peer>]) -> io::Result<Self> {
        let mut berths = pool.berths.lock().unwrap_or_else(PoisonError::into_inner);
        let free = berths.left.iter().position(Left::is_free);
        berths.sweep(pool);
        let id = match free.and_then(|at| berths.left.remove(at)) {
            Some(Left { id, .. }) => {
                pool.desk(id).board.clear();
                id
            }
            None if usize::from(berths.highest) + 1 < CHANNELS_MAX => {
                berths.highest += 1;
                berths.highest
            }
            None => {
                return Err(io::Error::other(format!("all {CHANNELS_MAX} channels are in use")));
            }
        };
        peers.iter().for_each(|peer| peer.prepare(id));
        Ok(Self { pool: Arc::clone(pool), id, told: peers.iter().map(Arc::downgrade).collect() })
    }

    /// What the peers must be told.
    pub fn id(&self) -> ChannelId {
        self.id
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        for peer in self.told.iter().filter_map(Weak::upgrade) {
            peer.ours().left[usize::from(self.id)].store(1, Release);
        }
        let mut berths = self.pool.berths.lock().unwrap_or_else(PoisonError::into_inner);
        berths.left.push_back(Left { id: self.id, told: std::mem::take(&mut self.told) });
    }
}

impl Mooring {
    /// On the berth that this peer has told us of. `None` if there is no such berth.
    pub fn new(peer: &Arc<Peer>, id: ChannelId) -> Option<Self> {
        (1..CHANNELS_MAX).contains(&id.into()).then(|| Self { peer: Arc::clone(peer), id })
    }

    /// Whether the peer is done with this channel. Acquires the drop of its berth.
    pub(super) fn is_deserted(&self) -> bool {
        self.peer.is_gone() || self.peer.theirs().left[usize::from(self.id)].load(Acquire) != 0
    }

    /// For a channel that has this id at both ends, and is not in a berth.
    pub(crate) fn agreed(peer: Arc<Peer>, id: ChannelId) -> Self {
        Self { peer, id }
    }
}

impl Drop for Mooring {
    fn drop(&mut self) {
        self.peer.theirs().moored.get(usize::from(self.id)).inspect(|it| it.store(0, Release));
    }
}
