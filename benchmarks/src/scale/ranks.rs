//! Start-up, and what a rank then holds, by the number of ranks in one host.

use std::iter;

use ringfold::{Group, Op, Result};
use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

use super::holdings::Holdings;
use super::{Workload, turns};
use crate::measure::{self, now, percentile, seconds};
use crate::report::counted;

pub(super) const SMALL_BYTES: usize = 8;
/// Enough to go round every ring.
pub(super) const LARGE_BYTES: usize = 4 << 20;

/// What the ranks of one job found. Its moments are in seconds, by the host's monotonic clock.
#[derive(Deserialize, Serialize)]
pub struct Start {
    transport: String,
    /// When the last rank called `init`.
    called: f64,
    /// When the last rank came back from it.
    returned: f64,
    /// When the last rank had made its calls.
    finished: f64,
    /// In `init`, as a mean over the ranks.
    cpu_seconds: f64,
    held: Holdings,
    wrong: u64,
}

/// The medians over the jobs of one size.
#[derive(Serialize)]
pub struct Startup {
    pub(super) ranks: usize,
    pub(super) transport: String,
    pub(super) start_ms: f64,
    pub(super) init_ms: f64,
    pub(super) init_cpu_ms: f64,
    pub(super) exit_ms: f64,
    #[serde(flatten)]
    pub(super) held: Holdings,
    pub(super) wrong: u64,
}

/// Joins the job, makes some calls, and leaves. Every rank gets the same figures.
pub fn start() -> Result<Start> {
    // Made first, since it is not the library's.
    let mut buffer = vec![u32::MAX; LARGE_BYTES / size_of::<u32>()];
    let before = Holdings::now()?;
    let (called, cpu_before) = (now(), seconds(ClockId::ProcessCPUTime));
    let group = &mut ringfold::init()?;
    let (returned, cpu) = (now(), seconds(ClockId::ProcessCPUTime) - cpu_before);
    // The calls would take the cores from ranks that are still in `init`.
    group.barrier()?;

    let mut wrong = [0];
    for bytes in [SMALL_BYTES, LARGE_BYTES] {
        wrong[0] += exercise(group, &mut buffer[..bytes / size_of::<u32>()])?;
    }
    let held = (Holdings::at_rest(group)? - before).pooled(group)?;
    let transport = measure::transports(group)?;
    let mut cpu = [cpu];
    group.allreduce(&mut cpu, Op::Avg)?;
    group.allreduce(&mut wrong, Op::Sum)?;
    let mut moments = [called, returned, now()];
    group.allreduce(&mut moments, Op::Max)?;
    let [called, returned, finished] = moments;
    Ok(Start { transport, called, returned, finished, cpu_seconds: cpu[0], held, wrong: wrong[0] })
}

/// An allreduce and a broadcast. Returns how many elements were wrong.
///
/// Each rank has its own multiple of one sequence, so the sum takes no longer to know as ranks are added.
fn exercise(group: &mut Group, buffer: &mut [u32]) -> Result<u64> {
    let multiple = |factor: usize| {
        let step = 0x9e37_79b9u32.wrapping_mul(factor as u32);
        (1..).map(move |index: u32| step.wrapping_mul(index))
    };
    let fill = |buffer: &mut [u32], factor| {
        iter::zip(buffer, multiple(factor)).for_each(|(element, value)| *element = value)
    };
    let wrong = |buffer: &[u32], factor| {
        iter::zip(buffer, multiple(factor)).filter(|(got, due)| *got != due).count() as u64
    };
    let (rank, size) = (group.rank(), group.size());
    fill(buffer, rank + 1);
    group.allreduce(buffer, Op::Sum)?;
    let wrong_sums = wrong(buffer, size * (size + 1) / 2);
    fill(buffer, rank + 1);
    group.broadcast(buffer, size - 1)?;
    Ok(wrong_sums + wrong(buffer, size))
}

/// Times jobs of each of these sizes, in turns. `launch` runs one whose ranks all call [`start`].
pub fn time_starts<E>(
    sizes: &[usize],
    workload: &Workload,
    mut launch: impl FnMut(usize) -> Result<Start, E>,
) -> Result<Vec<Startup>, E> {
    let mut jobs = Vec::from_iter(sizes.iter().map(|_| Vec::new()));
    let progress = measure::bar("start-up".into(), sizes.len() * workload.rounds as usize);
    for at in turns(sizes.len(), workload.rounds) {
        progress.set_message(counted(sizes[at], "rank"));
        jobs[at].push(Job { launched: now(), start: launch(sizes[at])?, ended: now() });
        progress.inc(1);
    }
    Ok(iter::zip(sizes, jobs).map(|(&ranks, jobs)| summarise(ranks, jobs)).collect())
}

struct Job {
    launched: f64,
    start: Start,
    ended: f64,
}

fn summarise(ranks: usize, mut jobs: Vec<Job>) -> Startup {
    jobs.sort_by_key(|job| job.start.held.private_bytes + job.start.held.shared_bytes);
    let ms = |seconds: fn(&Job) -> f64| {
        1e3 * percentile(&mut Vec::from_iter(jobs.iter().map(seconds)), 50)
    };
    let middle = &jobs[(jobs.len() - 1) / 2].start;
    Startup {
        ranks,
        transport: middle.transport.clone(),
        start_ms: ms(|job| job.start.returned - job.launched),
        init_ms: ms(|job| job.start.returned - job.start.called),
        init_cpu_ms: ms(|job| job.start.cpu_seconds),
        exit_ms: ms(|job| job.ended - job.start.finished),
        held: middle.held,
        wrong: jobs.iter().map(|job| job.start.wrong).sum(),
    }
}
