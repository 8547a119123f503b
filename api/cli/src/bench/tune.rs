//! `ringfold bench tune`: starts a job of this same command, or is a rank of one.

use std::path::PathBuf;

use ringfold::Options;
use ringfold_benchmarks::tune::{Effort, Report, measure};
use ringfold_engine::settings::Settings;

use super::output::TUNING;
use super::ranks::{RANKS_DEFAULT, check_count, job, leave};
use super::{BAD_OPTIONS, Failed, agree, broken, fail, in_a_job, print, refuse};
use crate::launch::Gpus;
use crate::run::parse_ranks;

/// In place of `RINGFOLD_TUNING`, which may name the file that we are yet to write.
pub(super) const DERIVED: (&str, &str) = ("tuning", "auto");

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// How many ranks to start, unless a launcher has started them [default: 2]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: Option<usize>,

    #[command(flatten)]
    effort: Effort,

    /// Also write the setting to this file, for RINGFOLD_TUNING to name
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    /// Where rank 0 leaves its figures for the `bench` that started the job
    #[arg(long, hide = true)]
    report_to: Option<PathBuf>,
}

pub(super) fn main(arguments: &Arguments, settings: &Settings) -> Result<(), Failed> {
    check_count(arguments.ranks, settings)?;
    let ranks = settings.size.or(arguments.ranks).unwrap_or(RANKS_DEFAULT);
    if ranks < 2 {
        return Err(refuse("one rank has nothing to tune; start as many as your jobs have"));
    } else if in_a_job(settings) {
        return join(arguments);
    }
    arguments.save.as_deref().map_or(Ok(()), |path| TUNING.check(path))?;
    publish(arguments, &job(&["bench", "tune"], None, ranks, Gpus::None, &[])?)
}

fn join(arguments: &Arguments) -> Result<(), Failed> {
    let mut group = ringfold::init_with(&Options::new().set(DERIVED.0, DERIVED.1)).map_err(fail)?;
    let (rank, broken) = (group.rank(), broken(&group));
    agree(arguments.effort.dissenter(&mut group).map_err(&broken)?)?;
    // Only rank 0's path counts, and the others must not be left waiting if that is refused.
    let path = arguments.save.as_deref().filter(|_| rank == 0 && arguments.report_to.is_none());
    let mut is_refused = [path.is_some_and(|path| TUNING.check(path).is_err())];
    group.broadcast(&mut is_refused, 0).map_err(&broken)?;
    if is_refused[0] {
        return Err(Failed(BAD_OPTIONS));
    }
    let report = measure(&mut group, arguments.effort).map_err(&broken)?;
    match &arguments.report_to {
        _ if rank != 0 => Ok(()),
        Some(path) => leave(path, &report),
        None => publish(arguments, &report),
    }
}

fn publish(Arguments { save, json, .. }: &Arguments, report: &Report) -> Result<(), Failed> {
    print(report, report.wrong(), *json)?;
    save.as_deref().map_or(Ok(()), |path| TUNING.save(path, &report.file()))
}
