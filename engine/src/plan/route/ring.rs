//! For large buffers: each team gives only to the next. `n - 1` latencies, and no block crosses a
//! link twice, so that a host sends and receives the least possible however uneven the parts are.

use super::{Move, Piece, Route, Seat, Verb};

/// So many blocks follow each other, so that a link is busy with some while the rank works on one.
const STRANDS: usize = 4;
/// A link holds two sets of strands.
const BLOCK_BYTES: usize = 128 << 10;

/// Each piece starts just after its team, and ends there.
pub(in crate::plan) fn to_each((team, teams): Seat) -> Route {
    round((team, teams), team + teams - 1)
}

/// Each piece starts at its team, and ends just before it.
pub(in crate::plan) fn from_each((team, teams): Seat) -> Route {
    round((team, teams), team)
}

/// A chain, which starts just after the root's team.
pub(in crate::plan) fn to_root((team, teams): Seat, root: usize) -> Route {
    let (previous, next) = ((team + teams - 1) % teams, (team + 1) % teams);
    let hops = (previous + teams - root) % teams;
    let mut moves = Vec::new();
    for strand in 0..STRANDS {
        let go = |verb, peer| Move::new(verb, peer, Piece { team: root, strand }, strand);
        moves.extend((hops > 0).then(|| go(Verb::Take { leaf: hops == 1 }, previous)));
        moves.extend((team != root).then(|| go(Verb::Give, next)));
    }
    route(moves)
}

/// The piece of team `first` starts here.
fn round((team, teams): Seat, first: usize) -> Route {
    let piece = |hops, strand| Piece { team: (first + teams - hops) % teams, strand };
    let give =
        |hops, strand| Move::new(Verb::Give, (team + 1) % teams, piece(hops, strand), strand);
    let take = |hops, strand| {
        let previous = (team + teams - 1) % teams;
        Move::new(Verb::Take { leaf: hops == 1 }, previous, piece(hops, strand), strand)
    };
    let mut moves: Vec<_> = (0..STRANDS).map(|strand| give(0, strand)).collect();
    moves.extend((0..STRANDS).map(|strand| Move { late: true, ..take(teams - 1, strand) }));
    for hops in 1..teams - 1 {
        moves.extend((0..STRANDS).flat_map(|strand| [take(hops, strand), give(hops, strand)]));
    }
    route(moves)
}

fn route(moves: Vec<Move>) -> Route {
    Route { moves, strands: STRANDS, bins: STRANDS, block_bytes: BLOCK_BYTES }
}
