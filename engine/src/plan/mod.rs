//! Algorithms as data.
//!
//! A call's buffer is cut into *chunks*, and each chunk into the same number of *blocks*. An
//! algorithm is a pure function from a topology and a rank to that rank's steps for one chunk. The
//! executor runs the list once a *tick*, and in tick `t` a step of stage `s` works on chunk
//! `t - s`: stages are how a plan keeps several chunks in flight. [`check`] proves plans right.
//!
//! | Job | Files |
//! |---|---|
//! | Choosing | `choose` picks an `algorithm` by its `cost`, the `topology` and the `tuning`. |
//! | Planning | `planner` fits that to the topology. This file says what a plan is. |
//! | The algorithms | `allreduce`, `broadcast`, `barrier`, `pairwise` and `exchange`. Reduce, reduce-scatter and all-gather are `local` in one host, and follow a `route` between hosts. |
//! | From blocks to elements | `layout`, and `parts` where each rank has one |

mod algorithm;
mod allreduce;
mod barrier;
mod broadcast;
pub mod check;
mod choose;
mod cost;
mod exchange;
mod layout;
mod local;
mod pairwise;
mod parts;
mod planner;
mod route;
#[cfg(test)]
mod tests;
mod topology;
mod tuning;

use std::ops::Range;

pub use self::algorithm::Algorithm;
pub use self::allreduce::user_tree::{Tree, TreeError};
pub use self::choose::Forced;
pub(crate) use self::choose::{Choice, Chooser};
pub(crate) use self::layout::SCRATCH_BYTES;
pub use self::layout::{BlockLimit, Layout};
pub(crate) use self::pairwise::TRADERS_MAX;
pub(crate) use self::parts::{Division, Parts, Slice};
pub use self::planner::Planner;
pub use self::topology::Topology;
pub use self::tuning::Tuning;
use crate::Rank;
use crate::reduce::Form;

/// One rank's part in a collective.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The same on every rank, so that all cut their buffers alike.
    pub shape: Shape,
    /// In the order in which they run within a tick.
    pub steps: Vec<Step>,
}

/// What decides the size of a plan's chunks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    /// Which elements a block stands for.
    pub cut: Cut,
    /// Blocks in a chunk.
    pub blocks: usize,
    /// One more than the last stage of any rank.
    pub stages: usize,
    /// The most blocks in a message through shared memory.
    pub local_span: usize,
    /// The most blocks in a message over a wire.
    pub wire_span: usize,
    /// Equal parts of a chunk. A rank holds partials of one of them only.
    pub shards: usize,
    /// Whether any rank uses [`Buffer::Partial`] or [`Buffer::Bin`].
    pub partials: bool,
    /// Where those go if they are too wide for the output.
    pub scratch: Scratch,
    /// The best size of a block, if the links allow it.
    pub block_bytes: usize,
}

/// How a call's buffers are cut into blocks.
///
/// Where they have a *part* for each rank, each part is cut into *slices* of one length, and a step
/// works on one slice. The step is left out if its part has ended, except on the first slice: even
/// an empty part is a message, so that the calls are still compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// The blocks lie end to end, alike in the input and the output.
    Whole,
    /// All ranks know all the parts. One buffer holds them all, and the other only the rank's own.
    Parts {
        /// A chunk has so many slices of the first part, then of the second, and so on.
        strands: usize,
    },
    /// Block `i` is a slice of what the input has for rank `i`, or of what the output gets from it.
    Pairs,
}

impl Cut {
    /// The slices of each part in a chunk.
    #[inline]
    fn strands(self) -> usize {
        if let Self::Parts { strands } = self { strands } else { 1 }
    }

    /// The part that a block of a chunk is in, and which of its slices it is.
    #[inline]
    fn slice(self, chunk: usize, block: usize) -> (Rank, usize) {
        let strands = self.strands();
        (block / strands, chunk * strands + block % strands)
    }
}

/// The blocks of a shard, chunk after chunk, fill these bins in turn, and then start again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scratch {
    /// Enough that no partial is overwritten while it is needed.
    pub bins: usize,
    /// No step's blocks straddle two bins.
    pub bin_blocks: usize,
}

/// One thing to do to some blocks of a chunk.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// How many ticks this step runs behind the first.
    pub stage: usize,
    /// If empty, the step's messages are mere signals.
    pub blocks: Range<usize>,
    /// What to do.
    pub action: Action,
}

/// The memories of a call. The first three may be one and the same, and plans allow for that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    /// The caller's contribution, which is only read.
    Input,
    /// The caller's result. Only finished values go here.
    Output,
    /// Unfinished reductions.
    Partial,
    /// One block of those, for a rank whose output has no room for it. It is always in the scratch.
    Bin(u16),
}

/// A step's work. Each happens whole or not at all, and that makes execution resumable.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Action {
    /// Sends one message to several ranks. One from the output goes to the same place in theirs,
    /// and a link may put it there as soon as the receiver is in the call.
    Send { from: Buffer, to: Vec<Rank> },
    /// Sends a message that the receiver overwrites and returns.
    Lend { from: Buffer, to: Rank },
    /// Copies a message into a buffer.
    Receive { from: Rank, into: Buffer },
    /// Copies from the input to the output, unless they are the same memory.
    Copy,
    /// Reduces the sources, pairwise in their order. With `write_back`, each source that is
    /// another rank's gets the result too: a lent message returns, and a peer's output is written.
    Reduce { sources: Vec<Source>, into: Buffer, write_back: bool },
}

/// An operand of a reduction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// One of our buffers.
    Own(Buffer),
    /// The next message from a rank, read where it lies.
    Message(Rank, Form),
    /// The input of a local rank, read from its allocated buffer.
    Peer(Rank),
}

impl Buffer {
    /// How values are stored in it.
    #[inline]
    pub fn form(self) -> Form {
        if matches!(self, Self::Input | Self::Output) { Form::Element } else { Form::Partial }
    }
}

impl Shape {
    /// For a plan whose messages are single blocks.
    fn new(blocks: usize, stages: usize, block_bytes: usize) -> Self {
        // A partial that is sent on as soon as it is made needs one bin. More spare the link a copy.
        let scratch = Scratch { bins: 4, bin_blocks: 1 };
        Self {
            cut: Cut::Whole,
            blocks,
            stages,
            local_span: 1,
            wire_span: 1,
            shards: 1,
            partials: false,
            scratch,
            block_bytes,
        }
    }

    /// The bin of a block of a chunk, and its place in that bin.
    #[inline]
    fn bin(&self, chunk: usize, block: usize) -> (usize, usize) {
        let (shard_blocks, Scratch { bins, bin_blocks }) =
            (self.blocks / self.shards, self.scratch);
        ((chunk * shard_blocks + block % shard_blocks) / bin_blocks % bins, block % bin_blocks)
    }
}

/// The blocks of a step that only signals.
const SIGNAL: Range<usize> = 0..0;

fn block(index: usize) -> Range<usize> {
    index..index + 1
}

/// Every rank but this one, starting after it, so that the ranks do not all turn to the same peer.
fn others(rank: Rank, size: usize) -> impl Iterator<Item = Rank> + Clone {
    (1..size).map(move |distance| (rank + distance) % size)
}

/// Every rank's contribution in rank order, which gives all ranks the same bits.
fn contributions(rank: Rank, size: usize, of_peer: impl Fn(Rank) -> Source) -> Vec<Source> {
    (0..size)
        .map(|peer| if peer == rank { Source::Own(Buffer::Input) } else { of_peer(peer) })
        .collect()
}

impl Plan {
    fn new(shape: Shape) -> Self {
        Self { shape, steps: Vec::new() }
    }

    fn push(&mut self, stage: usize, blocks: Range<usize>, action: Action) {
        self.steps.push(Step { stage, blocks, action });
    }

    fn send(
        &mut self,
        stage: usize,
        blocks: Range<usize>,
        from: Buffer,
        to: impl IntoIterator<Item = Rank>,
    ) {
        let to: Vec<_> = to.into_iter().collect();
        if !to.is_empty() {
            self.push(stage, blocks, Action::Send { from, to });
        }
    }

    fn receive(&mut self, stage: usize, blocks: Range<usize>, from: Rank) {
        self.push(stage, blocks, Action::Receive { from, into: Buffer::Output });
    }

    fn reduce(
        &mut self,
        stage: usize,
        blocks: Range<usize>,
        sources: impl IntoIterator<Item = Source>,
        into: Buffer,
    ) {
        let sources = sources.into_iter().collect();
        self.push(stage, blocks, Action::Reduce { sources, into, write_back: false });
    }

    /// Turns a plan among some of a group's ranks, which are these, into one of that group.
    pub(crate) fn rename(&mut self, ranks: &[Rank]) {
        let rename = |rank: &mut Rank| *rank = ranks[*rank];
        for step in &mut self.steps {
            match &mut step.action {
                Action::Send { to, .. } => to.iter_mut().for_each(rename),
                Action::Lend { to: peer, .. } | Action::Receive { from: peer, .. } => rename(peer),
                Action::Copy => {}
                Action::Reduce { sources, .. } => {
                    for source in sources {
                        if let Source::Message(peer, _) | Source::Peer(peer) = source {
                            rename(peer);
                        }
                    }
                }
            }
        }
    }

    /// The ranks that this one exchanges messages with, in order.
    pub fn peers(&self) -> Vec<Rank> {
        let mut peers = Vec::new();
        for step in &self.steps {
            match &step.action {
                Action::Send { to, .. } => peers.extend(to),
                Action::Lend { to: peer, .. } | Action::Receive { from: peer, .. } => {
                    peers.push(*peer)
                }
                Action::Copy => {}
                Action::Reduce { sources, .. } => {
                    peers.extend(sources.iter().filter_map(Source::sender))
                }
            }
        }
        peers.sort_unstable();
        peers.dedup();
        peers
    }
}

impl Source {
    /// Who sends it, if it is a message.
    #[inline]
    pub fn sender(&self) -> Option<Rank> {
        if let Self::Message(rank, _) = self { Some(*rank) } else { None }
    }
}
