//! The symbolic twin of the executor, for all ranks at once.

use std::collections::HashMap;
use std::ops::Range;

use super::goal::{Due, Goal};
use super::lineage::{Lineage, START};
use super::memory::{Memory, Scope, Touch};
use super::network::{Kind, Message, Network};
use super::value::{Term, Terms, Value};
use super::{Flaw, Problem, Proof};
use crate::plan::{Action, Buffer, Plan, Source, Step, Topology};
use crate::reduce::Form;
use crate::{Collective, Rank};

struct RankState {
    /// Counts steps over all ticks.
    cursor: usize,
    memory: Memory,
    latencies: usize,
    /// Empty unless the plan depends on who has heard from whom.
    clock: Vec<u32>,
}

pub(super) struct Machine<'a> {
    plans: &'a [Plan],
    goal: Goal<'a>,
    scope: Scope,
    ranks: Vec<RankState>,
    network: Network<'a>,
    terms: Terms,
    lineage: Lineage,
    /// By owner and position: the rank that has used the block, and its clock then.
    users: HashMap<(Rank, usize), (Rank, u32)>,
    shares_memory: bool,
}

impl<'a> Machine<'a> {
    pub(super) fn new(
        plans: &'a [Plan],
        topology: &'a Topology,
        goal: Goal<'a>,
        scope: Scope,
    ) -> Self {
        let size = plans.len();
        let shares_memory = plans.iter().flat_map(|plan| &plan.steps).any(|step| {
            matches!(&step.action, Action::Reduce { sources, .. } if sources.iter().any(|source| matches!(source, Source::Peer(_))))
        });
        let clocks =
            if shares_memory || (goal.synchronizes() && scope.chunks == 1) { size } else { 0 };
        let ranks = (0..size).map(|rank| RankState {
            cursor: 0,
            memory: Memory::new(scope, rank),
            latencies: 0,
            clock: (0..clocks).map(|other| u32::from(other == rank)).collect(),
        });
        Self {
            plans,
            goal,
            scope,
            ranks: ranks.collect(),
            network: Network::new(topology, &scope.shape),
            terms: Terms::new(size),
            lineage: Lineage::new(),
            users: HashMap::new(),
            shares_memory,
        }
    }

    pub(super) fn run(mut self) -> Result<Proof, Flaw> {
        let mut running: Vec<Rank> = (0..self.plans.len()).collect();
        while let Some(&first) = running.first() {
            let before: usize = self.ranks.iter().map(|state| state.cursor).sum();
            let mut blocked = Vec::new();
            for rank in running {
                if !self.advance(rank).map_err(|problem| problem.at(rank))? {
                    blocked.push(rank);
                }
            }
            if !blocked.is_empty()
                && before == self.ranks.iter().map(|state| state.cursor).sum::<usize>()
            {
                return Err(Problem::Deadlock.at(first));
            }
            running = blocked;
        }
        match self.network.unreceived() {
            Some(rank) => Err(Problem::Unreceived.at(rank)),
            None => self.judge(),
        }
    }

    /// Runs one rank as far as it can go. Returns whether it has finished.
    fn advance(&mut self, rank: Rank) -> Result<bool, Problem> {
        let Plan { shape, steps } = &self.plans[rank];
        while self.ranks[rank].cursor < (self.scope.chunks + shape.stages - 1) * steps.len() {
            let cursor = self.ranks[rank].cursor;
            let step = &steps[cursor % steps.len()];
            if let Some(chunk) = (cursor / steps.len())
                .checked_sub(step.stage)
                .filter(|&chunk| chunk < self.scope.chunks)
            {
                let first = chunk * shape.blocks;
                let positions = first + step.blocks.start..first + step.blocks.end;
                let receives = matches!(step.action, Action::Receive { .. });
                if !self.goal.skips(rank, positions.start, receives)
                    && !self.perform(rank, step, positions)?
                {
                    return Ok(false);
                }
            }
            let state = &mut self.ranks[rank];
            state.cursor += 1;
            state.clock.get_mut(rank).into_iter().for_each(|own| *own += 1);
        }
        Ok(true)
    }

    /// Returns false if the step has to wait.
    fn perform(
        &mut self,
        rank: Rank,
        step: &Step,
        positions: Range<usize>,
    ) -> Result<bool, Problem> {
        match &step.action {
            Action::Send { from, to } => {
                let placed = *from == Buffer::Output && !positions.is_empty();
                self.send(
                    rank,
                    to,
                    *from,
                    positions,
                    if placed { Kind::Placed } else { Kind::Sent },
                )
            }
            Action::Lend { from, to } => self.send(rank, &[*to], *from, positions, Kind::Lent),
            Action::Receive { from, into } => {
                if !self.network.has_message(*from, rank) {
                    return Ok(false);
                }
                let origin = self.goal.origin(rank, positions.start);
                let Message { kind, values, .. } = self.take(
                    rank,
                    *from,
                    into.form(),
                    &(origin..origin + positions.len()),
                    false,
                )?;
                for (value, position) in values.into_iter().zip(self.scope.followed(positions)) {
                    let value = Value { position: position as u32, ..value };
                    let early = kind == Kind::Placed && !self.is_vacant(rank, value);
                    self.write(rank, rank, *into, value)?;
                    if early {
                        return Err(Problem::EarlyResult);
                    }
                }
                Ok(true)
            }
            Action::Copy => {
                let values = self.read(rank, rank, Buffer::Input, positions)?;
                values
                    .iter()
                    .try_for_each(|&value| self.write(rank, rank, Buffer::Output, value))?;
                Ok(true)
            }
            Action::Reduce { sources, into, write_back } => {
                let ready = |peer| {
                    self.network.has_message(peer, rank)
                        && (!write_back || self.network.has_room(rank, peer))
                };
                if !sources.iter().filter_map(Source::sender).all(ready) {
                    return Ok(false);
                }
                self.reduce(rank, sources, *into, *write_back, positions)?;
                Ok(true)
            }
        }
    }

    fn send(
        &mut self,
        rank: Rank,
        to: &[Rank],
        from: Buffer,
        positions: Range<usize>,
        kind: Kind,
    ) -> Result<bool, Problem> {
        if !to.iter().all(|&peer| self.network.has_room(rank, peer)) {
            return Ok(false);
        }
        let mut values = self.read(rank, rank, from, positions.clone())?;
        for value in values.iter_mut().filter(|_| kind == Kind::Sent && to.len() == 1) {
            value.origin = self.lineage.after(value.origin, START);
            *self.ranks[rank].memory.touch(value.position as usize) = Touch::Sent(value.origin);
        }
        let message = self.message(rank, kind, from.form(), positions, values);
        Ok(self.network.send(rank, to, message))
    }

    fn message(
        &self,
        rank: Rank,
        kind: Kind,
        form: Form,
        positions: Range<usize>,
        values: Vec<Value>,
    ) -> Message {
        let RankState { latencies, clock, .. } = &self.ranks[rank];
        Message { kind, form, positions, values, latencies: *latencies, clock: clock.clone() }
    }

    /// Whether the rank was surely done with a result's place when that result was sent.
    fn is_vacant(&mut self, rank: Rank, result: Value) -> bool {
        match *self.ranks[rank].memory.touch(result.position as usize) {
            Touch::Never => true,
            Touch::Sent(event) => self.lineage.precedes(event, result.origin),
            Touch::Other => false,
        }
    }

    fn reduce(
        &mut self,
        rank: Rank,
        sources: &[Source],
        into: Buffer,
        write_back: bool,
        positions: Range<usize>,
    ) -> Result<(), Problem> {
        let operands = sources.iter().map(|source| match *source {
            Source::Own(buffer) => self.read(rank, rank, buffer, positions.clone()),
            Source::Peer(peer) => self.read(rank, peer, Buffer::Input, positions.clone()),
            Source::Message(peer, form) => {
                self.take(rank, peer, form, &positions, write_back).map(|message| message.values)
            }
        });
        let operands = operands.collect::<Result<Vec<_>, _>>()?;
        if operands.iter().flatten().any(|value| value.finished) {
            return Err(Problem::Unfinished);
        }
        let results =
            self.scope.followed(positions.clone()).enumerate().map(|(index, position)| {
                let term =
                    self.terms.reduce(operands.iter().map(|values| values[index].term).collect());
                let origins = operands.iter().map(|values| values[index].origin);
                let origin =
                    origins.reduce(|one, other| self.lineage.after(one, other)).unwrap_or(START);
                Value { position: position as u32, term, origin, finished: into == Buffer::Output }
            });
        let values: Vec<_> = results.collect();
        values.iter().try_for_each(|&value| self.write(rank, rank, into, value))?;
        for source in sources.iter().filter(|_| write_back) {
            match *source {
                Source::Own(_) => {}
                Source::Peer(peer) => {
                    values.iter().try_for_each(|&value| self.write(rank, peer, into, value))?
                }
                Source::Message(peer, form) => {
                    let message =
                        self.message(rank, Kind::Returned, form, positions.clone(), values.clone());
                    self.network.send(rank, &[peer], message);
                }
            }
        }
        Ok(())
    }

    /// Consumes the next message from `peer`, which must be the one described.
    fn take(
        &mut self,
        rank: Rank,
        peer: Rank,
        form: Form,
        positions: &Range<usize>,
        lent: bool,
    ) -> Result<Message, Problem> {
        let message = self.network.pop(peer, rank);
        let same_blocks = message.positions.clone().eq(positions.clone());
        if !same_blocks || message.form != form || (message.kind == Kind::Lent) != lent {
            return Err(Problem::WrongMessage);
        }
        let RankState { latencies, clock, .. } = &mut self.ranks[rank];
        *latencies = message.latencies.max(*latencies);
        clock.iter_mut().zip(&message.clock).for_each(|(ours, &theirs)| *ours = theirs.max(*ours));
        Ok(message)
    }

    fn read(
        &mut self,
        user: Rank,
        owner: Rank,
        buffer: Buffer,
        positions: Range<usize>,
    ) -> Result<Vec<Value>, Problem> {
        let positions = self.scope.followed(positions);
        let read = |position: usize| {
            self.note_use(user, owner, position)?;
            self.ranks[owner]
                .memory
                .cell(buffer, position)
                .filter(|value| value.position as usize == position)
                .ok_or(Problem::Stale)
        };
        positions.map(read).collect()
    }

    fn write(
        &mut self,
        user: Rank,
        owner: Rank,
        buffer: Buffer,
        value: Value,
    ) -> Result<(), Problem> {
        if buffer == Buffer::Output
            && self.goal.due(owner, value.position as usize) == Some(Due::Reduction)
            && !(value.finished && self.terms.leaf_count(value.term) == self.plans.len())
        {
            return Err(if value.finished { Problem::WrongResult } else { Problem::Unfinished });
        }
        self.note_use(user, owner, value.position as usize)?;
        *self.ranks[owner].memory.cell(buffer, value.position as usize) = Some(value);
        Ok(())
    }

    fn note_use(&mut self, user: Rank, owner: Rank, position: usize) -> Result<(), Problem> {
        *self.ranks[owner].memory.touch(position) = Touch::Other;
        if !self.shares_memory {
            return Ok(());
        }
        match self.users.insert((owner, position), (user, self.ranks[user].clock[user])) {
            Some((other, _)) if other != user => Err(Problem::Race),
            _ => Ok(()),
        }
    }

    fn judge(&mut self) -> Result<Proof, Flaw> {
        for (&(owner, _), &(user, time)) in &self.users {
            if self.ranks[owner].clock[user] <= time {
                return Err(Problem::EarlyReturn.at(owner));
            }
        }
        let latencies = self.ranks.iter().map(|state| state.latencies).max().unwrap_or(0);
        let mut proof = Proof { latencies, fixed_order: true };
        if self.goal.synchronizes()
            && let Some(rank) = self.ranks.iter().position(|state| state.clock.contains(&0))
        {
            return Err(Problem::EarlyReturn.at(rank));
        } else if self.goal.collective == Collective::Barrier {
            return Ok(proof);
        }
        let fixed = self.terms.fixed();
        for position in self.scope.followed(self.scope.positions()) {
            let mut agreed = None;
            for (rank, state) in self.ranks.iter_mut().enumerate() {
                let due = self.goal.due(rank, position);
                let Some(due) = due.filter(|_| !self.goal.skips(rank, position, true)) else {
                    continue;
                };
                let wrong = Problem::WrongResult.at(rank);
                let term = state.memory.cell(Buffer::Output, position).ok_or(wrong)?.term;
                match due {
                    Due::Copy(owner) if term == owner as Term => {}
                    Due::Reduction if agreed == Some(term) => {}
                    Due::Reduction if self.terms.is_complete(term) => {
                        if agreed.replace(term).is_some() {
                            return Err(Problem::DifferentBits.at(rank));
                        }
                    }
                    _ => return Err(wrong),
                }
            }
            proof.fixed_order &= agreed.is_none_or(|term| term == fixed);
        }
        Ok(proof)
    }
}
