//! Broadcast. Every algorithm is a tree down which chunks flow one behind the other. Costs are for
//! `n` ranks and a buffer of `m` bytes.

pub(super) mod binomial;
pub(super) mod chain;
pub(super) mod flat;

use super::{Buffer, Plan, Shape, Topology, block};
use crate::Rank;

/// The plan of one node of a tree.
fn relay(
    parent: Option<Rank>,
    children: impl IntoIterator<Item = Rank>,
    block_bytes: usize,
) -> Plan {
    let mut plan = Plan::new(Shape::new(1, 1, block_bytes));
    if let Some(parent) = parent {
        plan.receive(0, block(0), parent);
    }
    plan.send(0, block(0), Buffer::Output, children);
    plan
}

/// The plan of a tree of teams. `family` gives the parent and the children of a team, given the
/// number of teams, with the root's counted as 0.
///
/// One rank speaks for each team, at the same place in all of them. So whatever the root, a rank
/// has links only to those on its own rail.
fn between_teams(
    teams: &Topology,
    (rank, root): (Rank, Rank),
    block_bytes: usize,
    family: impl Fn(usize, usize) -> (Option<usize>, Vec<usize>),
) -> Plan {
    let (count, (origin, root_place)) = (teams.hosts().len(), teams.place(root));
    let rail = root_place % teams.local_sizes().0;
    let speaker = |seat: usize| teams.hosts()[(origin + seat) % count][rail];
    let seat = (teams.place(rank).0 + count - origin) % count;
    let (parent, children) = family(seat, count);

    // The rank that serves our team.
    let source = if seat == 0 { root } else { speaker(seat) };
    let far = children.into_iter().map(speaker).filter(|_| rank == speaker(seat));
    let near =
        teams.local_ranks(rank).iter().copied().filter(|&other| rank == source && other != rank);
    relay(
        if rank == source { parent.map(speaker) } else { Some(source) },
        far.chain(near),
        block_bytes,
    )
}
