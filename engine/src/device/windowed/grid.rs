//! Where each cell of a round lies: in the caller's buffers, and in the windows.

use std::ops::Range;

use ringfold_transport::cuda::Address;

use super::{GRAIN, Route};
use crate::device::staged::round_bytes;
use crate::device::stock::{Ring, SLOT_BYTES, SLOTS};
use crate::execute::Work;
use crate::plan::Topology;
use crate::reduce::Form;
use crate::{Collective, Rank};

/// The parts of a window's slot.
#[derive(Clone, Copy)]
pub(super) enum Area {
    /// A finished row.
    Outbox,
    /// A whole grid.
    Inbox,
    /// With GPUDirect: a row of partials, the column that arrives for it, and a row of elements.
    Outgoing,
    Incoming,
    Shared,
}

pub(super) struct Grid<'a> {
    pub(super) work: &'a Work,
    pub(super) ring: &'a Ring,
    pub(super) route: &'a Route,
    pub(super) topology: &'a Topology,
    pub(super) rank: Rank,
    /// Our column, and our place in that host.
    pub(super) host: usize,
    pub(super) place: usize,
    pub(super) hosts: usize,
    pub(super) rows: usize,
    pub(super) is_gpudirect: bool,
    pub(super) depth: usize,
    /// By area, and then for the whole slot: its start, in bytes for each element of a cell.
    starts: [usize; 6],
    /// The elements of a full cell.
    pub(super) stride: usize,
    /// Those that a cell carries over all rounds.
    pub(super) length: usize,
}

impl<'a> Grid<'a> {
    pub(super) fn new(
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

    /// Where a cell of an area is, in the window at this place.
    pub(super) fn area(&self, place: usize, area: Area, round: usize, cell: usize) -> Address {
        let is_wide = matches!(area, Area::Outgoing | Area::Incoming);
        let width = self.work.call.dtype.bytes(if is_wide { Form::Partial } else { Form::Element });
        let start = round % self.depth * self.starts[5] + self.starts[area as usize];
        self.route.windows[place] + (start * self.stride + cell * self.cell(round) * width) as u64
    }

    /// What a cell holds of the whole array. The rest of it is padding.
    pub(super) fn elements(&self, round: usize, row: usize, column: usize) -> Range<usize> {
        let Some(parts) = &self.work.parts else {
            let first = round * self.stride * self.rows * self.hosts;
            let edge = |cell: usize| (first + cell * self.cell(round)).min(self.work.call.count);
            return edge(row * self.hosts + column)..edge(row * self.hosts + column + 1);
        };
        let whole = if self.scatters() { &parts.input } else { &parts.output };
        whole.slice(self.topology.hosts()[column][row], &self.within(round))
    }

    /// The elements in each cell of a round.
    pub(super) fn cell(&self, round: usize) -> usize {
        (self.length - round * self.stride).next_multiple_of(GRAIN).min(self.stride)
    }

    pub(super) fn within(&self, round: usize) -> Range<usize> {
        round * self.stride..(round + 1) * self.stride
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.rows).flat_map(|row| (0..self.hosts).map(move |column| (row, column)))
    }

    pub(super) fn bytes(&self, count: usize) -> u64 {
        (count * self.work.call.dtype.bytes(Form::Element)) as u64
    }

    /// That of a broadcast.
    pub(super) fn root(&self) -> Option<Rank> {
        self.work.call.collective.root().filter(|_| self.work.reducer.is_none())
    }

    pub(super) fn scatters(&self) -> bool {
        matches!(self.work.call.collective, Collective::ReduceScatter(_))
    }
}
