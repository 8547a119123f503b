//! For any number of ranks: a team reports to its first rank, and in each round that one signals a
//! team twice as far ahead as in the last. `log n` latencies and signals between teams, rounded up.

use crate::Rank;
use crate::plan::{Buffer, Plan, SIGNAL, Topology};

pub(in crate::plan) fn plan(teams: &Topology, rank: Rank) -> Plan {
    let mut plan = super::signals_only();
    let (leader, followers) = teams.local_ranks(rank).split_first().expect("we are in our team");
    if rank != *leader {
        plan.send(0, SIGNAL, Buffer::Input, [*leader]);
        plan.receive(0, SIGNAL, *leader);
        return plan;
    }
    followers.iter().for_each(|&follower| plan.receive(0, SIGNAL, follower));
    let ((team, _), count) = (teams.place(rank), teams.hosts().len());
    let leader_of = |team: usize| teams.hosts()[team % count][0];
    for distance in (0..count.next_power_of_two().ilog2()).map(|round| 1 << round) {
        plan.send(0, SIGNAL, Buffer::Input, [leader_of(team + distance)]);
        plan.receive(0, SIGNAL, leader_of(team + count - distance));
    }
    plan.send(0, SIGNAL, Buffer::Input, followers.iter().copied());
    plan
}
