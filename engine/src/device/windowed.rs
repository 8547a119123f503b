//! Collectives through *windows*: device memory of ours that the ranks of a host have mapped.
//!
//! A round is a grid of equal *cells*, with a column for each host, and as many *rows* as the smallest
//! host has ranks. The `i`th rank of each host owns row `i`. Every rank packs its input into its
//! window; an owner pools its row from the windows of its host, completes it with the other owners on
//! its rail, and leaves it in its window; every rank gathers the cells that it needs.
//!
//! So a rank only ever reads from a peer, and only its own row leaves its GPU.

use std::ops::Range;

use ringfold_transport::cuda::{Address, Segment};

use super::pairwise::Pairwise;
use super::program::{Copies, Job, Kernel, Program, Steps};
use super::staged::round_bytes;
use super::stock::{Ring, SLOT_BYTES, SLOTS};
use crate::execute::{Among, Work};
use crate::plan::{Planner, Topology};
use crate::reduce::{DType, Form, Op};
use crate::{Call, Collective, Errand, Rank, Span};

/// A cell holds a multiple of so many elements, so that all of them are aligned for vectors.
const GRAIN: usize = 16;

/// What the set-up has found.
#[derive(Clone)]
pub(super) struct Route {
    /// Those of our host, by place.
    pub(super) windows: Vec<Address>,
    /// The smallest window of any rank.
    pub(super) bytes: usize,
    pub(super) is_gpudirect: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Pack,
    Pool,
    /// With GPUDirect, an owner reduces one cell of its row for all the hosts.
    Combine,
    Land,
    Gather,
}

/// The parts of a window's slot.
#[derive(Clone, Copy)]
enum Area {
    /// A finished row.
    Outbox,
    /// A whole grid.
    Inbox,
    /// With GPUDirect: a row of partials, the column that arrives for it, and a row of elements.
    Outgoing,
    Incoming,
    Shared,
}

struct Grid<'a> {
    work: &'a Work,
    ring: &'a Ring,
    route: &'a Route,
    topology: &'a Topology,
    rank: Rank,
    /// Our column, and our place in that host.
    host: usize,
    place: usize,
    hosts: usize,
    rows: usize,
    is_gpudirect: bool,
    depth: usize,
    /// By area, and then for the whole slot: its start, in bytes for each element of a cell.
    starts: [usize; 6],
    /// The elements of a full cell.
    stride: usize,
    /// Those that a cell carries over all rounds.
    length: usize,
}

/// `None` if this call must be staged. All ranks decide alike.
pub(super) fn program(
    work: &Work,
    (ring, route): (&Ring, &Route),
    (topology, rank): (&Topology, Rank),
    is_reproducible: bool,
) -> Option<Program> {
    let ((fewest, most), hosts) = (topology.local_sizes(), topology.hosts().len());
    let is_gpudirect = route.is_gpudirect && work.narrow.is_none();
    let is_unfit = (work.call.is_pairwise() && hosts > 1)
        || (work.parts.is_some() && fewest != most)
        || (most == 1 && !is_gpudirect)
        || (is_reproducible && work.reducer.is_some() && !Planner::hosts_keep_order(topology));
    let mut program = match is_unfit {
        true => None,
        false if work.call.is_pairwise() => Some(in_pairs(work, route, rank)),
        false => Grid::new(work, (ring, route), (topology, rank), is_gpudirect).map(Grid::program),
    }?;
    // A rank that fails lets its streams run on, over what its peers may be reading. One that gets
    // here had not failed when the last of them was done.
    program.script.last_call = Some(Steps::of(work).barrier(Among::All));
    Some(program)
}

/// In one host. A slot has a cell for each rank, which that rank fetches.
fn in_pairs(work: &Work, route: &Route, rank: Rank) -> Program {
    const DEPTH: usize = 2;
    let (parts, steps) = (work.parts.as_ref().expect("a pairwise call"), Steps::of(work));
    let (size, width) = (route.windows.len(), work.call.dtype.bytes(Form::Element));
    let stride = route.bytes / DEPTH / size / width / GRAIN * GRAIN;
    let rounds = parts.longest().div_ceil(stride);
    let mut program = Program::pipeline((rounds, 2, DEPTH), |phase, round| {
        let (within, mut copies) = (round * stride..(round + 1) * stride, Copies::new(work));
        let cell = |from: Rank, to: Rank| {
            route.windows[from] + ((round % DEPTH * size + to) * stride * width) as u64
        };
        for peer in (0..size).map(|distance| (rank + distance) % size) {
            match phase {
                0 => copies.read(parts.input.slice(peer, &within), cell(rank, peer)),
                _ => copies.write(parts.output.slice(peer, &within), cell(peer, rank)),
            }
        }
        (copies.into(Job::Copy), Some(steps.barrier(Among::Host)))
    });
    let idle_round = move || vec![steps.barrier(Among::Host), steps.barrier(Among::Host)];
    program.script.pairwise = Pairwise::new(work, (rank, size), rounds, idle_round);
    program
}

impl<'a> Grid<'a> {
    fn new(
        work: &'a Work,
        (ring, route): (&'a Ring, &'a Route),
        (topology, rank): (&'a Topology, Rank),
        is_gpudirect: bool,
    ) -> Option<Self> {
        let ((host, place), hosts) = (topology.place(rank), topology.hosts().len());
        let (rows, depth) = (topology.local_sizes().0, if hosts == 1 { 2 } else { SLOTS });
        let [narrow, wide] =
            [Form::Element, Form::Partial].map(|form| hosts * work.call.dtype.bytes(form));
        let [outgoing, shared] = [wide, narrow].map(|it| if is_gpudirect { it } else { 0 });
        let mut starts = [0, narrow, rows * narrow, outgoing, outgoing, shared];
        (1..starts.len()).for_each(|area| starts[area] += starts[area - 1]);
        let mut stride = route.bytes / depth / starts[5];
        if hosts > 1 && !is_gpudirect {
            stride = stride.min(SLOT_BYTES / wide);
        }
        if hosts > 1 {
            stride = stride.min(round_bytes(work.call.bytes() / rows + 1) / narrow);
        }
        let stride = Some(stride / GRAIN * GRAIN).filter(|&stride| stride > 0)?;
        let even = work.call.count.div_ceil(rows * hosts);
        let length = work.parts.as_ref().map_or(even, |parts| parts.longest());
        Some(Self {
            work,
            ring,
            route,
            topology,
            rank,
            host,
            place,
            hosts,
            rows,
            is_gpudirect,
            depth,
            starts,
            stride,
            length,
        })
    }

    fn program(self) -> Program {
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

    /// Where a cell of an area is, in the window at this place.
    fn area(&self, place: usize, area: Area, round: usize, cell: usize) -> Address {
        let is_wide = matches!(area, Area::Outgoing | Area::Incoming);
        let width = self.work.call.dtype.bytes(if is_wide { Form::Partial } else { Form::Element });
        let start = round % self.depth * self.starts[5] + self.starts[area as usize];
        self.route.windows[place] + (start * self.stride + cell * self.cell(round) * width) as u64
    }

    /// What a cell holds of the whole array. The rest of it is padding.
    fn elements(&self, round: usize, row: usize, column: usize) -> Range<usize> {
        let Some(parts) = &self.work.parts else {
            let first = round * self.stride * self.rows * self.hosts;
            let edge = |cell: usize| (first + cell * self.cell(round)).min(self.work.call.count);
            return edge(row * self.hosts + column)..edge(row * self.hosts + column + 1);
        };
        let whole = if self.scatters() { &parts.input } else { &parts.output };
        whole.slice(self.topology.hosts()[column][row], &self.within(round))
    }

    /// The elements in each cell of a round.
    fn cell(&self, round: usize) -> usize {
        (self.length - round * self.stride).next_multiple_of(GRAIN).min(self.stride)
    }

    fn within(&self, round: usize) -> Range<usize> {
        round * self.stride..(round + 1) * self.stride
    }

    fn cells(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.rows).flat_map(|row| (0..self.hosts).map(move |column| (row, column)))
    }

    fn bytes(&self, count: usize) -> u64 {
        (count * self.work.call.dtype.bytes(Form::Element)) as u64
    }

    /// That of a broadcast.
    fn root(&self) -> Option<Rank> {
        self.work.call.collective.root().filter(|_| self.work.reducer.is_none())
    }

    fn scatters(&self) -> bool {
        matches!(self.work.call.collective, Collective::ReduceScatter(_))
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
