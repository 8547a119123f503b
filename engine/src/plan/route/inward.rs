//! Reduces along a route.
//!
//! Just before a team first moves a piece, it *pools* its inputs at the rails' owners. An owner
//! that ends up with another rank's result *delivers* it unfinished, as it has no output for it.

use std::collections::{HashMap, HashSet};

use super::{Piece, Rails, Route, Verb, Visit};
use crate::plan::{Action, Buffer, Plan, Source, Step, block, contributions};
use crate::reduce::Form;

pub(in crate::plan) fn plan(rails: &Rails<'_>, route: &Route) -> Plan {
    let visits = rails.visits(route);
    let key = |visit: &Visit| (visit.lap, visit.what.piece);
    let lasts: HashMap<_, _> =
        visits.iter().enumerate().map(|(index, visit)| (key(visit), index)).collect();
    let mut seen = HashSet::new();
    let mut firsts = (0..visits.len())
        .filter(|&index| rails.members().len() > 1 && seen.insert(key(&visits[index])))
        .peekable();
    let plan = Plan::new(rails.shape_with_bins(route));
    let mut member = Member { plan, rails, held: HashMap::new(), deliveries: Vec::new() };

    // So that a team need not move in step, inputs are sent one pooling early, and deliveries are
    // taken one late. The order of the messages stays the same.
    firsts.peek().inspect(|&&first| member.contribute(&visits[first]));
    for (index, visit) in visits.iter().enumerate() {
        if firsts.next_if_eq(&index).is_some() {
            firsts.peek().inspect(|&&next| member.contribute(&visits[next]));
            member.pool(visit);
            member.plan.steps.append(&mut member.deliveries);
        }
        let finishes = visit.what.piece.team == rails.team && lasts[&key(visit)] == index;
        member.carry(visit, finishes);
        if finishes {
            member.deliver(visit);
        }
    }
    member.plan.steps.append(&mut member.deliveries);
    member.plan
}

/// Writes the plan of one rank of a team.
struct Member<'a> {
    plan: Plan,
    rails: &'a Rails<'a>,
    /// By lap and piece, once it is not just our input: where our value is, unless we gave it away.
    held: HashMap<(usize, Piece), Option<Buffer>>,
    /// Those that we have yet to take.
    deliveries: Vec<Step>,
}

impl Member<'_> {
    fn held(&mut self, visit: &Visit) -> &mut Option<Buffer> {
        self.held.entry((visit.lap, visit.what.piece)).or_insert(Some(Buffer::Input))
    }

    fn contribute(&mut self, Visit { stage, blocks, .. }: &Visit) {
        let place = self.rails.place;
        let rails = (1..=blocks.len()).map(|distance| (place + distance) % blocks.len());
        for rail in rails.filter(|&rail| rail != place) {
            let owner = self.rails.members()[rail];
            self.plan.send(*stage, block(blocks[rail].0), Buffer::Input, [owner]);
        }
    }

    fn pool(&mut self, visit: &Visit) {
        let (team, place) = (self.rails.members(), self.rails.place);
        let Some(&(ours, _)) = visit.blocks.get(place) else { return };
        let inputs =
            contributions(place, team.len(), |other| Source::Message(team[other], Form::Element));
        self.plan.reduce(visit.stage, block(ours), inputs, bin(visit));
        *self.held(visit) = Some(bin(visit));
    }

    /// Makes the move, if we own a rail.
    fn carry(&mut self, visit: &Visit, finishes: bool) {
        let Some(&(ours, addressee)) = visit.blocks.get(self.rails.place) else { return };
        let (peer, held) = (self.rails.counterpart(visit.what.peer), self.held(visit).take());
        let Verb::Take { leaf } = visit.what.verb else {
            return self.plan.send(
                visit.stage,
                block(ours),
                held.expect("a value to give"),
                [peer],
            );
        };
        let is_input = leaf && self.rails.teams.local_ranks(peer).len() == 1;
        let theirs = Source::Message(peer, if is_input { Form::Element } else { Form::Partial });
        let into =
            if finishes && addressee == self.rails.rank { Buffer::Output } else { bin(visit) };
        let sources = held.map(Source::Own).into_iter().chain([theirs]);
        self.plan.reduce(visit.stage, block(ours), sources, into);
        *self.held(visit) = Some(into);
    }

    fn deliver(&mut self, visit: &Visit) {
        let (rank, stage) = (self.rails.rank, visit.stage);
        for (&owner, &(index, addressee)) in self.rails.members().iter().zip(&visit.blocks) {
            if rank == owner && rank != addressee {
                self.plan.send(stage, block(index), bin(visit), [addressee]);
            } else if rank == addressee && rank != owner {
                let sources = vec![Source::Message(owner, Form::Partial)];
                let action = Action::Reduce { sources, into: Buffer::Output, write_back: false };
                self.deliveries.push(Step { stage, blocks: block(index), action });
            }
        }
    }
}

fn bin(visit: &Visit) -> Buffer {
    Buffer::Bin(visit.what.bin as u16)
}
