//! What a collective costs between hosts, counted in the bytes that a link could carry meanwhile.
//!
//! These are estimates from typical hardware, and only their ratios matter.

/// A core reduces or copies so many times faster than a link carries.
const CORE_SPEED: f64 = 4.0;
/// Traffic between distant hosts shares a network's upper links; that between neighbours need not.
const DISTANCE_PENALTY: f64 = 1.15;
/// Roughly how much of a shard a plan takes at a time.
const CHUNK_BYTES: f64 = 256.0 * 1024.0;

/// What an algorithm asks of the network. Amounts of data are multiples of the buffer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    /// The longest chain of messages.
    pub(super) latencies: usize,
    /// What the busiest host sends.
    pub(super) volume: f64,
    /// What crosses links one after the other when there is one chunk, and so no pipeline.
    pub(super) serial_volume: f64,
    /// Whether most of it goes to hosts that are not neighbours.
    pub(super) distant: bool,
}

/// The time of one algorithm on one topology.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cost {
    fixed: f64,
    per_byte: f64,
    /// On top of that, for the bytes of the first chunk.
    per_first_byte: f64,
    chunk_bytes: f64,
}

impl Cost {
    /// In each host, `shards` ranks do the work, and together read `local_volume` from the others.
    pub(super) fn new(
        demand: Demand,
        latency_bytes: usize,
        shards: usize,
        local_volume: usize,
    ) -> Self {
        let Demand { latencies, volume, serial_volume, distant } = demand;
        let shards = shards as f64;
        let wire = volume * if distant { DISTANCE_PENALTY } else { 1.0 };
        Self {
            fixed: (latencies * latency_bytes) as f64,
            per_byte: wire + (volume + local_volume as f64) / (shards * CORE_SPEED),
            per_first_byte: (serial_volume - volume).max(0.0),
            chunk_bytes: shards * CHUNK_BYTES,
        }
    }

    #[inline]
    pub(super) fn of(&self, bytes: usize) -> f64 {
        let bytes = bytes as f64;
        self.fixed + self.per_byte * bytes + self.per_first_byte * bytes.min(self.chunk_bytes)
    }
}
