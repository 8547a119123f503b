//! Collectives through *windows*: device memory of ours that the ranks of a host have mapped.
//!
//! A round is a grid of equal *cells*, with a column for each host, and as many *rows* as the smallest
//! host has ranks. The `i`th rank of each host owns row `i`. Every rank packs its input into its
//! window; an owner pools its row from the windows of its host, completes it with the other owners on
//! its rail, and leaves it in its window; every rank gathers the cells that it needs.
//!
//! So a rank only ever reads from a peer, and only its own row leaves its GPU.

mod grid;
mod phases;

use ringfold_transport::cuda::Address;

use self::grid::Grid;
use super::pairwise::Pairwise;
use super::program::{Copies, Job, Program, Steps};
use super::stock::Ring;
use crate::Rank;
use crate::execute::{Among, Work};
use crate::plan::{Planner, Topology};
use crate::reduce::Form;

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
