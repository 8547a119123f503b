//! For `RINGFOLD_REPRODUCIBLE`: each piece goes up the tree of the fixed order.
//!
//! The work of a node falls to whichever of its teams has a number that ends most like that of the
//! piece's own. So neighbouring nodes split their pieces between them, and with a power of two of
//! teams each sends the least possible, to `log n` others. Otherwise the teams of the last, short
//! subtree each serve several of its sibling's.

use super::{Move, Piece, Route, Seat, Verb};
use crate::plan::cost::Demand;

/// So many pieces climb together, which bounds the partials and the messages under way.
const BATCH: usize = 8;
/// A link holds a batch.
const BLOCK_BYTES: usize = 128 << 10;

/// That of [`to_root`]. The volume is what the root's team receives.
pub(in crate::plan) fn demand(teams: usize, spread: bool) -> Demand {
    let (height, strands) = (teams.next_power_of_two().ilog2(), strands_to_root(teams, spread));
    let volume = (2 * (strands - 1) + (height - strands.ilog2()) as usize) as f64 / strands as f64;
    let latencies = height as usize + usize::from(spread);
    Demand { latencies, volume, serial_volume: volume, distant: teams > 2 }
}

pub(in crate::plan) fn to_each(seat @ (_, teams): Seat) -> Route {
    let strands = (BATCH / teams).max(1);
    let pieces = (0..teams).flat_map(|team| (0..strands).map(move |strand| Piece { team, strand }));
    let climbers: Vec<_> = pieces.map(|piece| (piece, piece.team)).collect();
    let moves = climbers.chunks(BATCH).flat_map(|batch| climb(seat, batch)).collect();
    Route { moves, strands, bins: BATCH, block_bytes: BLOCK_BYTES }
}

/// In one tree the root's team would receive `m log n`. If `spread`, each strand climbs to a
/// different neighbour of it and is handed over from there, which makes that about `2 m`.
pub(in crate::plan) fn to_root(seat: Seat, root: usize, spread: bool) -> Route {
    let (team, teams) = seat;
    let strands = strands_to_root(teams, spread);
    let summit = |strand: usize| Some(root ^ strand).filter(|&team| team < teams).unwrap_or(root);
    let climbers: Vec<_> =
        (0..strands).map(|strand| (Piece { team: root, strand }, summit(strand))).collect();
    let mut moves = climb(seat, &climbers);
    for (bin, &(piece, summit)) in climbers.iter().enumerate() {
        match (team == summit, team == root) {
            (true, false) => moves.push(Move::new(Verb::Give, root, piece, bin)),
            (false, true) => moves.push(Move::new(Verb::Take { leaf: false }, summit, piece, bin)),
            _ => {}
        }
    }
    Route { moves, strands, bins: strands, block_bytes: BLOCK_BYTES }
}

fn strands_to_root(teams: usize, spread: bool) -> usize {
    if spread { BATCH.min(teams.next_power_of_two().div_ceil(2)) } else { 1 }
}

/// Reduces each piece at the team that comes with it.
fn climb((team, teams): Seat, climbers: &[(Piece, usize)]) -> Vec<Move> {
    let mut moves = Vec::new();
    for height in 0..teams.next_power_of_two().ilog2() {
        // Nodes go by their first teams.
        let node = team >> height << height;
        let sibling = node ^ 1 << height;
        let worker = |node: usize, summit: usize| {
            let toward = |at, bit: u32| Some(at | summit & 1 << bit).filter(|&at| at < teams);
            (0..height).rev().fold(node, |at, bit| toward(at, bit).unwrap_or(at))
        };
        let mut level = Vec::new();
        for (bin, &(piece, summit)) in climbers.iter().enumerate() {
            if sibling < teams && worker(node, summit) == team {
                let keeps = (team ^ summit) & 1 << height == 0;
                let leaf = height == 0 || sibling + 1 == teams;
                let verb = if keeps { Verb::Take { leaf } } else { Verb::Give };
                level.push(Move::new(verb, worker(sibling, summit), piece, bin));
            }
        }
        level.sort_by_key(|what| what.verb != Verb::Give);
        moves.extend(level);
    }
    moves
}
