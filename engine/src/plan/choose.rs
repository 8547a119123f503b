//! Which algorithm a call uses. This depends only on what all ranks know, so they choose alike.

use super::Algorithm::{self, *};
use super::{Topology, broadcast};
use crate::{Call, Collective};

/// One round beats two while a rank reads no more than this from its peers.
const ONE_ROUND_BYTES_MAX: usize = 4 << 10;
/// From this size, reducing between allocated buffers repays the exchange of their addresses.
const DIRECT_BYTES_MIN: usize = 4 << 10;
/// Beyond so many local ranks, `log n` rounds cost less than a message to each.
const FLAT_RANKS_MAX: usize = 16;
/// A message over a link costs as much as so many more bytes in it.
const LATENCY_BYTES: usize = 32 << 10;

/// The algorithms that the settings insist on.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Forced {
    pub allreduce: Option<Algorithm>,
    pub broadcast: Option<Algorithm>,
    pub barrier: Option<Algorithm>,
    /// Only plans that reduce in the one fixed order may be used.
    pub reproducible: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Choice {
    pub(crate) algorithm: Algorithm,
    /// Use [`Algorithm::Direct`] instead if it turns out that all ranks have allocated buffers.
    pub(crate) try_direct: bool,
}

pub(crate) struct Chooser {
    forced: Forced,
    size: usize,
    one_host: bool,
}

impl Chooser {
    pub(crate) fn new(topology: &Topology, forced: Forced) -> Self {
        Self { forced, size: topology.size(), one_host: topology.hosts().len() == 1 }
    }

    #[inline]
    pub(crate) fn choose(&self, call: &Call) -> Choice {
        let bytes = call.bytes();
        let (algorithm, try_direct) = match (call.collective, self.forced.allreduce) {
            (Collective::Allreduce(_), Some(Direct)) => (TwoRound, self.one_host && bytes > 0),
            (Collective::Allreduce(_), Some(forced)) => (forced, false),
            (Collective::Allreduce(_), None) => {
                (self.allreduce(bytes), self.one_host && bytes >= DIRECT_BYTES_MIN)
            }
            (Collective::Broadcast(_), _) => {
                (self.forced.broadcast.unwrap_or_else(|| self.broadcast(bytes)), false)
            }
            (Collective::Barrier, _) => (self.barrier(), false),
        };
        Choice { algorithm, try_direct }
    }

    #[inline]
    pub(crate) fn barrier(&self) -> Algorithm {
        let flat = self.one_host && self.size <= FLAT_RANKS_MAX;
        self.forced.barrier.unwrap_or(if flat { FlatBarrier } else { Dissemination })
    }

    #[inline]
    fn allreduce(&self, bytes: usize) -> Algorithm {
        if self.one_host {
            return match self.size {
                ..=FLAT_RANKS_MAX if bytes <= ONE_ROUND_BYTES_MAX => OneRound,
                _ if bytes <= ONE_ROUND_BYTES_MAX => RecursiveDoubling,
                _ => TwoRound,
            };
        }
        let (size, bytes) = (self.size as f64, bytes as f64);
        let rounds = self.size.ilog2() + if self.size.is_power_of_two() { 0 } else { 2 };
        let doubling = f64::from(rounds) * (LATENCY_BYTES as f64 + bytes);
        let ring = 2.0 * (size - 1.0) * (LATENCY_BYTES as f64 + bytes / size);
        if doubling <= ring { RecursiveDoubling } else { Ring }
    }

    fn broadcast(&self, bytes: usize) -> Algorithm {
        if self.one_host {
            return FlatBroadcast;
        }
        let rounds = self.size.next_power_of_two().ilog2() as usize;
        let binomial = rounds.saturating_mul(LATENCY_BYTES + bytes);
        let chain =
            (self.size - 1) * (LATENCY_BYTES + bytes.min(broadcast::chain::BLOCK_BYTES)) + bytes;
        if binomial <= chain { BinomialBroadcast } else { ChainBroadcast }
    }
}
