//! What goes on beside a group's blocking collectives, between real processes.

mod messages;
mod peer_store;
mod requests;
mod subgroups;

use ringfold::Op;
use ringfold_tests::oracle;

/// A rank's input to an allreduce.
fn input(rank: usize, count: usize) -> Vec<f32> {
    let mut values = vec![0.0; count];
    oracle::fill(&mut values, rank, Op::Sum);
    values
}
