//! For small buffers: each piece has a binomial tree, in which a hop covers the greatest power of
//! two of the distance that is left. `log n` latencies, and links to `2 log n` teams.
//!
//! With a piece for each team, a team sends as many as it would round a ring, but a long one may
//! cross its link `log n` times.

use ringfold_transport::{DEPTH, MESSAGE_BYTES_MAX, WINDOW_BYTES};

use super::{Move, Piece, Route, Seat, Verb};

/// A team gives so many pieces and then takes as many, which costs one more latency each time.
const BATCH: usize = DEPTH / 2;

/// Beyond this a part takes longer to send than a latency, or does not fit a bin, and a ring is the
/// better.
pub(in crate::plan) fn part_bytes_max(teams: usize, latency_bytes: usize) -> usize {
    Route::bin_bytes(teams).min(latency_bytes)
}

pub(in crate::plan) fn to_each((team, teams): Seat) -> Route {
    let piece = |distance| Piece { team: (team + distance) % teams, strand: 0 };
    let mut moves = Vec::new();
    for hop in hops(teams) {
        let (previous, next) = ((team + teams - hop) % teams, (team + hop) % teams);
        let distances: Vec<_> = (hop..teams.min(2 * hop)).collect();
        for batch in distances.chunks(BATCH) {
            moves.extend(batch.iter().map(|&far| Move::new(Verb::Give, next, piece(far), far)));
            moves.extend(batch.iter().map(|&far| {
                Move::new(take(far, hop, teams), previous, piece(far - hop), far - hop)
            }));
        }
    }
    Route { moves, strands: 1, bins: teams, block_bytes: WINDOW_BYTES / BATCH }
}

pub(in crate::plan) fn from_each(seat: Seat) -> Route {
    to_each(seat).reversed()
}

pub(in crate::plan) fn to_root((team, teams): Seat, root: usize) -> Route {
    let (distance, piece) = ((root + teams - team) % teams, Piece { team: root, strand: 0 });
    let children = hops(teams).filter(|&hop| distance < hop && distance + hop < teams);
    let mut moves: Vec<_> = children
        .map(|hop| {
            Move::new(take(distance + hop, hop, teams), (team + teams - hop) % teams, piece, 0)
        })
        .collect();
    let parent = distance.checked_ilog2().map(|bit| (team + (1 << bit)) % teams);
    moves.extend(parent.map(|parent| Move::new(Verb::Give, parent, piece, 0)));
    Route { moves, strands: 1, bins: 1, block_bytes: MESSAGE_BYTES_MAX }
}

/// The longest first.
fn hops(teams: usize) -> impl Iterator<Item = usize> {
    (0..teams.next_power_of_two().ilog2()).rev().map(|bit| 1 << bit)
}

/// From a team that is so far from the piece's own.
fn take(distance: usize, hop: usize, teams: usize) -> Verb {
    Verb::Take { leaf: distance + 2 * hop >= teams }
}
