//! Copies along a route.
//!
//! The first rank of a team to have a block *shares* it: it writes one slot, which all the others
//! read. That is the rank whose part it is, or else the owner of its rail.

use std::collections::HashSet;

use super::{Rails, Route, Verb, Visit};
use crate::Rank;
use crate::plan::{Action, Buffer, Plan, Step, block};

pub(in crate::plan) fn plan(rails: &Rails<'_>, route: &Route) -> Plan {
    let mut member = Member { plan: Plan::new(rails.shape(route)), rails, unread: Vec::new() };
    let mut introduced = HashSet::new();
    for visit in &rails.visits(route) {
        let Visit { stage, lap, what, ref blocks } = *visit;
        if what.piece.team == rails.team && introduced.insert((lap, what.piece)) {
            member.introduce(visit);
        }
        if let Some(&(ours, _)) = blocks.get(rails.place) {
            let peer = rails.counterpart(what.peer);
            match what.verb {
                Verb::Give => member.plan.send(stage, block(ours), Buffer::Output, [peer]),
                Verb::Take { .. } => member.plan.receive(stage, block(ours), peer),
            }
        }
        if what.verb != Verb::Give {
            let owners = rails.members().iter().copied();
            member.share(stage, blocks.iter().map(|&(index, _)| index).zip(owners));
        }
    }
    member.catch_up();
    member.plan
}

/// Writes the plan of one rank of a team.
struct Member<'a> {
    plan: Plan,
    rails: &'a Rails<'a>,
    /// What the others shared last. We take it one sharing late, so that we need not move in step.
    unread: Vec<Step>,
}

impl Member<'_> {
    /// Brings a piece of our own team from the inputs to the outputs.
    fn introduce(&mut self, Visit { stage, lap, blocks, .. }: &Visit) {
        for &(ours, _) in blocks.iter().filter(|&&(_, part)| part == self.rails.rank) {
            self.plan.push(*stage, block(ours), Action::Copy);
        }
        self.share(*stage, blocks.iter().copied());
        if *lap > 0 {
            // These are not the owners' own parts, and they are about to send them on.
            self.catch_up();
        }
    }

    /// Each block comes with the rank that has it.
    fn share(&mut self, stage: usize, blocks: impl Iterator<Item = (usize, Rank)>) {
        let (rank, mut unread) = (self.rails.rank, Vec::new());
        for (index, from) in blocks {
            if from == rank {
                let others = self.rails.members().iter().copied().filter(|&other| other != rank);
                self.plan.send(stage, block(index), Buffer::Output, others);
            } else {
                let action = Action::Receive { from, into: Buffer::Output };
                unread.push(Step { stage, blocks: block(index), action });
            }
        }
        self.catch_up();
        self.unread = unread;
    }

    fn catch_up(&mut self) {
        self.plan.steps.append(&mut self.unread);
    }
}
