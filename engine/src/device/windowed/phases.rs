//! What the GPU and the host do in each phase of a round.

use ringfold_transport::cuda::{Address, Segment};

use super::grid::{Area, Grid};
use crate::device::program::{Copies, Job, Kernel, Program, Steps};
use crate::execute::{Among, Work};
use crate::reduce::{DType, Form, Op};
use crate::{Call, Collective, Errand, Span};

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Pack,
    Pool,
    /// With GPUDirect, an owner reduces one cell of its row for all the hosts.
    Combine,
    Land,
    Gather,
}

impl Grid<'_> {
    pub(super) fn program(self) -> Program {
        let (collective, steps) = (self.work.call.collective, Steps::of(self.work));
        let phases: Vec<_> = [
            (Phase::Pack, collective != Collective::AllGather),
            (Phase::Pool, true),
            (Phase::Combine, self.is_gpudirect && self.work.reducer.is_some() && !self.scatters()),
            (Phase::Land, self.hosts > 1),
            (Phase::Gather, true),
        ]
        .into_iter()
        .filter_map(|(phase, is_needed)| is_needed.then_some(phase))
        .collect();
        let rounds = self.length.div_ceil(self.stride);
        let mut program = Program::pipeline((rounds, phases.len(), self.depth), |index, round| {
            let (phase, is_owner) = (phases[index], self.place < self.rows);
            let job = match phase {
                Phase::Pack => self.pack(round),
                Phase::Gather => self.gather(round),
                _ if !is_owner => None,
                Phase::Pool => self.pool(round),
                Phase::Combine => self.combine(round, Area::Shared),
                Phase::Land => self.land(round),
            };
            let call = match phase {
                Phase::Pool | Phase::Combine if self.hosts > 1 && is_owner => {
                    self.rail(phase, round)
                }
                Phase::Pool | Phase::Combine if self.hosts > 1 => steps.barrier(Among::Rail),
                _ => steps.barrier(Among::Host),
            };
            (job, Some(call))
        });
        // Between hosts a call on the rail follows the pooling, and tells nothing of our neighbours.
        // The barrier of the last packing does: they have pooled the round that had this slot.
        let mut packed = 0;
        for shift in program.shifts.iter_mut().filter(|shift| phases[shift.phase] == Phase::Pack) {
            shift.after = shift.after.max(std::mem::replace(&mut packed, shift.turn + 1));
        }
        program
    }

    fn pack(&self, round: usize) -> Option<Job> {
        let mut copies = Copies::new(self.work);
        for (row, column) in self.cells().filter(|_| self.root().is_none_or(|it| it == self.rank)) {
            let cell = self.area(self.place, Area::Inbox, round, row * self.hosts + column);
            copies.read(self.elements(round, row, column), cell);
        }
        copies.into(Job::Copy)
    }

    /// Brings our row from this host's inputs to where it goes on from.
    fn pool(&self, round: usize) -> Option<Job> {
        let (count, mut copies) = (self.hosts * self.cell(round), Copies::new(self.work));
        let inbox = |place| self.area(place, Area::Inbox, round, self.place * self.hosts);
        let target = self.departure(round);
        match (self.work.reducer, self.root().map(|root| self.topology.place(root))) {
            (Some(_), _) => {
                let sources = ((0..self.route.windows.len()).map(inbox).collect(), Form::Element);
                let form = if self.hosts == 1 { Form::Element } else { Form::Partial };
                return self.reduce(sources, (target, form), count);
            }
            (None, Some((host, _))) if host != self.host => {}
            (None, Some((_, place))) => {
                copies.push(Segment { to: target, from: inbox(place), bytes: self.bytes(count) });
            }
            (None, None) => {
                let input = &self.work.parts.as_ref().expect("an all-gather").input;
                let ours = target + self.bytes(self.host * self.cell(round));
                copies.read(input.slice(self.rank, &self.within(round)), ours);
            }
        }
        copies.into(Job::Copy)
    }

    /// Finishes our cell of the row, from the column that has arrived, and puts it in a row of ours.
    fn combine(&self, round: usize, row: Area) -> Option<Job> {
        let source = |host| {
            let area = if host == self.host { Area::Outgoing } else { Area::Incoming };
            self.area(self.place, area, round, host)
        };
        let sources = ((0..self.hosts).map(source).collect(), Form::Partial);
        let target = self.area(self.place, row, round, self.host);
        self.reduce(sources, (target, Form::Element), self.cell(round))
    }

    /// Brings what has come over the rail to the outbox.
    fn land(&self, round: usize) -> Option<Job> {
        let columns = if self.scatters() { self.host..self.host + 1 } else { 0..self.hosts };
        let (cell, to) =
            (self.cell(round), self.area(self.place, Area::Outbox, round, columns.start));
        let from = match (self.work.reducer, self.is_gpudirect) {
            (Some(_), true) if self.scatters() => return self.combine(round, Area::Outbox),
            (Some(_), true) => self.area(self.place, Area::Shared, round, 0),
            (Some(_), false) => {
                let skipped = columns.start * cell * self.work.call.dtype.bytes(Form::Partial);
                let source = vec![self.ring.slot(round) + skipped as u64];
                return self.reduce(
                    (source, Form::Partial),
                    (to, Form::Element),
                    columns.len() * cell,
                );
            }
            (None, _) => self.departure(round),
        };
        Some(Job::Copy(vec![Segment { to, from, bytes: self.bytes(self.hosts * cell) }]))
    }

    fn gather(&self, round: usize) -> Option<Job> {
        let is_wanted = |&cell: &(usize, usize)| match self.work.call.collective {
            Collective::Reduce(_, root) => root == self.rank,
            Collective::Broadcast(root) => root != self.rank,
            Collective::ReduceScatter(_) => cell == (self.place, self.host),
            _ => true,
        };
        let mut copies = Copies::new(self.work);
        for (row, column) in self.cells().filter(is_wanted) {
            let elements = match self.work.parts.as_ref().filter(|_| self.scatters()) {
                Some(parts) => parts.output.slice(self.rank, &self.within(round)),
                None => self.elements(round, row, column),
            };
            copies.write(elements, self.area(row, Area::Outbox, round, column));
        }
        copies.into(Job::Copy)
    }

    /// The call among the owners of our row that follows a phase.
    fn rail(&self, phase: Phase, round: usize) -> Work {
        let (Call { dtype, .. }, cell) = (self.work.call, self.cell(round));
        let partial = if dtype.bytes(Form::Partial) == dtype.bytes(Form::Element) {
            dtype
        } else {
            DType::F32
        };
        let row = |start: Address| {
            let data = if self.is_gpudirect { start as *mut u8 } else { self.ring.on_host(start) };
            Span { data, count: self.hosts * cell }
        };
        let ours = |row: Span, dtype: DType| {
            let data = row.data.wrapping_add(self.host * cell * dtype.bytes(Form::Element));
            Span { data, count: cell }
        };
        let area = |area| row(self.area(self.place, area, round, 0));
        let from =
            if phase == Phase::Pool { row(self.departure(round)) } else { area(Area::Shared) };
        // The GPU divides and scales, afterwards.
        let op = self.work.reducer.map(|it| if it.op == Op::Avg { Op::Sum } else { it.op });
        let (collective, dtype, input, output) =
            match (op.filter(|_| phase == Phase::Pool), self.root()) {
                (Some(_), _) if self.is_gpudirect => {
                    (Collective::AllToAll, partial, from, area(Area::Incoming))
                }
                (Some(op), _) if self.scatters() => {
                    (Collective::ReduceScatter(op), partial, from, ours(from, partial))
                }
                (Some(op), _) => (Collective::Allreduce(op), partial, from, from),
                (None, Some(root)) => {
                    (Collective::Broadcast(self.topology.place(root).0), dtype, from, from)
                }
                (None, None) => (Collective::AllGather, dtype, ours(from, dtype), from),
            };
        let errand = Errand::new(collective, dtype, input, output);
        let work = errand.prepare(self.host, self.hosts).expect("our own call is valid");
        let mut work =
            Steps::of(self.work).adopt(Among::Rail, Work { narrow: self.work.narrow, ..work });
        work.role.iter_mut().for_each(|role| role.is_gpudirect = self.is_gpudirect);
        work
    }

    /// Where a row goes once it has been pooled.
    fn departure(&self, round: usize) -> Address {
        let area = match self.work.reducer {
            _ if self.hosts == 1 => Area::Outbox,
            _ if !self.is_gpudirect => return self.ring.slot(round),
            Some(_) => Area::Outgoing,
            None => Area::Shared,
        };
        self.area(self.place, area, round, 0)
    }

    fn reduce(
        &self,
        sources: (Vec<Address>, Form),
        target: (Address, Form),
        count: usize,
    ) -> Option<Job> {
        Some(Job::Reduce(vec![Kernel { reducer: self.work.reducer?, sources, target, count }]))
    }
}
