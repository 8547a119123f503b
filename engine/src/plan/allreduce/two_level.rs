//! Turns an algorithm for one rank a host into one for any number, so that a host's link carries no
//! more than it would for one.
//!
//! A chunk is cut into *shards*, and the `i`th rank of each team owns shard `i`. The owners of a
//! shard run the algorithm among themselves. Just before it first reads a block, the team *pools*
//! its inputs at the owner, and just after it finishes one, the owner *shares* it. So the levels
//! overlap block by block, and the rings of a host never hold more than two of these handovers.

use std::ops::Range;

use ringfold_transport::MESSAGE_BYTES_MAX;

use crate::Rank;
use crate::plan::{Action, Buffer, Plan, Scratch, Shape, Source, Step, Topology, contributions};
use crate::reduce::Form;

/// A block is cut into so many at most, so that a message over a link can be longer than a slot.
const CUTS_MAX: usize = 4;

/// How the ranks divide an allreduce.
pub(in crate::plan) struct Levels<'a> {
    pub(in crate::plan) topology: &'a Topology,
    pub(in crate::plan) teams: &'a Topology,
    /// Otherwise one rank of each team does everything.
    pub(in crate::plan) sharded: bool,
}

/// One message between each owner and each other rank of its team.
struct Handover {
    /// Else it shares.
    pools: bool,
    stage: usize,
    /// Within a shard.
    blocks: Range<usize>,
    /// It comes before this step of the algorithm.
    before: usize,
}

impl Levels<'_> {
    /// Ranks beyond the size of the smallest team own nothing.
    pub(in crate::plan) fn shards(&self) -> usize {
        if self.sharded { self.teams.local_sizes().0 } else { 1 }
    }

    /// `between` takes a team's number and the number of teams.
    pub(in crate::plan) fn plan(&self, rank: Rank, between: fn(usize, usize) -> Plan) -> Plan {
        let (number, place) = self.teams.place(rank);
        let Plan { shape: outer, mut steps } = between(number, self.teams.hosts().len());
        if self.teams.hosts().len() == self.teams.size() {
            return Plan { shape: outer, steps };
        }
        let shape = self.shape(outer);
        let cuts = shape.scratch.bin_blocks / outer.scratch.bin_blocks;
        steps
            .iter_mut()
            .for_each(|step| step.blocks = step.blocks.start * cuts..step.blocks.end * cuts);
        let mut member = Member { plan: Plan::new(shape), teams: self.teams, rank, place };
        let handovers =
            if member.team().len() > 1 { handovers(&steps, &shape) } else { Vec::new() };

        // So that a team need not move in step, inputs are sent one handover early, and results
        // are taken one late. The order of the messages stays the same.
        let (mut steps, mut done) = (steps.into_iter(), 0);
        for (index, handover) in handovers.iter().enumerate() {
            steps.by_ref().take(handover.before - done).for_each(|step| member.adopt(step));
            done = handover.before;
            let (previous, next) = (handovers[..index].last(), handovers.get(index + 1));
            if !handover.pools || previous.is_none() {
                member.give(handover);
            }
            previous.filter(|previous| !previous.pools).inspect(|previous| member.take(previous));
            next.filter(|next| next.pools).inspect(|next| member.give(next));
            if handover.pools {
                member.take(handover);
            }
        }
        steps.for_each(|step| member.adopt(step));
        handovers.last().filter(|last| !last.pools).inspect(|last| member.take(last));
        member.plan
    }

    fn shape(&self, outer: Shape) -> Shape {
        let slot_bytes = self.topology.slot_bytes().expect("a team shares memory");
        let block_bytes = outer.block_bytes.min(MESSAGE_BYTES_MAX / outer.wire_span);
        let (cuts, local_span) = match self.teams == self.topology {
            // Some of the algorithm's own messages go through slots.
            false => (1, outer.local_span),
            true if self.sharded && block_bytes > slot_bytes => {
                ((block_bytes / slot_bytes).min(CUTS_MAX), 1)
            }
            true => (1, (slot_bytes / block_bytes).clamp(1, outer.wire_span)),
        };
        Shape {
            cut: outer.cut,
            blocks: self.shards() * outer.blocks * cuts,
            stages: outer.stages,
            local_span,
            wire_span: outer.wire_span * cuts,
            shards: self.shards(),
            partials: true,
            scratch: Scratch { bin_blocks: outer.scratch.bin_blocks * cuts, ..outer.scratch },
            block_bytes: block_bytes / cuts,
        }
    }
}

/// What a team must do around the steps of the algorithm, in order.
fn handovers(steps: &[Step], shape: &Shape) -> Vec<Handover> {
    let (mut handovers, mut pooled) = (Vec::new(), vec![false; shape.blocks / shape.shards]);
    for (index, Step { stage, blocks, action }) in steps.iter().enumerate() {
        let (reads, finishes) = match action {
            Action::Send { from, .. } | Action::Lend { from, .. } => {
                (*from == Buffer::Input, false)
            }
            Action::Receive { into, .. } => (false, *into == Buffer::Output),
            Action::Copy => (true, true),
            Action::Reduce { sources, into, .. } => {
                (sources.contains(&Source::Own(Buffer::Input)), *into == Buffer::Output)
            }
        };
        let mut add = |pools, before| {
            handovers.extend(blocks.clone().step_by(shape.local_span).map(|start| {
                let blocks = start..blocks.end.min(start + shape.local_span);
                Handover { pools, stage: *stage, blocks, before }
            }));
        };
        if reads && !pooled[blocks.start] {
            pooled[blocks.clone()].fill(true);
            add(true, index);
        }
        if finishes {
            // Other hosts are served first, since they are further away.
            let forwards =
                |step: &&Step| matches!(step.action, Action::Send { from: Buffer::Output, .. });
            add(false, index + 1 + steps[index + 1..].iter().take_while(forwards).count());
        }
    }
    handovers
}

/// Writes the plan of one rank of a team.
struct Member<'a> {
    plan: Plan,
    teams: &'a Topology,
    rank: Rank,
    place: usize,
}

impl<'a> Member<'a> {
    fn team(&self) -> &'a [Rank] {
        self.teams.local_ranks(self.rank)
    }

    fn in_shard(&self, shard: usize, blocks: &Range<usize>) -> Range<usize> {
        let first = shard * (self.plan.shape.blocks / self.plan.shape.shards);
        first + blocks.start..first + blocks.end
    }

    fn own_shard(&self, blocks: &Range<usize>) -> Option<Range<usize>> {
        (self.place < self.plan.shape.shards).then(|| self.in_shard(self.place, blocks))
    }

    /// The other owners, starting after us, with these blocks of their shards.
    fn other_shards(&self, blocks: &Range<usize>) -> Vec<(Rank, Range<usize>)> {
        let shards = self.plan.shape.shards;
        let others = (1..=shards)
            .map(|distance| (self.place + distance) % shards)
            .filter(|&shard| shard != self.place);
        others.map(|shard| (self.team()[shard], self.in_shard(shard, blocks))).collect()
    }

    fn give(&mut self, &Handover { pools, stage, ref blocks, .. }: &Handover) {
        if pools {
            for (owner, blocks) in self.other_shards(blocks) {
                self.plan.send(stage, blocks, Buffer::Input, [owner]);
            }
        } else if let Some(blocks) = self.own_shard(blocks) {
            let others = self.team().iter().copied().filter(|&other| other != self.rank);
            self.plan.send(stage, blocks, Buffer::Output, others);
        }
    }

    fn take(&mut self, &Handover { pools, stage, ref blocks, .. }: &Handover) {
        if !pools {
            for (owner, blocks) in self.other_shards(blocks) {
                self.plan.receive(stage, blocks, owner);
            }
        } else if let Some(blocks) = self.own_shard(blocks) {
            let team = self.team();
            let inputs = contributions(self.place, team.len(), |place| {
                Source::Message(team[place], Form::Element)
            });
            self.plan.reduce(stage, blocks, inputs, Buffer::Partial);
        }
    }

    /// Adds a step of the algorithm, with teams turned into the owners of our shard, and their
    /// inputs into what they have pooled.
    fn adopt(&mut self, Step { stage, blocks, mut action }: Step) {
        let Some(blocks) = self.own_shard(&blocks) else { return };
        let teams = self.teams.hosts();
        let to_owner = |team: &mut usize| *team = teams[*team][self.place];
        let to_pooled = |buffer: &mut Buffer| {
            if *buffer == Buffer::Input && self.team().len() > 1 {
                *buffer = Buffer::Partial;
            }
        };
        match &mut action {
            Action::Send { from, to } => {
                to_pooled(from);
                to.iter_mut().for_each(to_owner);
            }
            Action::Receive { from, .. } => to_owner(from),
            Action::Reduce { sources, .. } => sources.iter_mut().for_each(|source| match source {
                Source::Own(buffer) => to_pooled(buffer),
                Source::Message(team, form) => {
                    *form = if teams[*team].len() > 1 { Form::Partial } else { *form };
                    to_owner(team);
                }
                Source::Peer(_) => unreachable!("hosts share no memory"),
            }),
            Action::Lend { .. } => unreachable!("lending is for rings"),
            Action::Copy => unreachable!("no input is a result"),
        }
        self.plan.push(stage, blocks, action);
    }
}
