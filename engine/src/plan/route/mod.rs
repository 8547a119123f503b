//! How blocks travel between teams, in collectives where each has one origin or one destination.
//!
//! A [`Route`] is written for one rank a team. [`inward`] reduces along it and [`outward`] copies
//! along it, for teams of any size. Both use as many *rails* as the smallest team has ranks: the
//! `i`th rank of each team *owns* rail `i`, and has links only to the other owners of that rail. A
//! team with more ranks than rails has more parts too, and the route runs in *laps* to carry them.
//! So a block crosses a host's link no more often than it would with one rank a host.

pub(super) mod binomial;
pub(super) mod halving;
pub(super) mod inward;
pub(super) mod outward;
pub(super) mod ring;

use super::{Cut, SCRATCH_BYTES, Scratch, Shape, Topology};
use crate::Rank;

/// The number of a team, and the number of teams, which is at least two.
pub(super) type Seat = (usize, usize);

/// What one team does in a lap.
pub(super) struct Route {
    moves: Vec<Move>,
    /// The pieces that each team has in a lap.
    strands: usize,
    /// For the partials that a team holds at once.
    bins: usize,
    /// Small enough for a link to hold all that the route sends before it next takes.
    block_bytes: usize,
}

/// A block on each rail.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Piece {
    /// Where it is bound, or where it comes from.
    team: usize,
    strand: usize,
}

/// One end of a message between two teams.
#[derive(Clone, Copy)]
struct Move {
    verb: Verb,
    peer: usize,
    piece: Piece,
    bin: usize,
    /// It belongs to the lap before, and comes only now so that the link never drains.
    late: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Give,
    /// From a `leaf`, which has taken nothing of this piece itself.
    Take {
        leaf: bool,
    },
}

impl Move {
    fn new(verb: Verb, peer: usize, piece: Piece, bin: usize) -> Self {
        Self { verb, peer, piece, bin, late: false }
    }
}

impl Route {
    /// The same messages, the other way and in the opposite order. None may be late.
    fn reversed(mut self) -> Self {
        self.moves.reverse();
        for Move { verb, .. } in &mut self.moves {
            *verb = if *verb == Verb::Give { Verb::Take { leaf: false } } else { Verb::Give };
        }
        self
    }

    /// The longest block of which the scratch holds one in each of so many bins.
    fn bin_bytes(bins: usize) -> usize {
        1 << (SCRATCH_BYTES / bins).ilog2()
    }
}

/// One rank's place among the rails.
pub(super) struct Rails<'a> {
    teams: &'a Topology,
    count: usize,
    /// Of a reduce, where each piece is a stretch of the one buffer. Otherwise blocks are of parts.
    root: Option<Rank>,
    rank: Rank,
    team: usize,
    place: usize,
}

/// A move in one lap.
struct Visit {
    stage: usize,
    lap: usize,
    what: Move,
    /// By rail, for those that have one: the block, and the rank that it is from or for.
    blocks: Vec<(usize, Rank)>,
}

impl<'a> Rails<'a> {
    /// For blocks that are slices of the ranks' parts.
    pub(super) fn of_parts(teams: &'a Topology, rank: Rank) -> Self {
        let (team, place) = teams.place(rank);
        Self { teams, count: teams.local_sizes().0, root: None, rank, team, place }
    }

    /// For blocks that are all bound for a root. Unless `sharded`, there is one rail.
    pub(super) fn to_root(teams: &'a Topology, rank: Rank, root: Rank, sharded: bool) -> Self {
        let all = Self::of_parts(teams, rank);
        Self { count: if sharded { all.count } else { 1 }, root: Some(root), ..all }
    }

    pub(super) fn seat(&self) -> Seat {
        (self.team, self.teams.hosts().len())
    }

    fn members(&self) -> &'a [Rank] {
        &self.teams.hosts()[self.team]
    }

    /// The rank of another team that is on our rail.
    fn counterpart(&self, team: usize) -> Rank {
        self.teams.hosts()[team][self.place]
    }

    fn shape(&self, &Route { ref moves, strands, block_bytes, .. }: &Route) -> Shape {
        let stages = 1 + usize::from(moves.iter().any(|what| what.late));
        match self.root {
            Some(_) => Shape::new(self.count * strands, stages, block_bytes),
            None => Shape {
                cut: Cut::Parts { strands },
                ..Shape::new(self.teams.size() * strands, stages, block_bytes)
            },
        }
    }

    fn shape_with_bins(&self, route: &Route) -> Shape {
        Shape {
            partials: self.teams.size() > 2 || self.root.is_some(),
            scratch: Scratch { bins: route.bins, bin_blocks: 1 },
            block_bytes: route.block_bytes.min(Route::bin_bytes(route.bins)),
            ..self.shape(route)
        }
    }

    /// What our team does for a chunk, in order.
    fn visits(&self, route: &Route) -> Vec<Visit> {
        let laps = self.root.map_or(self.teams.local_sizes().1.div_ceil(self.count), |_| 1);
        let visit = |lap: usize, what: Move| {
            let (stage, lap) = match lap.checked_sub(usize::from(what.late)) {
                Some(lap) => (0, lap),
                None => (1, laps - 1),
            };
            let Piece { team, strand } = what.piece;
            let block = |rail| match self.root {
                Some(root) => Some((strand * self.count + rail, root)),
                None => {
                    let part = *self.teams.hosts()[team].get(lap * self.count + rail)?;
                    Some((part * route.strands + strand, part))
                }
            };
            Visit { stage, lap, what, blocks: (0..self.count).map_while(block).collect() }
        };
        let visits =
            (0..laps).flat_map(|lap| route.moves.iter().map(move |&what| visit(lap, what)));
        visits.filter(|visit| !visit.blocks.is_empty()).collect()
    }
}
