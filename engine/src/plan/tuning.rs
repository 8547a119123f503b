//! The thresholds that depend on the hardware.

use ringfold_transport::Caches;

/// All ranks of a view have the same. `docs/settings.md` says how to measure and set them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// Up to this, an allreduce in one host takes one round. Beyond it, reducing between allocated
    /// buffers repays the exchange of their addresses too.
    pub one_round_bytes: usize,
    /// What a message carries in one host, if the slots allow it.
    pub block_bytes: usize,
    /// A call in one host whose buffers come to more than this writes its results past the cache.
    pub stream_bytes: usize,
    /// What a link between hosts could carry in the time of one latency.
    pub latency_bytes: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self::derive([Caches::default()], 2)
    }
}

impl Tuning {
    /// For the smallest of these caches, and so many ranks in the fullest host.
    pub fn derive(caches: impl IntoIterator<Item = Caches> + Clone, local_ranks: usize) -> Self {
        let least = |bytes: &dyn Fn(Caches) -> usize| {
            caches.clone().into_iter().map(bytes).min().unwrap_or(0)
        };
        Self {
            // One round reads every rank's input, and these should stay in the first cache.
            one_round_bytes: (least(&|it| it.first_bytes) / 8).clamp(2 << 10, 8 << 10),
            // A pipeline works on some eight blocks at a time, and leaves half of the second cache to
            // the buffers. On a Zen 3, a quarter of this took half as long again, and twice it no less.
            block_bytes: 1 << (least(&|it| it.second_bytes) / 16).clamp(16 << 10, 64 << 10).ilog2(),
            // A rank's share of the last cache.
            stream_bytes: least(&|it| it.last_bytes / local_ranks.min(it.last_sharers).max(1)),
            // 25 µs of 10 Gbit/s Ethernet, or 2.5 µs of 100 Gbit/s RDMA.
            latency_bytes: 32 << 10,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unlike_hosts_get_what_suits_the_smaller_of_each_cache() {
        let caches = |first: usize, second: usize, last: usize, last_sharers| Caches {
            first_bytes: first << 10,
            second_bytes: second << 10,
            last_bytes: last << 20,
            last_sharers,
        };
        let (chiplet, mesh) = (caches(32, 512, 32, 16), caches(48, 1280, 54, 64));
        let sizes =
            |it: Tuning| [it.one_round_bytes, it.block_bytes, it.stream_bytes].map(|it| it >> 10);
        assert_eq!(sizes(Tuning::derive([chiplet], 64)), [4, 32, 2048]);
        assert_eq!(sizes(Tuning::derive([mesh], 64)), [6, 64, 864]);
        assert_eq!(sizes(Tuning::derive([mesh, chiplet], 64)), [4, 32, 864]);
        assert_eq!(sizes(Tuning::derive([caches(0, 0, 0, 0)], 1)), [2, 16, 0]);
    }
}
