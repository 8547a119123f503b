//! The sweep over sizes, and the statistics of each.

use std::time::Instant;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ringfold::{Group, Op, Result, bf16, f16};
use ringfold_transport::cuda::Device;
use rustix::time::{ClockId, clock_gettime};

use crate::names::{self, TRANSPORT_BYTES};
use crate::report::{Row, Run};
use crate::size;
use crate::trial::{Sample, Trial};
use crate::values::Value;
use crate::workload::{Operation, Type, Workload};

const WARM_UP_SECONDS: f64 = 0.02;
/// For one size, filling and checking included.
const TIMED_SECONDS: f64 = 0.4;
const SAMPLES_MIN: usize = 10;
const SAMPLES_MAX: usize = 10_000;
/// More than the library has.
const TRANSPORTS_MAX: usize = 8;

/// Every rank calls this with the same valid workload, and gets the same figures.
///
/// Rank 0 shows its progress on standard error, if that is a terminal.
pub fn measure(group: &mut Group, workload: &Workload) -> Result<Run> {
    measure_with(group, workload, None)
}

/// On a device's memory, or with none, on the host's.
pub(crate) fn measure_with(
    group: &mut Group,
    workload: &Workload,
    device: Option<Device>,
) -> Result<Run> {
    let sweep = match workload.dtype {
        Type::F16 => sweep::<f16>,
        Type::Bf16 => sweep::<bf16>,
        Type::F32 => sweep::<f32>,
        Type::F64 => sweep::<f64>,
        Type::I8 => sweep::<i8>,
        Type::I16 => sweep::<i16>,
        Type::I32 => sweep::<i32>,
        Type::I64 => sweep::<i64>,
        Type::U8 => sweep::<u8>,
        Type::U16 => sweep::<u16>,
        Type::U32 => sweep::<u32>,
        Type::U64 => sweep::<u64>,
        Type::Bool => sweep::<bool>,
    };
    let rows = sweep(group, workload, device)?;
    Ok(Run { transport: transports(group)?, rows, cuda: None })
}

/// What the group's links really use, whatever was asked for. No one rank need have them all.
pub(crate) fn transports(group: &mut Group) -> Result<String> {
    let ours = (0..group.size()).filter_map(|peer| group.transport(peer));
    let ours = ours.map(|transport| (transport as usize, transport.to_string())).collect();
    Ok(names::joined(names::share::<TRANSPORT_BYTES>(group, TRANSPORTS_MAX, ours)?.iter()))
}

fn sweep<T: Value>(
    group: &mut Group,
    workload: &Workload,
    device: Option<Device>,
) -> Result<Vec<Row>> {
    let counts = workload.counts::<T>();
    let title = transports(group)?;
    let progress = progress(group, title, counts.len());
    let mut trial = Trial::<T>::new(group, workload, counts[counts.len() - 1], device)?;
    let rows = counts.into_iter().enumerate().map(|(done, count)| {
        progress.set_position(done as u64);
        progress.set_message(size::show(count * size_of::<T>()));
        row(group, workload, &mut trial, count)
    });
    rows.collect()
}

/// Only rank 0 shows it.
pub(crate) fn progress(group: &Group, title: String, steps: usize) -> ProgressBar {
    if group.rank() == 0 { bar(title, steps) } else { ProgressBar::hidden() }
}

/// It is drawn between steps only: a thread that ticked would disturb the ranks.
pub(crate) fn bar(title: String, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {bar:40} {msg}");
    ProgressBar::new(steps as u64)
        .with_style(style.expect("the template is valid"))
        .with_prefix(title)
        .with_finish(ProgressFinish::AndClear)
}

fn row<T: Value>(
    group: &mut Group,
    workload: &Workload,
    trial: &mut Trial<T>,
    count: usize,
) -> Result<Row> {
    let Series { mut seconds, wrong } =
        series(group, workload, |group| trial.sample(group, count))?;
    let (bytes, ranks) = (count * size_of::<T>(), group.size() as f64);
    let bandwidth = bytes as f64 / percentile(&mut seconds, 50) / 1e9;
    let bus_factor = match workload.operation {
        Operation::Allreduce => 2.0 * (ranks - 1.0) / ranks,
        Operation::Broadcast | Operation::Barrier => 1.0,
    };
    Ok(Row {
        bytes,
        count,
        samples: seconds.len(),
        calls_per_sample: Trial::<T>::calls_per_sample(count),
        p50_us: percentile(&mut seconds, 50) * 1e6,
        p99_us: percentile(&mut seconds, 99) * 1e6,
        algorithm_gb_per_s: bandwidth,
        bus_gb_per_s: bandwidth * bus_factor,
        wrong,
    })
}

/// The samples of one figure, the same on every rank.
pub(crate) struct Series {
    /// Of the slowest rank in each.
    pub(crate) seconds: Vec<f64>,
    /// Over all ranks, warm-up included.
    pub(crate) wrong: u64,
}

pub(crate) fn series(
    group: &mut Group,
    workload: &Workload,
    mut sample: impl FnMut(&mut Group) -> Result<Sample>,
) -> Result<Series> {
    let mut wrong = [0];
    let mut take = |group: &mut Group, samples: usize| -> Result<Vec<f64>> {
        let samples = (0..samples).map(|_| sample(group));
        samples
            .map(|sample| sample.inspect(|it| wrong[0] += it.wrong).map(|it| it.seconds))
            .collect()
    };

    // The first sample pays for page faults and connections, which would spoil the estimate.
    take(group, 1)?;
    let samples = match workload.samples {
        Some(samples) => samples as usize,
        None => affordable(group, &mut take)?,
    };
    let mut seconds = take(group, samples)?;
    group.allreduce(&mut seconds, Op::Max)?;
    group.allreduce(&mut wrong, Op::Sum)?;
    Ok(Series { seconds, wrong: wrong[0] })
}

/// Warms up, and says how many samples fit in the time. All ranks go by the slowest clock.
fn affordable(
    group: &mut Group,
    mut take: impl FnMut(&mut Group, usize) -> Result<Vec<f64>>,
) -> Result<usize> {
    let mut samples = 1;
    loop {
        let start = Instant::now();
        take(group, samples)?;
        let mut elapsed = [start.elapsed().as_secs_f64()];
        group.allreduce(&mut elapsed, Op::Max)?;
        if elapsed[0] >= WARM_UP_SECONDS {
            let fitting = samples as f64 * TIMED_SECONDS / elapsed[0];
            return Ok((fitting as usize).clamp(SAMPLES_MIN, SAMPLES_MAX));
        }
        samples *= 2;
    }
}

/// By nearest rank, so it is always a time that was seen.
pub(crate) fn percentile(values: &mut [f64], percent: usize) -> f64 {
    *values.select_nth_unstable_by((values.len() * percent).div_ceil(100) - 1, f64::total_cmp).1
}

/// Unlike an `Instant`, this can be compared between processes.
pub(crate) fn now() -> f64 {
    seconds(ClockId::Monotonic)
}

pub(crate) fn seconds(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
