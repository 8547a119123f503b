//! How cost grows: start-up and memory with the ranks of a host, and time and memory with the size.

mod holdings;
mod ranks;
mod report;
mod sizes;

use clap::value_parser;

pub use self::ranks::{Start, Startup, start, time_starts};
pub use self::report::{Report, Run};
pub use self::sizes::{Sweep, sweep};
use crate::{memory, size};

/// What a process and its share of a group may take, besides buffers.
const RANK_BYTES: usize = 8 << 20;

/// At which sizes to measure, and how often.
#[derive(clap::Args)]
pub struct Workload {
    /// The smallest allreduce
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = size::parse)]
    min_bytes: usize,

    /// The largest; the sizes between are the powers of 2
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = size::parse)]
    max_bytes: usize,

    /// How often to start each job, and to time each size
    #[arg(long, value_name = "N", default_value = "7", value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
}

impl Workload {
    /// The ranks of a [`sweep`].
    pub const PAIR: usize = 2;

    /// Says why this host cannot start jobs of so many `ranks`, or sweep the sizes, if so.
    pub fn validate(&self, ranks: &[usize], has_sizes: bool) -> Result<(), String> {
        let available = memory::available_bytes().unwrap_or(isize::MAX as usize);
        let most = available / (RANK_BYTES + ranks::LARGE_BYTES);
        if let Some(ranks) = ranks.iter().find(|&&ranks| ranks > most) {
            return Err(format!("this host lacks the memory for {ranks} ranks; keep -n to {most}"));
        }
        let (min, max) = (size::show(self.min_bytes), size::show(self.max_bytes));
        let buffers = Self::PAIR * sizes::KINDS.len();
        if has_sizes && self.min_bytes > self.max_bytes {
            Err(format!("--min-bytes, {min}, is above --max-bytes, {max}"))
        } else if has_sizes && self.max_bytes > available / buffers {
            let most = (available / buffers) >> 20;
            Err(format!(
                "this host lacks the memory for {buffers} × {max}; keep --max-bytes below {most}M"
            ))
        } else {
            Ok(())
        }
    }
}

/// The places of `count` contenders in each of the `rounds`, which start with each in turn.
fn turns(count: usize, rounds: u32) -> impl Iterator<Item = usize> {
    (0..rounds as usize).flat_map(move |round| (0..count).map(move |at| (round + at) % count))
}
