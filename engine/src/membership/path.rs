//! What carries the data between two ranks, and why: shared memory, else RDMA, else TCP.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use ringfold_transport::rdma::{Counters, Lack, Monitor};
use ringfold_transport::{Transport, Transports};
use serde::{Deserialize, Serialize};

use super::{MemberId, View};
use crate::Rank;
use crate::thread::lock;

/// The way from this rank to another. Both give the same transport and the same reason.
#[derive(Clone)]
pub struct Path {
    pub(super) transport: Option<Transport>,
    pub(super) reason: String,
    pub(super) monitor: Option<Monitor>,
}

impl Path {
    /// `None` until the first call that links the two has shown whether RDMA works between them.
    pub fn transport(&self) -> Option<Transport> {
        self.transport
    }

    /// Why no better transport is used and, for RDMA, which ports are. It is for people to read.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Not part of the API. For tests: what our end of an open RDMA link has done so far.
    #[doc(hidden)]
    pub fn counters(&self) -> Option<Counters> {
        self.monitor.as_ref()?.counters()
    }

    /// What the view alone says.
    pub(super) fn foreseen(view: &View, peer: Rank) -> Self {
        Pair::of(view, peer).foresee(view.is_local(peer))
    }
}

/// The paths of the wires that have opened.
#[derive(Clone, Default)]
pub(crate) struct Paths(Arc<Mutex<BTreeMap<MemberId, Path>>>);

impl Paths {
    /// The way to another rank, as far as it is known.
    pub(crate) fn get(&self, view: &View, peer: Rank) -> Path {
        self.opened(view.members[peer].id).unwrap_or_else(|| Path::foreseen(view, peer))
    }

    pub(super) fn opened(&self, member: MemberId) -> Option<Path> {
        lock(&self.0).get(&member).cloned()
    }

    /// Returns whether it was noted: a side lane's wire counts only while there is no other.
    pub(super) fn note(&self, member: MemberId, path: Path, is_world: bool) -> bool {
        let mut paths = lock(&self.0);
        let counts = is_world || !paths.contains_key(&member);
        paths.extend(counts.then_some((member, path)));
        counts
    }

    pub(super) fn retain(&self, is_kept: impl Fn(MemberId) -> bool) {
        lock(&self.0).retain(|&member, _| is_kept(member));
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.transport {
            Some(transport) => write!(f, "{transport}: {}", self.reason),
            None => write!(f, "undecided: {}", self.reason),
        }
    }
}

impl fmt::Debug for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Path({self})")
    }
}

/// What a member brings to the choice.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Means {
    pub(super) allowed: Transports,
    /// The rails that are nearest to it.
    pub(super) rdma: Result<u32, Lack>,
}

impl Means {
    /// Those of a member that has no peers.
    pub(super) const ALONE: Self = Self { allowed: Transports::AUTO, rdma: Err(Lack::NotAllowed) };
}

/// Two ranks, the lower first.
pub(super) struct Pair([(Rank, Means); 2]);

impl Pair {
    pub(super) fn new(one: (Rank, Means), other: (Rank, Means)) -> Self {
        Self(if one.0 < other.0 { [one, other] } else { [other, one] })
    }

    pub(super) fn of(view: &View, peer: Rank) -> Self {
        Self::new((view.rank, view.members[view.rank].means), (peer, view.members[peer].means))
    }

    pub(super) fn allows(&self, transport: Transport) -> bool {
        self.refuser(transport).is_none()
    }

    pub(super) fn refuser(&self, transport: Transport) -> Option<Rank> {
        self.0.iter().find(|(_, means)| !means.allowed.allows(transport)).map(|(rank, _)| *rank)
    }

    pub(super) fn lack_of_rdma(&self) -> Option<(Rank, Lack)> {
        self.0.iter().find_map(|(rank, means)| Some((*rank, means.rdma.err()?)))
    }

    /// What they will use, unless it takes a try to find out.
    pub(super) fn transport(&self, is_local: bool) -> Option<Transport> {
        match self.lack_of_rdma() {
            _ if is_local => Some(Transport::Shm),
            Some(_) => Some(Transport::Tcp),
            None => (!self.allows(Transport::Tcp)).then_some(Transport::Rdma),
        }
    }

    pub(super) fn foresee(&self, is_local: bool) -> Path {
        let reason = match self.lack_of_rdma() {
            _ if is_local => "they share memory".into(),
            Some((rank, lack)) => self.reason(&format!("rank {rank} {lack}")),
            None => self.reason("both have RDMA, but no call has linked them yet"),
        };
        Path { transport: self.transport(is_local), reason, monitor: None }
    }

    /// Whether one has RDMA, and the other would like to.
    pub(super) fn is_lopsided(&self) -> bool {
        self.allows(Transport::Rdma) && self.0[0].1.rdma.is_ok() != self.0[1].1.rdma.is_ok()
    }

    /// Says why they use no shared memory, and then `rest`.
    pub(super) fn reason(&self, rest: &str) -> String {
        match self.refuser(Transport::Shm) {
            Some(rank) => format!("rank {rank} does not allow shm (RINGFOLD_TRANSPORT); {rest}"),
            None => format!("they share no memory; {rest}"),
        }
    }
}
