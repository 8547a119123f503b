//! Links with exactly the capacity that the transport promises, and no more.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use ringfold_transport::shm::Geometry;
use ringfold_transport::{DEPTH, MESSAGE_BYTES_MAX, WINDOW_BYTES};

use super::value::Value;
use crate::Rank;
use crate::plan::{Shape, Topology};
use crate::reduce::Form;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Sent,
    /// From the output, so that a link may put it in place early.
    Placed,
    Lent,
    Returned,
}

#[derive(Clone)]
pub(super) struct Message {
    pub(super) kind: Kind,
    pub(super) form: Form,
    pub(super) positions: Range<usize>,
    /// Of the positions that are followed.
    pub(super) values: Vec<Value>,
    /// The longest chain of messages between hosts that came before it.
    pub(super) latencies: usize,
    /// For each rank, how many of its steps are known to be done.
    pub(super) clock: Vec<u32>,
}

pub(super) struct Network<'a> {
    topology: &'a Topology,
    window_blocks: usize,
    /// By sender and receiver. The readers of one slot share its message.
    queues: HashMap<(Rank, Rank), VecDeque<Rc<Message>>>,
    free_slots: Vec<usize>,
}

impl<'a> Network<'a> {
    pub(super) fn new(topology: &'a Topology, shape: &Shape) -> Self {
        let block_bytes = shape.block_bytes.min(MESSAGE_BYTES_MAX / shape.wire_span.max(1));
        let slots = |rank| Geometry::for_ranks(topology.local_ranks(rank).len()).slots;
        Self {
            topology,
            window_blocks: WINDOW_BYTES / block_bytes,
            queues: HashMap::new(),
            free_slots: (0..topology.size()).map(slots).collect(),
        }
    }

    pub(super) fn has_room(&self, from: Rank, to: Rank) -> bool {
        self.queues.get(&(from, to)).is_none_or(|queue| {
            let blocks = || queue.iter().map(|message| message.positions.len()).sum::<usize>();
            queue.len() < DEPTH
                && (self.topology.are_local(from, to) || blocks() < self.window_blocks)
        })
    }

    /// Sends to all the ranks, or to none.
    pub(super) fn send(&mut self, from: Rank, to: &[Rank], message: Message) -> bool {
        let (local, remote): (Vec<_>, Vec<_>) =
            to.iter().partition(|&&peer| self.topology.are_local(from, peer));
        let slots = usize::from(!local.is_empty() && message.takes_slot());
        if slots > self.free_slots[from] || !to.iter().all(|&peer| self.has_room(from, peer)) {
            return false;
        }
        self.free_slots[from] -= slots;
        let copy = (!remote.is_empty() && !local.is_empty()).then(|| Rc::new(message.clone()));
        let message = Rc::new(message);
        for (peers, message) in [(local, &message), (remote, copy.as_ref().unwrap_or(&message))] {
            peers.into_iter().for_each(|peer| {
                self.queues.entry((from, peer)).or_default().push_back(Rc::clone(message))
            });
        }
        true
    }

    pub(super) fn has_message(&self, from: Rank, to: Rank) -> bool {
        self.queues.get(&(from, to)).is_some_and(|queue| !queue.is_empty())
    }

    pub(super) fn pop(&mut self, from: Rank, to: Rank) -> Message {
        let message =
            self.queues.get_mut(&(from, to)).and_then(VecDeque::pop_front).expect("a message");
        let last_reader = Rc::strong_count(&message) == 1;
        match message.kind {
            _ if !self.topology.are_local(from, to) => {}
            Kind::Sent | Kind::Placed if last_reader && message.takes_slot() => {
                self.free_slots[from] += 1
            }
            Kind::Returned => self.free_slots[to] += 1,
            _ => {}
        }
        let mut message = Rc::unwrap_or_clone(message);
        message.latencies += usize::from(!self.topology.are_local(from, to));
        message
    }

    /// A rank with a message waiting for it.
    pub(super) fn unreceived(&self) -> Option<Rank> {
        self.queues.iter().filter(|(_, queue)| !queue.is_empty()).map(|(&(_, to), _)| to).min()
    }
}

impl Message {
    fn takes_slot(&self) -> bool {
        self.kind == Kind::Lent || (self.kind != Kind::Returned && !self.positions.is_empty())
    }
}
