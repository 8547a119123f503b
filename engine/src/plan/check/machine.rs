//! The symbolic twin of the executor, for all ranks at once.

use std::collections::HashMap;
use std::ops::Range;

use super::network::{Kind, Message, Network};
use super::value::{Term, Terms, Value};
use super::{Flaw, Problem};
use crate::plan::{Action, Buffer, Plan, Source, Step, Topology};
use crate::reduce::Form;
use crate::{Collective, Rank};

/// Which of a call's buffers are the same memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aliasing {
    None,
    InPlace,
    /// In place, with a type whose partials fit in the output.
    All,
}

struct RankState {
    /// Counts steps over all ticks.
    cursor: usize,
    memory: [Vec<Option<Value>>; 3],
    /// Empty unless the plan depends on who has heard from whom.
    clock: Vec<u32>,
}

pub(super) struct Machine<'a> {
    plans: &'a [Plan],
    collective: Collective,
    chunks: usize,
    aliasing: Aliasing,
    ranks: Vec<RankState>,
    network: Network<'a>,
    terms: Terms,
    /// By owner and position: the rank that has used the block, and its clock then.
    users: HashMap<(Rank, usize), (Rank, u32)>,
    shares_memory: bool,
}

impl<'a> Machine<'a> {
    pub(super) fn new(
        plans: &'a [Plan],
        topology: &'a Topology,
        collective: Collective,
        chunks: usize,
        aliasing: Aliasing,
    ) -> Self {
        let (size, shape) = (plans.len(), plans[0].shape);
        let shares_memory = plans.iter().flat_map(|plan| &plan.steps).any(|step| {
            matches!(&step.action, Action::Reduce { sources, .. } if sources.iter().any(|source| matches!(source, Source::Peer(_))))
        });
        let clocks = if shares_memory || collective == Collective::Barrier { size } else { 0 };
        let positions = chunks * shape.blocks;
        let ranks = (0..size).map(|rank| {
            let own = |position| Some(Value { position, term: rank as Term, finished: false });
            let input = (0..positions as u32).map(own).collect();
            let memory = [input, vec![None; positions], vec![None; shape.stages * shape.blocks]];
            RankState {
                cursor: 0,
                memory,
                clock: (0..clocks).map(|other| u32::from(other == rank)).collect(),
            }
        });
        let (network, terms) = (Network::new(topology, shape.wire_span), Terms::new(size));
        Self {
            plans,
            collective,
            chunks,
            aliasing,
            ranks: ranks.collect(),
            network,
            terms,
            users: HashMap::new(),
            shares_memory,
        }
    }

    pub(super) fn run(mut self) -> Result<(), Flaw> {
        let mut running: Vec<Rank> = (0..self.plans.len()).collect();
        while let Some(&first) = running.first() {
            let before: usize = self.ranks.iter().map(|state| state.cursor).sum();
            let mut blocked = Vec::new();
            for rank in running {
                if !self.advance(rank).map_err(|problem| problem.at(rank))? {
                    blocked.push(rank);
                }
            }
            if !blocked.is_empty() && before == self.ranks.iter().map(|state| state.cursor).sum() {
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
        while self.ranks[rank].cursor < (self.chunks + shape.stages - 1) * steps.len() {
            let cursor = self.ranks[rank].cursor;
            let step = &steps[cursor % steps.len()];
            if let Some(chunk) =
                (cursor / steps.len()).checked_sub(step.stage).filter(|&chunk| chunk < self.chunks)
            {
                let first = chunk * shape.blocks;
                if !self.perform(rank, step, first + step.blocks.start..first + step.blocks.end)? {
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
            Action::Send { from, to } => self.send(rank, to, *from, positions, Kind::Sent),
            Action::Lend { from, to } => self.send(rank, &[*to], *from, positions, Kind::Lent),
            Action::Receive { from, into } => {
                if self.network.front(*from, rank).is_none() {
                    return Ok(false);
                }
                let values = self.take(rank, *from, into.form(), &positions, false)?;
                values.into_iter().try_for_each(|value| self.write(rank, rank, *into, value))?;
                Ok(true)
            }
            Action::Reduce { sources, into, write_back } => {
                let ready = |peer| {
                    self.network.front(peer, rank).is_some()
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
        let values = self.read(rank, rank, from, positions)?;
        let message =
            Message { kind, form: from.form(), values, clock: self.ranks[rank].clock.clone() };
        Ok(self.network.send(rank, to, message))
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
            Source::Message(peer, form) => self.take(rank, peer, form, &positions, write_back),
        });
        let operands = operands.collect::<Result<Vec<_>, _>>()?;
        if operands.iter().flatten().any(|value| value.finished) {
            return Err(Problem::Unfinished);
        }
        let results = positions.enumerate().map(|(index, position)| {
            let term =
                self.terms.reduce(operands.iter().map(|values| values[index].term).collect());
            Value { position: position as u32, term, finished: into == Buffer::Output }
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
                    let clock = self.ranks[rank].clock.clone();
                    self.network.send(
                        rank,
                        &[peer],
                        Message { kind: Kind::Returned, form, values: values.clone(), clock },
                    );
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
    ) -> Result<Vec<Value>, Problem> {
        let message = self.network.front(peer, rank).expect("the step was ready");
        let same_blocks =
            message.values.iter().map(|value| value.position as usize).eq(positions.clone());
        if !same_blocks || message.form != form || (message.kind == Kind::Lent) != lent {
            return Err(Problem::WrongMessage);
        }
        self.ranks[rank]
            .clock
            .iter_mut()
            .zip(&message.clock)
            .for_each(|(ours, &theirs)| *ours = theirs.max(*ours));
        let values = message.values.clone();
        self.network.pop(peer, rank);
        Ok(values)
    }

    fn read(
        &mut self,
        user: Rank,
        owner: Rank,
        buffer: Buffer,
        positions: Range<usize>,
    ) -> Result<Vec<Value>, Problem> {
        let read = |position: usize| {
            self.note_use(user, owner, position)?;
            self.cell(owner, buffer, position)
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
        let reduces = matches!(self.collective, Collective::Allreduce(_));
        if buffer == Buffer::Output
            && reduces
            && !(value.finished && self.terms.leaf_count(value.term) == self.plans.len())
        {
            return Err(if value.finished { Problem::WrongResult } else { Problem::Unfinished });
        }
        self.note_use(user, owner, value.position as usize)?;
        *self.cell(owner, buffer, value.position as usize) = Some(value);
        Ok(())
    }

    fn cell(&mut self, owner: Rank, buffer: Buffer, position: usize) -> &mut Option<Value> {
        let buffer = match (self.aliasing, buffer) {
            (Aliasing::All, _) | (Aliasing::InPlace, Buffer::Output) => Buffer::Input,
            _ => buffer,
        };
        // Separate partials have room only for the chunks in flight.
        let memory = &mut self.ranks[owner].memory[buffer as usize];
        let index = position % memory.len();
        &mut memory[index]
    }

    fn note_use(&mut self, user: Rank, owner: Rank, position: usize) -> Result<(), Problem> {
        if !self.shares_memory {
            return Ok(());
        }
        match self.users.insert((owner, position), (user, self.ranks[user].clock[user])) {
            Some((other, _)) if other != user => Err(Problem::Race),
            _ => Ok(()),
        }
    }

    fn judge(&mut self) -> Result<(), Flaw> {
        for (&(owner, _), &(user, time)) in &self.users {
            if self.ranks[owner].clock[user] <= time {
                return Err(Problem::EarlyReturn.at(owner));
            }
        }
        let root = match self.collective {
            Collective::Barrier => {
                let unaware = self.ranks.iter().position(|state| state.clock.contains(&0));
                return unaware.map_or(Ok(()), |rank| Err(Problem::EarlyReturn.at(rank)));
            }
            Collective::Broadcast(root) => Some(root),
            Collective::Allreduce(_) => None,
        };
        for position in 0..self.chunks * self.plans[0].shape.blocks {
            let mut agreed = root.map(|root| root as Term);
            for rank in (0..self.plans.len()).filter(|&rank| Some(rank) != root) {
                let term = self
                    .cell(rank, Buffer::Output, position)
                    .ok_or(Problem::WrongResult.at(rank))?
                    .term;
                if agreed != Some(term) && (root.is_some() || !self.terms.is_complete(term)) {
                    return Err(Problem::WrongResult.at(rank));
                } else if *agreed.get_or_insert(term) != term {
                    return Err(Problem::DifferentBits.at(rank));
                }
            }
        }
        Ok(())
    }
}
