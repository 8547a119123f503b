//! `ringfold bench scale`: starts a job of this same command for each figure, or is a rank of one.

use std::path::{Path, PathBuf};

use ringfold_benchmarks::scale::{Report, Run, Workload, start, sweep, time_starts};
use ringfold_engine::settings::Settings;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ranks::{job, leave};
use super::{Failed, TRANSPORT_VARIABLE, TRANSPORTS, fail, in_a_job, print, refuse, transports};
use crate::launch::Gpus;
use crate::run::parse_ranks;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The sizes of the jobs to start
    #[arg(short = 'n', long, value_name = "LIST", value_delimiter = ',', value_parser = parse_ranks)]
    #[arg(default_value = "8,64,256")]
    ranks: Vec<usize>,

    #[command(flatten)]
    workload: Workload,

    /// Measure just one of the two tables
    #[arg(long, value_enum, value_name = "TABLE")]
    only: Option<Table>,

    /// Transports to measure, each in jobs of its own [default: shm,tcp]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = TRANSPORTS)]
    transport: Vec<String>,

    /// Print JSON instead of the tables
    #[arg(long)]
    json: bool,

    /// Be a rank of a job for this table
    #[arg(long, hide = true, value_enum, requires = "report_to")]
    rank_for: Option<Table>,

    /// Where rank 0 leaves its figures for the `bench` that started the job
    #[arg(long, hide = true)]
    report_to: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Table {
    /// Start-up and memory, by the number of ranks
    Ranks,
    /// Time a byte and memory, by the size of an allreduce
    Sizes,
}

pub(super) fn main(arguments: &Arguments, settings: &Settings) -> Result<(), Failed> {
    let Arguments { ranks, workload, only, .. } = arguments;
    match arguments.rank_for.zip(arguments.report_to.as_deref()) {
        Some((Table::Ranks, path)) => return hand_over(start(), path, settings),
        Some((Table::Sizes, path)) => return hand_over(sweep(workload), path, settings),
        None if in_a_job(settings) || settings.join => {
            return Err(refuse("bench scale starts its own ranks: run it with no launcher"));
        }
        None => {}
    }
    let ranks = if *only == Some(Table::Sizes) { &[][..] } else { ranks };
    let has_sizes = *only != Some(Table::Ranks);
    workload.validate(ranks, has_sizes).map_err(refuse)?;
    let run = |transport: String| {
        let starts = time_starts(ranks, workload, |it| launch("--rank-for=ranks", it, &transport))?;
        let sizes = has_sizes.then(|| launch("--rank-for=sizes", Workload::PAIR, &transport));
        Ok(Run::new(starts, sizes.transpose()?))
    };
    let runs = transports(&arguments.transport).into_iter().map(run);
    let report = Report::new(workload, runs.collect::<Result<_, _>>()?);
    print(&report, report.wrong(), arguments.json)
}

fn launch<T: DeserializeOwned>(option: &str, ranks: usize, transport: &str) -> Result<T, Failed> {
    job(&["bench", "scale"], Some(option), ranks, Gpus::None, &[(TRANSPORT_VARIABLE, transport)])
}

fn hand_over(
    figures: ringfold::Result<impl Serialize>,
    path: &Path,
    settings: &Settings,
) -> Result<(), Failed> {
    let rank = settings.rank.unwrap_or(0);
    let figures = figures.map_err(|error| fail(format!("rank {rank}: {error}")))?;
    if rank == 0 { leave(path, &figures) } else { Ok(()) }
}
